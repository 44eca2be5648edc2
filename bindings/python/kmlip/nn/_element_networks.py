"""A potential that gives each atom's descriptor to the network of its element."""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from kmlip.nn._interaction import as_count
from kmlip.nn._model import Model, Surroundings


class NetworkPerElement(nn.ModuleList):
    def __init__(self, n_elements: int, widths: Sequence[int]) -> None:
        super().__init__(_network_of(widths) for _ in range(n_elements))
        self._n_outputs = widths[-1]

    def forward(self, inputs: Tensor, species: Tensor, may_read: bool) -> Tensor:
        """Gives each row to the network of its species. Without reading, every network must see every row."""
        outputs = inputs.new_zeros(inputs.shape[0], self._n_outputs)
        for index, network in enumerate(self):
            chosen = species == index
            if may_read:
                rows = chosen.nonzero()[:, 0]
                outputs = outputs.index_copy(0, rows, network(inputs.index_select(0, rows)))
            else:
                outputs = torch.where(chosen.unsqueeze(1), network(inputs), outputs)
        return outputs


def _network_of(widths: Sequence[int]) -> nn.Sequential:
    layers = [layer for sizes in itertools.pairwise(widths) for layer in (nn.Linear(*sizes), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class DescriptorModel(Model):
    def _add_networks(self, n_features: int, widths: Iterable[int]) -> None:
        self._arguments["widths"] = [as_count("each of widths", width) for width in widths]
        self.networks = NetworkPerElement(len(self.elements), [n_features, *self._arguments["widths"], 1])

    def _describe(self, species: Tensor, atoms: Surroundings) -> Tensor:
        """Returns each atom's descriptor as a row."""
        raise NotImplementedError

    def _learned_energies(self, atoms: Surroundings) -> Tensor:
        if atoms.pairs.half:
            raise ValueError("pairs must be a full list; got a half list")
        if atoms.pairs.cutoff is not None and atoms.pairs.cutoff < self.cutoff:
            raise ValueError(f"pairs must have a cutoff of at least {self.cutoff}; got {atoms.pairs.cutoff}")
        species = atoms.one_hot.argmax(1)
        energies: Tensor = self.networks(self._describe(species, atoms), species, atoms.may_read)
        return energies.squeeze(1) * atoms.one_hot.sum(1)  # The factor passes a fault's NaN on to the forces too.

    def _shift_learned_energies(self, shifts: Tensor) -> None:
        for network, shift in zip(self.networks, shifts, strict=True):
            *_, last_bias = network.parameters()
            last_bias.add_(shift)
