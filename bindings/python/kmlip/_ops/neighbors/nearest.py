"""The k nearest neighbours of each atom, as a table."""

import warnings
from typing import NamedTuple

from torch import Tensor

from kmlip._base.library import ops
from kmlip._ops.neighbors.arguments import Periodicity, search_of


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
    indices, shifts, vectors, table_species, dropped, status, outcome = ops._nearest_table.default(*search, k, species)
    if check and (found := outcome.item()):
        ops._raise_table_fault.default(*search, found)
        warnings.warn(f"Some atoms have more than k={k} neighbours; `dropped` counts the rest", stacklevel=2)
    return NeighborTable(indices, shifts, vectors, None if species is None else table_species, dropped, status)
