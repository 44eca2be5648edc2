"""What every reader yields."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from kmlip.data._options import Units

_ATOMS_PER_BLOCK = 2**13


class Block(NamedTuple):
    """Frames with equally many atoms, in their file's units. The first axis of every array is the frame."""

    numbers: NDArray[Any]  # −1 for padding.
    positions: NDArray[Any]
    cell: NDArray[Any]
    pbc: NDArray[Any]
    labels: Mapping[str, NDArray[Any]]  # All else that the file has, by name.
    units: Units
    atoms: Atoms | None = None  # The one frame as ASE read it.
    nan_is_absent: bool = False  # Whether the format marks a label that was not computed as NaN.


def block_of(atoms: Atoms, units: Units) -> Block:
    # These are the stored labels: get_forces() would zero the forces of constrained atoms.
    stored: dict[str, Any] = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
    del stored["numbers"], stored["positions"]
    labels = {str(name): _one_frame(value) for name, value in stored.items() if value is not None}
    return Block(
        atoms.numbers[None], atoms.positions[None], atoms.cell.array[None], atoms.pbc[None], labels, units, atoms
    )


def _one_frame(value: Any) -> NDArray[Any]:
    try:
        return np.asarray([value])
    except ValueError:  # A ragged list, which is no label.
        return np.asarray([str(value)])


def blocks_of(whole: Block) -> Iterator[Block]:
    """Cuts the arrays, which may still be on disk, into pieces that are small enough to convert."""
    n_frames, n_atoms = whole.positions.shape[:2]
    step = max(_ATOMS_PER_BLOCK // max(n_atoms, 1), 1)
    for start in range(0, n_frames, step):
        part = slice(start, start + step)
        positions = np.asarray(whole.positions[part])
        numbers, cell, pbc = (
            np.broadcast_to(array[part] if array.ndim == rank else array, (len(positions), *array.shape[1 - rank :]))
            for array, rank in ((whole.numbers, 2), (whole.cell, 3), (whole.pbc, 2))
        )
        labels = {name: np.asarray(values[part]) for name, values in whole.labels.items()}
        yield whole._replace(numbers=numbers, positions=positions, cell=cell, pbc=pbc, labels=labels)


def atoms_in(block: Block) -> Iterator[Atoms]:
    if block.atoms is not None:
        yield block.atoms
        return
    for frame, numbers in enumerate(block.numbers):
        real = numbers >= 0
        atoms = Atoms(numbers[real], block.positions[frame][real], cell=block.cell[frame], pbc=block.pbc[frame])
        for name, values in block.labels.items():
            if values.shape[1:] == block.positions.shape[1:] and name != "virial":
                atoms.new_array(name, values[frame][real].astype(float))
            elif values.dtype.kind in "SU" and values[frame].size == 1:
                atoms.info[name] = np.asarray(values[frame]).astype(str).item()
            elif values.dtype.kind in "fiu" and values[frame].size in (1, 3, 6, 9):
                atoms.info[name] = values[frame].item() if values[frame].size == 1 else values[frame]
        yield atoms
