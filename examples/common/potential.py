"""A potential that gives each atom's descriptor to the network of its element."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

import kmlip
from common.frames import Batch
from kmlip._base.storage import load_stored, save_stored

_VERSION = 1


def network_of(widths: Sequence[int]) -> nn.Sequential:
    layers = [layer for sizes in itertools.pairwise(widths) for layer in (nn.Linear(*sizes), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class Potential(nn.Module):
    """`arguments` are those of the subclass's constructor. They are saved with the weights, so `load` can call it."""

    elements: Tensor

    def __init__(self, arguments: dict[str, Any], widths: Sequence[int]) -> None:
        super().__init__()
        self._arguments = arguments
        self.register_buffer("elements", torch.tensor(arguments["elements"]))
        self.networks = nn.ModuleList(network_of([*widths, 1]) for _ in self.elements)
        # This is not a buffer, because `to(dtype)` would round a buffer to float32.
        self.reference_energies = torch.zeros(len(self.elements), dtype=torch.float64)

    def describe(self, species: Tensor, positions: Tensor, batch: Batch) -> Tensor:
        """Returns each atom's descriptor as a row, in the model's dtype. Padding has the species −1."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns energies and forces. An unknown element gets a species out of range, which the descriptor refuses."""
        one_hot = batch.numbers.unsqueeze(1) == self.elements
        species = one_hot.int().argmax(1).where(one_hot.any(1), len(self.elements)).where(batch.numbers >= 0, -1)
        self.reference_energies = self.reference_energies.to(species.device)
        keep_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            positions = batch.positions.detach().requires_grad_()
            learned = self._atom_energies(self.describe(species, positions, batch), one_hot, batch.pairs is not None)
            (gradient,) = torch.autograd.grad(learned.sum(), positions, create_graph=keep_graph)
        systems = kmlip.Segments(batch.batch, len(batch.sizes), check=False)
        return kmlip.segment_sum(learned.double() + (one_hot * self.reference_energies).sum(1), systems), -gradient

    def save(self, path: Path) -> None:
        state = {"weights": self.state_dict(), "reference_energies": self.reference_energies}
        save_stored(path, type(self).__name__, _VERSION, {"arguments": self._arguments, **state})

    @classmethod
    def load(cls, path: Path | str) -> Self:
        stored = load_stored(path, cls.__name__, _VERSION)
        model = cls(**stored["arguments"])
        model.load_state_dict(stored["weights"], assign=True)
        model.reference_energies = stored["reference_energies"]
        return model

    def _atom_energies(self, descriptors: Tensor, one_hot: Tensor, fixed_shapes: bool) -> Tensor:
        """A captured step cannot pick out an element's atoms, so there every network sees every atom."""
        if fixed_shapes:
            return (torch.cat([network(descriptors) for network in self.networks], 1) * one_hot).sum(1)
        energies = descriptors.new_zeros(len(descriptors))
        for network, chosen in zip(self.networks, one_hot.T, strict=True):
            energies = energies.masked_scatter(chosen, network(descriptors[chosen]))
        return energies
