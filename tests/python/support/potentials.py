"""Models and structures for the tests of the evaluator."""

import ase.build
import numpy as np
import torch

import kmlip
from kmlip.nn._core import ZblCore
from support.asserts import assert_close
from support.inputs import batch_of

ELEMENTS = (8, 1, 29)


def shaken(model):
    """Moves every parameter off its starting value, since some of those are zero or all equal."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point():
                parameter.mul_(1 + 0.1 * torch.randn_like(parameter)).add_(0.02 * torch.randn_like(parameter))
    return model


def finished(model, core):
    model = shaken(model.double())
    model.reference_energies.copy_(-torch.rand(len(model.elements)))
    if core:
        shortest = 0.9 + 0.5 * torch.rand(2 * model.elements.shape, dtype=torch.float64)
        model.core = ZblCore(
            (shortest + shortest.T) * (1 - torch.eye(len(shortest))[0].outer(torch.eye(len(shortest))[0]))
        )
    return model


def hipnn(elements=ELEMENTS, core=False, **options):
    sizes = {"cutoff": 4.0, "n_features": 10, "n_sensitivities": 7, "n_atom_layers": 1, "tensor_order": 2}
    return finished(kmlip.nn.Hipnn(elements, **sizes | options), core)


def ani(elements=ELEMENTS, core=False, **options):
    return finished(kmlip.nn.Ani(elements, **{"cutoff": 4.0, "angular_cutoff": 3.0, "widths": [20, 9]} | options), core)


def structures():
    """A molecule, a lone atom, a slab, a cell smaller than the cutoff, and a crystal whose atoms are far outside it."""
    slab, small, crystal = ase.build.fcc111("Cu", (2, 2, 2), vacuum=4), ase.build.bulk("Cu"), ase.build.bulk("Cu") * 3
    slab.numbers[:3], crystal.numbers[::3], crystal.numbers[1::5] = 8, 1, 8
    crystal.positions += np.random.default_rng(0).integers(-50, 50, (27, 3)) @ crystal.cell[:]
    found = [ase.build.molecule("H2O2"), ase.Atoms("O"), slab, small, crystal]
    for atoms in found:
        atoms.rattle(0.15, seed=1)
    return found


def inputs_of(frames, device="cpu"):
    """numbers, positions, cell, pbc and batch, in float64."""
    numbers = torch.tensor(np.concatenate([atoms.numbers for atoms in frames]), device=device)
    return numbers, *batch_of(frames, device=device)


def assert_same_prediction(actual, expected, tolerance=1e-11):
    assert actual.status == 0
    for name in ("energy", "atom_energies", "forces", "stress"):
        ours, theirs = getattr(actual, name), getattr(expected, name)
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert torch.equal(ours.isnan().cpu(), theirs.isnan().cpu())  # A molecule has no volume, and so no stress.
            assert not ours.requires_grad
            assert_close(ours.nan_to_num(), theirs.detach().nan_to_num(), tolerance)
