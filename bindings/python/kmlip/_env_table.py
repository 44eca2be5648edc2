"""The table of neighbours under an environment matrix: from a search, or from the caller."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from torch import Tensor

from kmlip._library import ops
from kmlip._neighbors import neighbor_list
from kmlip._record import expect_type
from kmlip._search import Periodicity, periodicity_of

ANY_TYPE = 2**62
_INDEX_FAULT, _TYPE_FAULT = 1, 512


class Table(NamedTuple):
    """In the operators' order."""

    nlist: Tensor
    shifts: Tensor | None
    status: Tensor
    n_atoms: int

    def vectors(self, positions: Tensor, cell: Tensor | None) -> Tensor:
        return cast(Tensor, ops.env_vectors.default(positions, cell, *self)[0])

    def check(self) -> None:
        """Reads the status, and raises the fault that it holds."""
        status = int(self.status)
        if status == 0:
            return
        if status & _TYPE_FAULT:
            raise ValueError("types must be below the number of types that sel, davg and dstd have; got another")
        if status & _INDEX_FAULT:
            expect_in_range("nlist", self.nlist, -1, self.n_atoms)
        ops.check_status.default(self.status, [], [], [], [])


class Frames(NamedTuple):
    positions: Tensor
    types: Tensor
    cell: Tensor | None
    pbc: Periodicity | None
    n_types: int

    def searched(
        self, rcut: float, sel: Sequence[int], nearest_first: bool, with_shifts: bool
    ) -> tuple[Table, Tensor, Tensor, Tensor]:
        """The table, its vectors, `dropped`, and the flags of a fault and of any dropping."""
        positions, cell = self.positions, self.cell
        flags, axes = periodicity_of(cell is not None if self.pbc is None else self.pbc, positions.device)
        if cell is None and flags is None and True in axes:
            raise ValueError("cell must be given where pbc is true; got None")
        if flags is not None and flags.dim() == 1:
            flags = flags.expand(len(positions), -1)
        rij, nlist, shifts, dropped, outcome = ops.env_neighbors.default(
            positions, self.types, cell, flags, axes, rcut, sel, self.n_types, nearest_first, with_shifts
        )
        return (
            Table(nlist, shifts if with_shifts else None, outcome[0], nlist.shape[1]),
            rij,
            dropped,
            outcome,
        )

    def given(self, nlist: Tensor, shifts: Tensor | None) -> Table:
        """`types` must be those of the centres."""
        n_atoms = self.positions.shape[1]
        return Table(nlist, shifts, ops.check_env_table.default(nlist, n_atoms, self.types, self.n_types), n_atoms)

    def name_fault(self, rcut: float | None) -> None:
        """Raises for a bad type, or for the fault that a search at `rcut` meets."""
        expect_in_range("types", self.types, -ANY_TYPE, self.n_types)
        if rcut is not None:
            neighbor_list(self.positions.detach(), rcut, self.cell, self.pbc, species=self.types)


def frames_of(positions: Tensor, types: Tensor, cell: Tensor | None, pbc: Periodicity | None, n_types: int) -> Frames:
    expect_type("positions", positions, Tensor)
    expect_type("types", types, Tensor)
    if positions.dim() != 3 or types.dim() != 2:
        given = f"{tuple(positions.shape)} and {tuple(types.shape)}"
        raise ValueError(f"positions and types must have shapes (frames, atoms, 3) and (frames, atoms); got {given}")
    if cell is not None:
        expect_type("cell", cell, Tensor)
        cell = cell.expand(len(positions), 3, 3) if cell.shape == (3, 3) else cell
    return Frames(positions, types, cell, pbc, n_types)


def expect_in_range(name: str, values: Tensor, lowest: int, bound: int) -> None:
    for place in ((values.long() < lowest) | (values.long() >= bound)).nonzero()[:1].tolist():
        least = f"at least {lowest} and " * (lowest > -ANY_TYPE)
        raise ValueError(f"{name} must be {least}below {bound}; got {values[tuple(place)].item()} at {place}")
