"""The size of the network that the training benchmarks time."""

FEATURES, SENSITIVITIES, CUTOFF, ATOM_LAYERS, INTERACTIONS = 128, 20, 6.5, 3, 2


def operations(n_atoms: int, n_pairs: int, training: bool) -> float:
    """The arithmetic of the dense layers and of the second interaction, with its weights applied before the sum.

    Each product of the forward pass stands for six in a training step, and for two in inference with forces.
    """
    per_atom = (INTERACTIONS * (2 * ATOM_LAYERS + 1) + 1 + SENSITIVITIES) * FEATURES**2
    return (6 if training else 2) * 2 * (n_atoms * per_atom + n_pairs * SENSITIVITIES * FEATURES)
