"""The table of neighbours under an environment matrix, and its faults."""

from typing import NamedTuple

from torch import Tensor

from kmlip._base.library import ops
from kmlip._ops.neighbors.arguments import Periodicity
from kmlip._ops.neighbors.pair_list import neighbor_list

ANY_TYPE = 2**62
_INDEX_FAULT, _TYPE_FAULT = 1, 512


class Table(NamedTuple):
    """In the operators' order."""

    nlist: Tensor
    shifts: Tensor | None
    status: Tensor
    n_atoms: int

    def check(self) -> None:
        """Reads the status, and raises the fault that it holds."""
        status = int(self.status)
        if status == 0:
            return
        if status & _TYPE_FAULT:
            raise ValueError("types must be below the number of types that sel, davg and dstd have; got another")
        if status & _INDEX_FAULT:
            _expect_in_range("nlist", self.nlist, -1, self.n_atoms)
        ops.check_status.default(self.status, [], [], [], [])


def name_fault(
    positions: Tensor, types: Tensor, cell: Tensor | None, pbc: Periodicity | None, n_types: int, rcut: float
) -> None:
    """Raises for a bad type, or for the fault that a search at `rcut` meets."""
    _expect_in_range("types", types, -ANY_TYPE, n_types)
    neighbor_list(positions.detach(), rcut, cell, pbc, species=types)


def _expect_in_range(name: str, values: Tensor, lowest: int, bound: int) -> None:
    for place in ((values.long() < lowest) | (values.long() >= bound)).nonzero()[:1].tolist():
        least = f"at least {lowest} and " * (lowest > -ANY_TYPE)
        raise ValueError(f"{name} must be {least}below {bound}; got {values[tuple(place)].item()} at {place}")
