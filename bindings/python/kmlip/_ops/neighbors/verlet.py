"""The Verlet list: a neighbour list that stays valid while the atoms move only a little."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._base.library import is_traced, ops
from kmlip._base.overwrites import ListLifetime
from kmlip._ops.neighbors.arguments import Periodicity, Search, search_of
from kmlip._ops.neighbors.pair_list import pairs_of, search_arrays
from kmlip._ops.pairs import Pairs

_Inputs = tuple[Tensor | None, ...]


class _Built(NamedTuple):
    form: tuple[object, ...]
    inputs: _Inputs  # Copies, as of the last search.
    arrays: Sequence[Tensor]
    pairs: Pairs


def _in_new_memory(built: _Built) -> _Built:
    """Moves the list to new tensors, so that the next search does not overwrite those that something still holds.

    Every Pairs that was returned shares one dict of tensors, so all of them switch to the new ones.
    """
    with torch.inference_mode(False):
        copies = {id(array): array.clone() for array in built.arrays}
    tensors = built.pairs._tensors
    tensors.update({name: copies.get(id(tensor), tensor) for name, tensor in tensors.items()})
    return built._replace(arrays=[copies[id(array)] for array in built.arrays])


class VerletList:
    """Searches at `cutoff + skin`, and again only when a pair might otherwise be missed.

    Call it at every step with the arguments of `neighbor_list`, less the cutoff. The pairs that it returns include
    some beyond the cutoff, and those within it equal a fresh search, whatever has happened to the atoms or the cell.

    Without `max_pairs`, a call reads one flag from the device, and a new search gives a new `Pairs`. With it,
    nothing is read and one list is overwritten in place, so a step can be captured after one ordinary call. Every
    `Pairs` that was returned then shows the newest list, and a backward pass that needs an older one raises.

    Attributes:
        rebuilt: A bool scalar on the device: whether the last call searched. None before the first.
    """

    _lifetime: ListLifetime | None = None

    def __init__(
        self, cutoff: float, skin: float, *, half: bool = False, by_second: bool = True, max_pairs: int | None = None
    ) -> None:
        ops._check_verlet.default(cutoff, skin)
        self._cutoff, self._skin = float(cutoff), float(skin)
        self._half, self._by_second, self._max_pairs = half, by_second, max_pairs
        self._built: _Built | None = None
        self.rebuilt: Tensor | None = None

    def __call__(
        self,
        positions: Tensor,
        cell: Tensor | None = None,
        pbc: Periodicity | None = None,
        batch: Tensor | None = None,
        *,
        n_systems: int | None = None,
        n_centers: int | None = None,
        mask: Tensor | None = None,
        species: Tensor | None = None,
    ) -> Pairs:
        search = search_of(positions, self._cutoff, cell, pbc, batch, n_systems, mask, species, n_centers)
        inputs = (search.positions, search.cell, search.pbc, search.batch, search.mask)
        shapes = [(value.shape, value.dtype, value.device) if isinstance(value, Tensor) else value for value in inputs]
        form = (*shapes, search.axes, search.n_systems, search.n_centers)
        built = self._built
        if built is None or built.form != form:
            pairs = self._build(search, inputs, form)
            self.rebuilt = torch.ones((), dtype=torch.bool, device=positions.device)
            return pairs if self._max_pairs is None else self._with_new_lifetime(pairs)
        if self._max_pairs is None:
            self.rebuilt = ops.check_skin.default(*search, self._skin, *built.inputs, built.pairs.status)
            return self._build(search, inputs, form) if self.rebuilt else built.pairs
        if self._lifetime:
            self._lifetime.is_overwritten = True
            if self._lifetime.is_held:
                self._built = built = _in_new_memory(built)
        old = [tensor for tensor in built.inputs if tensor is not None]
        self.rebuilt = ops._update_verlet.default(*search, self._skin, self._half, self._by_second, old, built.arrays)
        return self._with_new_lifetime(built.pairs)

    def _with_new_lifetime(self, pairs: Pairs) -> Pairs:
        """Another Pairs of the same tensors, which can tell when they have been overwritten."""
        lent = pairs.__copy__()
        lent._version_counters = {}
        lent._lifetime = self._lifetime = ListLifetime()
        if not is_traced():
            self._lifetime.mark(pairs.status)
        return lent

    def _build(self, search: Search, inputs: _Inputs, form: tuple[object, ...]) -> Pairs:
        if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
            # Later calls may be outside inference mode, and could neither save nor overwrite what it made.
            with torch.inference_mode(False):
                return self._build(search, inputs, form)
        widened = Search(search.positions, self._cutoff + self._skin, *search[2:])
        arrays = search_arrays(widened, self._half, self._by_second, self._max_pairs)
        pairs = pairs_of(search, arrays, self._half, self._by_second)
        copies = tuple(
            None if value is None else value.detach().clone(memory_format=torch.contiguous_format) for value in inputs
        )
        self._built = _Built(form, copies, arrays, pairs)
        return pairs
