"""Labelled frames, as a few flat arrays that any number of selections share."""

import hashlib
import itertools
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kmlip._ops.neighbors.pair_list import neighbor_list

_ATOMS_PER_PART = 2**16


class Batch(NamedTuple):
    """The first five fields are a model's arguments. A label that a frame lacks is NaN."""

    numbers: Tensor
    positions: Tensor  #: Float64, like the cell: rounding them would spoil their differences far from the origin.
    cell: Tensor | None
    pbc: Tensor | None
    batch: Tensor
    sizes: Tensor
    energy: Tensor  #: Always float64.
    forces: Tensor
    stress: Tensor  #: (systems, 6), in ASE's sign and Voigt order.


class Arrays(NamedTuple):
    """Consecutive frames. The first three fields have a row for each atom, and the others one for each frame."""

    numbers: NDArray[np.uint8]
    positions: NDArray[np.float64]
    forces: NDArray[np.float64]
    sizes: NDArray[np.int64]
    cell: NDArray[np.float64]
    pbc: NDArray[np.bool]
    energy: NDArray[np.float64]
    stress: NDArray[np.float64]

    @classmethod
    def joined(cls, parts: Sequence["Arrays"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def each(self) -> Iterator["Arrays"]:
        for frame, end in enumerate(self.sizes.cumsum().tolist()):
            atoms, one = slice(end - self.sizes[frame], end), slice(frame, frame + 1)
            yield self.rows(atoms, one)

    def rows(self, atoms: Any, frames: Any) -> "Arrays":
        """Selects by two slices, or by two arrays of indices."""

        def chosen(values: Any, rows: Any) -> Any:
            # take() is several times as fast as indexing, but would first copy the whole of a broadcast array.
            return values.take(rows, 0) if values.flags.c_contiguous and not isinstance(rows, slice) else values[rows]

        return Arrays._make(map(chosen, self, [atoms] * 3 + [frames] * 5))

    def frame_of_atom(self) -> NDArray[np.int64]:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def batch(self, dtype: torch.dtype, device: torch.device, with_cells: bool = False) -> Batch:
        def on_device(values: NDArray[Any], dtype: torch.dtype | None = None) -> Tensor:
            return torch.from_numpy(values).to(device, dtype)

        is_periodic = with_cells or bool(self.pbc.any())
        return Batch(
            numbers=on_device(self.numbers.astype(np.int64)),
            positions=on_device(self.positions),
            cell=on_device(self.cell) if is_periodic else None,
            pbc=torch.from_numpy(self.pbc) if is_periodic else None,
            batch=on_device(self.frame_of_atom()),
            sizes=on_device(self.sizes),
            energy=on_device(self.energy),
            forces=on_device(self.forces, dtype),
            stress=on_device(self.stress, dtype),
        )


class Source(NamedTuple):
    name: str
    end: int  # One past its last frame.
    description: str


class Table(NamedTuple):
    """All that one call has read."""

    arrays: Arrays
    config_type: NDArray[np.int32]  # For each frame, an index into config_types.
    config_types: list[str]
    sources: list[Source]
    shortest: NDArray[np.float64]  # By atomic numbers; infinity for elements that never meet.
    digest: str


class Frames:
    """What `read` returns. Indexing by a slice, a list of indices or a mask selects frames, and copies none."""

    def __init__(
        self, table: Table, rows: NDArray[np.int64] | None = None, starts: NDArray[np.int64] | None = None
    ) -> None:
        sizes = table.arrays.sizes
        self._table = table
        self._rows = np.arange(len(sizes)) if rows is None else rows
        self._starts = sizes.cumsum() - sizes if starts is None else starts

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> "Frames":
        return Frames(self._table, np.atleast_1d(self._rows[index]), self._starts)

    def __str__(self) -> str:
        """A line for each file, which says what labels and units were taken."""
        return "\n".join(f"{source.name}: {source.description}" for source in self._table.sources)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The number of atoms in each frame."""
        return self._table.arrays.sizes[self._rows]

    @cached_property
    def elements(self) -> list[int]:
        """The atomic numbers that occur, ascending."""
        is_present = np.zeros(len(self._table.shortest), bool)
        for part in self._in_stored_order()._parts(_ATOMS_PER_PART):
            is_present[self._table.arrays.numbers[part._atom_rows()]] = True
        return [int(number) for number in np.flatnonzero(is_present)]

    def batch(self, dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu") -> Batch:
        """All of these frames as tensors. `dtype` is that of the force and stress labels."""
        return self._arrays().batch(dtype, torch.device(device))

    def split(self, share: float, seed: int = 0) -> tuple["Frames", "Frames"]:
        """Holds out a share at random, and returns the rest and that share. Every element stays among the rest."""
        return self._split(round(share * len(self)), seed, np.zeros(len(self), bool))

    def shortest_distances(self, elements: Sequence[int]) -> NDArray[np.float64]:
        """How close each two elements come in all that was read; infinity where they stay 5 Å apart."""
        return self._table.shortest[np.ix_(elements, elements)]

    def _split(self, n_held: int, seed: int, must_stay: NDArray[np.bool]) -> tuple["Frames", "Frames"]:
        if not n_held:
            return self, self[:0]
        order = np.array(random.Random(seed).sample(range(len(self)), len(self)))
        may_go = ~must_stay[order]
        candidates = np.flatnonzero(may_go)
        may_go[candidates[self[order[candidates]]._first_of_each_element()]] = False
        is_held = may_go & (may_go.cumsum() <= n_held)
        return self[order[~is_held]], self[order[is_held]]

    def _first_of_each_element(self) -> list[int]:
        """For each element, the first frame that holds it."""
        first: dict[int, int] = {}
        offset = 0
        for part in self._parts(_ATOMS_PER_PART):
            numbers, atoms = np.unique(self._table.arrays.numbers[part._atom_rows()], return_index=True)
            frames = offset + part.sizes.cumsum().searchsorted(atoms, "right")
            first = dict(zip(numbers.tolist(), frames.tolist(), strict=True)) | first
            offset += len(part)
            if len(first) == len(self.elements):
                break
        return sorted(set(first.values()))

    def _is_isolated(self, reach: float) -> NDArray[np.bool]:
        """Which frames are one atom with no image of itself within reach."""
        is_isolated: NDArray[np.bool] = self.sizes == 1
        if is_isolated.any():
            batch = self[is_isolated].batch()
            pairs = neighbor_list(batch.positions, reach, batch.cell, batch.pbc, batch.batch, by_second=False)
            is_isolated[is_isolated] = pairs.by_first.offsets.diff().numpy() == 0
        return is_isolated

    def _counts(self, elements: Sequence[int]) -> NDArray[np.float64]:
        """(frames, elements): how many atoms of each a frame has."""
        column = np.full(len(self._table.shortest), len(elements))
        column[list(elements)] = np.arange(len(elements))
        width = len(elements) + 1
        places = (width * np.arange(len(self))).repeat(self.sizes) + column[
            self._table.arrays.numbers[self._atom_rows()]
        ]
        return np.bincount(places, minlength=width * len(self)).reshape(-1, width)[:, :-1].astype(float)

    def _per_frame(self, field: str) -> NDArray[Any]:
        values: NDArray[Any] = getattr(self._table.arrays, field)[self._rows]
        return values

    def _has_stress(self) -> NDArray[np.bool]:
        is_absent: NDArray[np.bool] = np.isnan(self._table.arrays.stress[self._rows, 0])
        return ~is_absent

    def _groups(self) -> dict[str, tuple[list[str], NDArray[Any]]]:
        """For the files and for the config types: their names, and each frame's index into those."""
        table = self._table
        ends = np.array([source.end for source in table.sources])
        files = [source.name for source in table.sources], ends.searchsorted(self._rows, "right")
        return {"files": files, "config_types": (table.config_types, table.config_type[self._rows])}

    def _digest(self) -> str:
        return hashlib.sha256(self._table.digest.encode() + self._rows.tobytes()).hexdigest()

    def _in_stored_order(self) -> "Frames":
        return Frames(self._table, np.sort(self._rows), self._starts)

    def _parts(self, n_atoms: int) -> Iterator["Frames"]:
        """Consecutive selections of about so many atoms, or of one larger frame."""
        part_of_frame = (self.sizes.cumsum() - 1) // n_atoms
        edges = [0, *(np.flatnonzero(np.diff(part_of_frame)) + 1).tolist(), len(self)] if len(self) else []
        return (self[start:end] for start, end in itertools.pairwise(edges))

    def _atom_rows(self) -> NDArray[np.int64]:
        sizes = self.sizes
        rows: NDArray[np.int64] = (self._starts[self._rows] - sizes.cumsum() + sizes).repeat(sizes)
        return rows + np.arange(len(rows))

    def _arrays(self) -> Arrays:
        return self._table.arrays.rows(self._atom_rows(), self._rows)
