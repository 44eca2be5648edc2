"""The inputs of the neighbour benchmark, and the check of a list against brute force."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

CUTOFF = 5.0


@dataclasses.dataclass(frozen=True)
class Structures:
    """Systems that are all periodic or all open."""

    positions: Tensor
    cell: Tensor | None = None  # One for all systems, or one each.
    sizes: tuple[int, ...] | None = None  # None for one system.

    @functools.cached_property
    def batch(self) -> Tensor | None:
        return (
            None if self.sizes is None else torch.repeat_interleave(torch.tensor(self.sizes)).to(self.positions.device)
        )

    def to(self, device: torch.device, dtype: torch.dtype) -> "Structures":
        cell = None if self.cell is None else self.cell.to(device, dtype)
        return Structures(self.positions.to(device, dtype), cell, self.sizes)

    def neighbors_of(self, atom: int) -> Tensor:
        """Rows of (second, shift), nearest first. Cells must be over two cutoffs thick."""
        vectors = self.positions.double() - self.positions[atom].double()
        shifts = torch.zeros_like(vectors)
        if self.cell is not None:
            cell = (self.cell if self.batch is None else self.cell[self.batch[atom]]).double()
            if cell.inverse().norm(dim=0).max() * 2 * CUTOFF >= 1:
                raise ValueError("the cell is too thin for the nearest image alone")
            shifts = -(vectors @ cell.inverse()).round()
            vectors += shifts @ cell
        distances = vectors.norm(dim=1)
        near = distances < CUTOFF
        if self.batch is not None:
            near &= self.batch == self.batch[atom]
        near[atom] = False
        second = near.nonzero()[:, 0]
        second = second[distances[second].argsort(stable=True)]
        return torch.column_stack([second, shifts[second].long()])

    def expect_rows(
        self, rows_of: Callable[[int], Tensor], kept: Callable[[int, Tensor], Tensor] | None = None
    ) -> float:
        """Checks `rows_of` against brute force on 12 atoms, and raises if they differ. The error returned is always 0.

        `kept` selects the neighbours that the list should hold, as for a half list. By default it should hold all.
        """
        n_atoms = len(self.positions)
        for atom in (k * (n_atoms - 1) // 11 for k in range(12)):
            expected = self.neighbors_of(atom)
            if sorted(rows_of(atom).tolist()) != sorted((kept(atom, expected) if kept else expected).tolist()):
                raise RuntimeError(f"the list is wrong for atom {atom}")
        return 0.0


def fcc(repeats: int) -> Structures:
    """Aluminium-like, with 42 neighbours, in the order of ASE's `bulk("Al", "fcc", a=4, cubic=True).repeat(n)`."""
    steps = 4.0 * torch.arange(repeats, dtype=torch.float64)
    basis = torch.tensor([[0.0, 0, 0], [0, 2, 2], [2, 0, 2], [2, 2, 0]])
    positions = (torch.cartesian_prod(steps, steps, steps).unsqueeze(1) + basis).flatten(0, 1)
    return Structures(positions, 4.0 * repeats * torch.eye(3, dtype=torch.float64))


def copies(crystal: Structures, count: int) -> Structures:
    cells = None if crystal.cell is None else crystal.cell.repeat(count, 1, 1)
    return Structures(crystal.positions.repeat(count, 1), cells, (len(crystal.positions),) * count)


def shuffled(crystal: Structures) -> Structures:
    order = torch.randperm(len(crystal.positions), generator=torch.Generator().manual_seed(0))
    return Structures(crystal.positions[order], crystal.cell)


@functools.cache
def periodic_frame(path: Path, repeats: int = 1) -> Structures:
    import ase.io

    (frame,) = ase.io.read(path, slice(1))
    atoms = frame.repeat(repeats)
    return Structures(torch.tensor(atoms.positions), torch.tensor(atoms.cell[:]))


@functools.cache
def molecules(*paths: Path) -> Structures:
    """Every frame of the files, with no cell."""
    import ase.io

    frames = [torch.tensor(atoms.positions) for path in paths for atoms in ase.io.read(path, slice(None))]
    return Structures(torch.cat(frames), None, tuple(map(len, frames)) if len(frames) > 1 else None)
