"""Runs TorchANI's networks on atoms that are sorted by element once, and an ensemble's members in joint products."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchani.nn._core import AtomicNetwork, TightCELU

from kmlip._ops.aev import Terms
from kmlip.nn._residual import is_plain


class Columns(NamedTuple):
    """Some of an AEV's columns, as the indices of blocks of one width, since whole blocks are faster to copy."""

    blocks: Tensor
    width: int
    n_all: int

    def of(self, weight: Tensor) -> Tensor:
        if weight.shape[1] != self.n_all:
            raise ValueError(f"the networks must take the AEV's {self.n_all} columns; they take {weight.shape[1]}")
        return torch.unflatten(weight, 1, (-1, self.width)).index_select(1, self.blocks).flatten(1)


class Elements:
    """Which elements a batch has, and where. The constructor reads from the device once."""

    def __init__(self, species: Tensor, n_species: int) -> None:
        self._species, self.n_species = species, n_species
        kinds = torch.arange(-1, n_species, device=species.device)
        self._counts = (species.reshape(-1, 1) == kinds).sum(0)
        self._n_padding, *counts = self._counts.tolist()
        self.sizes = {index: count for index, count in enumerate(counts) if count}
        self.are_valid = self._n_padding + sum(counts) == species.numel()

    def sorted_atoms(self) -> Tensor:
        return self._species.flatten().argsort(stable=True)[self._n_padding :]

    def renumbered(self) -> Tensor:
        """The species, counted among those that are present."""
        ranks = (self._counts[1:] > 0).cumsum(0) - 1
        return ranks[self._species].where(self._species >= 0, -1)

    def columns_in(self, terms: Terms) -> Columns | None:
        """The columns of the full AEV that the AEV of the renumbered species has, or None for all. The rest are 0."""
        if len(self.sizes) == self.n_species:
            return None
        radial = terms.radial_eta.numel() * terms.radial_shifts.numel()
        angular = math.prod(map(Tensor.numel, (terms.angular_eta, terms.zeta, terms.angular_shifts, terms.sections)))
        every, width = range(self.n_species), math.gcd(radial, angular)
        groups = [(radial, one in self.sizes) for one in every]
        groups += [(angular, one in self.sizes and other in self.sizes) for one in every for other in every[one:]]
        is_kept = [is_present for size, is_present in groups for _ in range(size // width)]
        blocks = torch.tensor([index for index, kept in enumerate(is_kept) if kept], device=self._species.device)
        return Columns(blocks, width, width * len(is_kept))


def _layers_of(network: Any) -> list[Any]:
    return [*network.layers, network.final_layer]


def is_plain_network(network: Any) -> bool:
    return is_plain(network, AtomicNetwork) and all(is_plain(layer, nn.Linear) for layer in _layers_of(network))


def _form_of(network: Any) -> object:
    """Equal for networks that can run as one. Only TorchANI's two activations are known to act value by value."""
    activation = network.activation
    if not is_plain(activation, TightCELU, nn.GELU):
        return object()
    layers = [(layer.weight.shape, layer.bias is None) for layer in _layers_of(network)]
    return type(activation), vars(activation).get("approximate"), layers


def _one_output(network: Any, rows: Tensor, columns: Columns | None) -> Tensor:
    first, *others = _layers_of(network)
    values = nn.functional.linear(rows, first.weight if columns is None else columns.of(first.weight), first.bias)
    for layer in others:
        values = layer(network.activation(values))
    return values.T


def _joint_outputs(networks: Sequence[Any], rows: Tensor, columns: Columns | None) -> Tensor:
    """The values are laid out as (members, units, atoms), so that no layer has to copy them."""
    first, *others = zip(*map(_layers_of, networks), strict=True)
    wide = torch.cat([layer.weight for layer in first])
    wide = wide if columns is None else columns.of(wide)
    if first[0].bias is None:
        values = wide @ rows.T
    else:
        values = torch.addmm(torch.cat([layer.bias for layer in first]).unsqueeze(1), wide, rows.T)
    values = values.unflatten(0, (len(networks), -1))
    for layers in others:
        weights, values = torch.stack([layer.weight for layer in layers]), networks[0].activation(values)
        if layers[0].bias is None:
            values = weights.bmm(values)
        else:
            values = torch.baddbmm(torch.stack([layer.bias for layer in layers]).unsqueeze(2), weights, values)
    return values.flatten(0, 1)


def gains_from_joining(rows: Tensor) -> bool:
    """Joint products save a GPU its launches. On a CPU they measure slower for all but small systems."""
    return not rows.is_cpu


def atom_outputs(
    networks: Sequence[Sequence[Any]], elements: Elements, aevs: Tensor, columns: Columns | None = None
) -> Tensor:
    """Returns (members, molecules, atoms), with 0 for padding.

    Args:
        networks: For each element that is present, the network of each member.
        aevs: (molecules, atoms, columns)
    """
    order, parts = elements.sorted_atoms(), []
    by_element = aevs.flatten(0, 1).index_select(0, order).split(list(elements.sizes.values()))
    for members, rows in zip(networks, by_element, strict=True):
        first, *others = members
        if others and gains_from_joining(rows) and [_form_of(first)] * len(others) == [*map(_form_of, others)]:
            parts.append(_joint_outputs(members, rows, columns))
        else:
            parts.append(torch.cat([_one_output(member, rows, columns) for member in members]))
    outputs = aevs.new_zeros(len(networks[0]), aevs.shape[0] * aevs.shape[1])
    return outputs.index_copy(1, order, torch.cat(parts, 1)).view(-1, *aevs.shape[:2])
