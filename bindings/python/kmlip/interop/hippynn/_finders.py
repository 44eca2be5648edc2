"""hippynn's pair finders on kmlip's search. hippynn's periodic vectors and shifts have the opposite sign to kmlip's."""

import math
from typing import Any

import torch
from hippynn.layers.pairs import dispatch, periodic
from hippynn.layers.pairs import open as open_pairs
from torch import Tensor

from kmlip._ops.neighbors.pair_list import neighbor_list, pair_vectors
from kmlip._ops.pairs import Pairs
from kmlip.interop._pairs_cache import cache
from kmlip.interop._swap import Swapped

Found = tuple[Tensor, ...]


def _search(
    coordinates: Tensor, real_atoms: Tensor, cutoff: float, cells: Tensor | None
) -> tuple[Tensor, Pairs, Found]:
    n_systems, n_places, _ = coordinates.shape
    positions = coordinates.flatten(0, 1).index_select(0, real_atoms)
    if cells is not None and cells.dtype != positions.dtype:
        dtype = torch.promote_types(cells.dtype, positions.dtype)
        positions, cells = positions.to(dtype), cells.to(dtype)
    pairs = neighbor_list(positions, cutoff, cells, batch=real_atoms // n_places, n_systems=n_systems)
    cache.remember(pairs)
    vectors = pair_vectors(positions, pairs, cells)
    own = pairs._tensors  # hippynn gets ordinary clones, since it may change them and the public fields forbid that.
    found = (torch.linalg.vector_norm(vectors, dim=1), own["first"].clone(), own["second"].clone())
    return positions, pairs, (*found, vectors) if cells is None else (*found, -vectors, -own["shifts"].long())


def _image_indices(shifts: Tensor, bounds: Tensor) -> Tensor:
    """Numbers the shifts from −bounds to bounds in row-major order."""
    places, widths = shifts + bounds, 2 * bounds + 1
    return (places[:, 0] * widths[1] + places[:, 1]) * widths[2] + places[:, 2]


def _periodic(coordinates: Tensor, real_atoms: Tensor, cutoff: float, cells: Tensor) -> Found:
    positions, pairs, found = _search(coordinates, real_atoms, cutoff, cells)
    systems, first, second = pairs._tensors["batch"], found[1], found[2]
    # These finders number an image by its shift between wrapped positions, and kmlip's shifts are for unwrapped ones.
    inverses = torch.linalg.inv_ex(cells.detach()).inverse
    wraps = (positions.detach().unsqueeze(2) * inverses[systems]).sum(1).floor().long()
    bounds = (cutoff * torch.linalg.vector_norm(inverses, dim=1) + 1e-5).floor().amax(0).long() + 1
    return *found, _image_indices(found[4] + wraps[first] - wraps[second], bounds), systems[first]


class OpenPairIndexer(Swapped, open_pairs.OpenPairIndexer):  # type: ignore[misc]
    def forward(self: Any, coordinates: Tensor, nonblank: Tensor, real_atoms: Tensor, inv_real_atoms: Tensor) -> Any:
        if self.hard_dist_cutoff is None:  # Every pair is wanted, so there is nothing to search for.
            return super().forward(coordinates, nonblank, real_atoms, inv_real_atoms)
        return _search(coordinates, real_atoms, self.hard_dist_cutoff, None)[2]


class PeriodicPairIndexer(Swapped, periodic.PeriodicPairIndexer):  # type: ignore[misc]
    def forward(
        self: Any, coordinates: Tensor, nonblank: Tensor, real_atoms: Tensor, inv_real_atoms: Tensor, cells: Tensor
    ) -> Found:
        return _periodic(coordinates, real_atoms, self.hard_dist_cutoff, cells)


class PeriodicPairIndexerMemory(Swapped, periodic.PeriodicPairIndexerMemory):  # type: ignore[misc]
    def forward(
        self: Any, coordinates: Tensor, nonblank: Tensor, real_atoms: Tensor, inv_real_atoms: Tensor, cells: Tensor
    ) -> Found:
        self.recalculations += 1
        return _periodic(coordinates, real_atoms, self.hard_dist_cutoff, cells)[:-1]


class _SingleSystemFinder(Swapped):
    """Replaces the finders that hippynn runs on one system at a time. Unlike them, it gives the cell a gradient."""

    def _cutoff(self: Any) -> float:
        return float(self.dist_hard_max)

    def forward(
        self: Any,
        coordinates: Tensor,
        nonblank: Tensor,
        real_atoms: Tensor,
        inv_real_atoms: Tensor,
        cell: Tensor,
        *_: Any,
    ) -> Found:
        found = _search(coordinates, real_atoms, self._cutoff(), cell)[2]
        bound = found[4].abs().max() if len(found[4]) else found[4].new_ones(())
        # hippynn's pair cacher takes the size of its table of images from this bound.
        getattr(self, "_pair_indexer", self).set_combinator(bound)
        return *found, _image_indices(found[4], bound.expand(3))


class NPNeighbors(_SingleSystemFinder, dispatch.NPNeighbors):  # type: ignore[misc]
    pass


class TorchNeighbors(_SingleSystemFinder, dispatch.TorchNeighbors):  # type: ignore[misc]
    pass


class KDTreeNeighbors(_SingleSystemFinder, dispatch.KDTreeNeighbors):  # type: ignore[misc]
    def _cutoff(self: Any) -> float:
        """This finder alone lists a pair at exactly the cutoff."""
        return math.nextafter(self.dist_hard_max, math.inf)


class KDTreePairsMemory(_SingleSystemFinder, dispatch.KDTreePairsMemory):  # type: ignore[misc]
    pass


FINDERS = (
    OpenPairIndexer,
    PeriodicPairIndexer,
    PeriodicPairIndexerMemory,
    NPNeighbors,
    TorchNeighbors,
    KDTreeNeighbors,
    KDTreePairsMemory,
)
OTHER_FINDERS = (periodic.StaticImagePeriodicPairIndexer, open_pairs.PairMemory, dispatch._DispatchNeighbors)
