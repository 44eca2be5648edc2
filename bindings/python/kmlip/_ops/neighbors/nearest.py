"""The k nearest neighbours of each atom, as a table."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._ops.neighbors.arguments import COMPLETE, FAULTED, TRUNCATED, Periodicity, Search, search_of
from kmlip._ops.neighbors.pair_list import pair_vectors
from kmlip._ops.pairs import Pairs


class NeighborTable(NamedTuple):
    """Row a holds the neighbours of atom a by distance, then index, then shift. The empty entries come last."""

    indices: Tensor  #: (centers, k) int64; −1 where empty.
    shifts: Tensor  #: (centers, k, 3) int32; zeros where empty.
    vectors: Tensor  #: (centers, k, 3), from the atom to its neighbour; zeros where empty.
    species: Tensor | None  #: (centers, k) int64, where they were given; −1 where empty.
    dropped: Tensor  #: (centers,) int32: the neighbours within the cutoff that did not fit.
    status: Tensor  #: An int32 scalar on the device: 0, or a fault that has turned the vectors to NaN.

    def check(self) -> None:
        """Reads `status`, and raises the fault that it holds."""
        ops.check_status.default(self.status, [], [], [], [])


def nearest_neighbors(
    positions: Tensor,
    cutoff: float,
    k: int,
    cell: Tensor | None = None,
    pbc: Periodicity | None = None,
    batch: Tensor | None = None,
    *,
    species: Tensor | None = None,
    mask: Tensor | None = None,
    n_centers: int | None = None,
    n_systems: int | None = None,
    check: bool = True,
) -> NeighborTable:
    """The `k` nearest neighbours within `cutoff`. The other arguments are those of `neighbor_list`.

    The vectors are differentiable to any order in positions and cell. The call reads from the device once, to raise
    any fault and to warn if neighbours were dropped. With `check=False` it reads nothing.
    """
    search = search_of(positions, cutoff, cell, pbc, batch, n_systems, mask, species, n_centers)
    differentiated = torch.is_grad_enabled() and (positions.requires_grad or (cell is not None and cell.requires_grad))
    values = search
    if differentiated:
        # Not _replace, whose result torch.compile cannot carry over the read below.
        values = Search(search.positions.detach(), cutoff, None if cell is None else cell.detach(), *search[3:])
    indices, shifts, vectors, table_species, dropped, status, outcome = ops.nearest_neighbors.default(
        *values, k, None if species is None else species.flatten()
    )
    found = outcome.item() if check else COMPLETE
    if found == FAULTED:
        ops.neighbor_list.default(*values, False, False)  # It meets the same fault, and names the culprit.
    if found == TRUNCATED:
        warnings.warn(f"Some atoms have more than k={k} neighbours; `dropped` counts the rest", stacklevel=2)
    if differentiated:
        vectors = _differentiable_vectors(search, indices, shifts, status)
    return NeighborTable(indices, shifts, vectors, None if species is None else table_species, dropped, status)


def _differentiable_vectors(search: Search, indices: Tensor, shifts: Tensor, status: Tensor) -> Tensor:
    positions, cell = search.positions, search.cell
    per_system = cell is not None and cell.dim() == 3 and search.batch is not None
    centers = torch.arange(indices.shape[0], device=indices.device).unsqueeze(1).expand_as(indices)
    filled = indices >= 0
    pairs = Pairs(
        centers.flatten(),
        indices.where(filled, centers).flatten(),
        positions.shape[0],
        shifts=None if cell is None else shifts.flatten(0, 1),
        batch=search.batch if per_system else None,
        n_systems=cell.shape[0] if per_system and cell is not None else None,
        check=False,
    )
    pairs._tensors["status"] = pairs.status | status
    return pair_vectors(positions, pairs, cell).view(shifts.shape).where(filled.unsqueeze(2), 0)
