"""The inputs of the AEV benchmark, its three passes, and their check."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ase.io
import numpy as np
import torch
import torchani
from torch import Tensor, nn

import kmlip
from harness.measure import checked_error, replayed

SYMBOLS = ("H", "C", "N", "O", "S", "F", "Cl")
CUTOFF, ANGULAR_CUTOFF = 5.1, 3.5
FILES = {
    **{f"conformers-{size}": f"conformers/{size}.xyz" for size in (13, 28, 50)},
    "one-molecule": "conformers/50.xyz",
    "1C17": "structures/1C17.pdb",
    "water-box": "water.xyz",
}
_CHECKED_MOLECULES = 4
_CHECKED_RADIUS = 2.0
TOLERANCE = 1e-3


class Molecules(NamedTuple):
    species: Tensor
    positions: Tensor
    box: tuple[Tensor, ...]  # Empty, or the cell and pbc.

    @property
    def is_large(self) -> bool:
        return self.species.shape[1] > 1000

    def sample(self) -> tuple["Molecules", tuple[slice, Tensor], Tensor]:
        """A part in float64 that is small enough for a reference, its index, and the atoms of it to compare.

        For a large system, the part is a ball. Only the atoms at least two cutoffs inside its surface are compared,
        since the missing atoms cannot affect their results.
        """
        species, positions, box = self
        offsets = positions.double() - positions[:, species.shape[1] // 2, None]
        if box:
            offsets -= (offsets @ box[0].double().inverse()).round() @ box[0].double()
        distances = offsets[0].norm(dim=1) * self.is_large
        part = (slice(_CHECKED_MOLECULES), distances < _CHECKED_RADIUS + 2 * CUTOFF)
        return Molecules(species[part], offsets[part], ()), part, distances[part[1]] < _CHECKED_RADIUS

    def counts(self) -> tuple[int, int]:
        """The number of pairs, counted in both directions, and the number of triples."""
        pairs, angular_pairs = (
            kmlip.neighbor_list(self.positions, reach, *self.box) for reach in (CUTOFF, ANGULAR_CUTOFF)
        )
        sizes = angular_pairs.by_first.offsets.diff().long()
        return len(pairs.first), int((sizes * (sizes - 1)).sum()) // 2


@functools.cache
def molecules_for(name: str, data: Path, device: torch.device) -> Molecules:
    """Loads a workload. The water box is smaller on a CPU."""
    frames = list(ase.io.iread(data / FILES[name], slice(None if name.startswith("conformers") else 1)))
    box: tuple[Tensor, ...] = ()
    if name == "water-box":
        frames = [frames[0].repeat(8 if device.type == "cuda" else 2)]
        box = (torch.tensor(frames[0].cell[:], device=device).float(), torch.ones(3, dtype=torch.bool, device=device))
    species = torch.tensor([[SYMBOLS.index(symbol) for symbol in atoms.get_chemical_symbols()] for atoms in frames])
    positions = torch.tensor(np.stack([atoms.positions for atoms in frames]), dtype=torch.float32)
    return Molecules(species.to(device), positions.to(device), box)


class Passes:
    """The forward, backward and double backward of an AEV. The last is the one that training on forces needs."""

    def __init__(self, computer: nn.Module, work: Molecules, output_grads: tuple[Tensor, Tensor] | None = None) -> None:
        self._computer, self._work = computer, work
        self._positions = work.positions.clone().requires_grad_()
        self.features = self.forward()
        grad_features, self._tangent = output_grads or (
            torch.randn_like(self.features),
            torch.randn_like(work.positions),
        )
        self._grad_features = grad_features.requires_grad_()
        (self._gradient,) = torch.autograd.grad(self.features, self._positions, self._grad_features, create_graph=True)

    def forward(self) -> Tensor:
        features: Tensor = self._computer(self._work.species, self._positions, *self._work.box)
        return features

    def backward(self) -> Tensor:
        return torch.autograd.grad(self.features, self._positions, self._grad_features, retain_graph=True)[0]

    def double_backward(self) -> Tensor:
        return torch.autograd.grad(self._gradient, self._grad_features, self._tangent, retain_graph=True)[0]

    def forward_and_backward(self) -> Tensor:
        return torch.autograd.grad(self.forward(), self._positions, self._grad_features)[0]

    def all_three(self) -> Tensor:
        (gradient,) = torch.autograd.grad(self.forward(), self._positions, self._grad_features, create_graph=True)
        return torch.autograd.grad(gradient, self._grad_features, self._tangent)[0]

    def captured(self, max_pairs: int, *, all_three: bool = False) -> Callable[[], Tensor]:
        """kmlip's forward and backward, or all three passes, as a graph."""

        def passes() -> Tensor:
            positions = self._work.positions.detach().requires_grad_()
            grad_features = self._grad_features.detach().requires_grad_(all_three)
            features = self._computer(self._work.species, positions, *self._work.box, max_pairs=max_pairs)
            (gradient,) = torch.autograd.grad(features, positions, grad_features, create_graph=all_three)
            return torch.autograd.grad(gradient, grad_features, self._tangent)[0] if all_three else gradient

        return replayed(passes)

    def error_of(self, call: Callable[[], Tensor], like: str) -> float:
        """The relative error on part of the input, against TorchANI's Python path in float64 for the pass `like`."""
        reference, part, core = self._reference
        expected = getattr(reference, like)().detach()[:, core]
        return checked_error(f"the {like} pass", call().detach()[part][:, core], expected, TOLERANCE)

    @functools.cached_property
    def _reference(self) -> tuple["Passes", tuple[slice, Tensor], Tensor]:
        sample, part, core = self._work.sample()
        computer = torchani.AEVComputer.like_2x().to(sample.positions.device, torch.float64)
        output_grads = (self._grad_features.detach()[part].double(), self._tangent[part].double())
        return Passes(computer, sample, output_grads), part, core
