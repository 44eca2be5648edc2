"""The same models as hippynn and TorchANI run them."""

from collections.abc import Callable

import torch
from torch import Tensor

import kmlip
from potential.workloads import N_ANI_MEMBERS, Work, torchani_forces

Forces = Callable[[], Tensor]


def peer_of(work: Work) -> tuple[str, Forces]:
    return _torchani(work) if work.is_ani else _hippynn(work)


def _torchani(work: Work) -> tuple[str, Forces]:
    from aev.whole_model import new_model

    strategy, search = (
        ("cuaev-interface", "fast_cell_list") if work.inputs.positions.is_cuda else ("pyaev", "cell_list")
    )
    model = new_model(strategy, search if len(work.atoms) > 1000 else "all_pairs", N_ANI_MEMBERS)
    model.to(work.inputs.positions.device).requires_grad_(False)
    return f"torchani-{strategy}", lambda: torchani_forces(model, work.inputs)


def _hippynn(work: Work) -> tuple[str, Forces]:
    """hippynn is given its pairs, since its own searches would take most of its time."""
    import hippynn
    from hippynn.networks.hipnn import Hipnn, HipnnQuad

    model, sizes, (numbers, positions, cell) = work.model, work.model.architecture, work.inputs
    kernels = "triton" if positions.is_cuda else "numba"
    hippynn.custom_kernels.set_custom_kernels(kernels)
    hippynn.settings.WARN_LOW_DISTANCES = False
    has_tensors, depths = sizes["tensor_order"] > 0, (sizes["n_atom_layers"], sizes["n_interactions"])
    reach = (sizes["soft_min"], 0.85 * model.cutoff, model.cutoff)
    network = (HipnnQuad if has_tensors else Hipnn)(
        sizes["n_features"], sizes["n_sensitivities"], *reach, *depths, [0, *sizes["elements"]]
    )
    network.blocks.load_state_dict(model.blocks.state_dict())
    network.to(positions.device).requires_grad_(False)
    pairs = kmlip.neighbor_list(positions, model.cutoff, cell)
    offsets = kmlip.pair_vectors(torch.zeros_like(positions), pairs, cell).float()
    first, second, one_hot = pairs.first.clone(), pairs.second.clone(), numbers[:, None] == model.elements

    def forces() -> Tensor:
        moving = positions.float().requires_grad_()
        vectors = moving[second] - moving[first] + offsets
        features = network(one_hot, first, second, vectors.norm(dim=1), *[vectors] * has_tensors)
        energy = torch.stack([head(rows).sum() for head, rows in zip(model.heads, features, strict=True)]).sum()
        return -torch.autograd.grad(energy, moving)[0]

    return f"hippynn-{kernels}", forces
