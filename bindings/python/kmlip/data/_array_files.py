"""Reads the formats that hold named arrays: `.npz`, ANI's HDF5 and DeePMD's folders."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers
from numpy.typing import NDArray

from kmlip.data._block import Block, blocks_of
from kmlip.data._label_names import is_usual
from kmlip.data._options import Units

_NUMBERS = ("z", "numbers", "atomic_numbers", "nuclear_charges", "species")
_POSITIONS = ("r", "positions", "coordinates", "coords", "pos")
_CELLS = ("cell", "cells", "c", "lattice", "box")
_FRAMES_TO_SAMPLE = 100
_MD17_NAMES = ({"E", "F", "R", "z"}, {"energies", "forces", "coords", "nuclear_charges"})


def npz_blocks(path: Path) -> Iterator[Block]:
    arrays = {}
    with np.load(path) as archive:
        for name in archive:
            with contextlib.suppress(ValueError):  # A pickled array, which is not safe to load.
                arrays[name] = archive[name]
    is_md17 = any(names <= set(arrays) for names in _MD17_NAMES)
    energy_unit = _text(arrays.get("e_unit", "kcal/mol" if is_md17 else "eV"))
    length_unit = _text(arrays.get("r_unit", "Å"))
    if "lattice" in arrays and "z" in arrays and arrays["lattice"].ndim == 2:
        arrays["lattice"] = arrays["lattice"].T  # sGDML, whose layout this is, has the vectors as columns.
    yield from blocks_of(_block_of(arrays, Units(energy_unit, length_unit)))


def hdf5_blocks(path: Path) -> Iterator[Block]:
    import h5py

    def groups_in(group: Any) -> Iterator[dict[str, Any]]:
        members = dict(group.items())
        arrays = {name: member for name, member in members.items() if isinstance(member, h5py.Dataset)}
        if _find(arrays, _POSITIONS):
            yield arrays
        for member in members.values():
            if isinstance(member, h5py.Group):
                yield from groups_in(member)

    with h5py.File(path) as file:
        for arrays in groups_in(file):
            yield from blocks_of(_block_of(arrays, Units("hartree"))._replace(nan_is_absent=True))


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links to folders, which `rglob` would pass over, except those that lead back up."""
    if (real := folder.resolve()) not in above:
        for path in sorted(folder.iterdir()):
            yield from files_under(path, (*above, real)) if path.is_dir() else [path]


def deepmd_systems(folder: Path) -> list[Path]:
    return sorted(path.parent for path in files_under(folder) if path.name == "type.raw")


def deepmd_blocks(folder: Path) -> Iterator[Block]:
    for system in deepmd_systems(folder):
        for data in _deepmd_data(system):
            if any(name.startswith("Type_") for name in data["atom_names"]):
                raise ValueError(f"{system} has no type_map.raw; write its elements there, one for each type")
            numbers = _numbers_of(np.array(data["atom_names"])[data["atom_types"]])
            names = {"energy": "energies", "force": "forces", "virial": "virials"}
            labels = {name: data[key] for name, key in names.items() if key in data}
            pbc = np.full(3, not data.get("nopbc", False))
            yield from blocks_of(Block(numbers, data["coords"], data["cells"], pbc, labels, Units(is_fixed=True)))


def _deepmd_data(system: Path) -> Iterator[dict[str, Any]]:
    """Shows dpdata one set at a time, since it refuses a system whose sets have different labels."""
    for chosen in sorted(system.glob("set.*")) or [system]:
        with tempfile.TemporaryDirectory() as folder:
            for path in system.iterdir():
                if path == chosen or not path.match("set.*"):
                    Path(folder, path.name).symlink_to(path.absolute())
            try:
                yield from _data_of_one_set(Path(folder))
            except Exception as error:  # dpdata raises many kinds of error, which name the temporary folder.
                raise ValueError(f"{chosen}: {str(error).replace(folder, str(system))}") from error


def _data_of_one_set(system: Path) -> list[dict[str, Any]]:
    import dpdata

    sets = sorted(system.glob("set.*"))
    is_labelled = (sets[0] / "energy.npy" if sets else system / "energy.raw").exists()
    if sets and (sets[0] / "real_atom_types.npy").exists():
        mixed = dpdata.format.Format.get_formats()["deepmd/npy/mixed"]()
        return list((mixed.from_labeled_system_mix if is_labelled else mixed.from_system_mix)(str(system)))
    kind = dpdata.LabeledSystem if is_labelled else dpdata.System
    return [kind(str(system), fmt="deepmd/npy" if sets else "deepmd/raw").data]


def _block_of(arrays: Mapping[str, Any], units: Units) -> Block:
    rest = dict(arrays)

    def take(meaning: str, names: tuple[str, ...]) -> Any:
        if (name := _find(rest, names)) is None:
            raise ValueError(f"the {meaning} must be named one of {', '.join(names)}; it has {', '.join(arrays)}")
        return rest.pop(name)

    positions, elements = take("positions", _POSITIONS), take("elements", _NUMBERS)[()]
    numbers = _numbers_of(elements)
    if len(positions.shape) != 3 or positions.shape[2] != 3 or numbers.shape not in _with_frames(positions.shape[:2]):
        shapes = f"{positions.shape} and {numbers.shape}"
        raise ValueError(
            f"positions must have shape (frames, atoms, 3), and elements (atoms,) or (frames, atoms); got {shapes}"
        )
    n_frames = positions.shape[0]
    _expect_no_indices(elements, positions)
    cell = take("cells", _CELLS)[()] if _find(rest, _CELLS) else np.zeros((3, 3))
    pbc = rest.pop("pbc")[()].astype(bool) if "pbc" in rest else None
    if cell.shape not in _with_frames((n_frames, 3, 3)):
        raise ValueError(f"cells must have shape (3, 3) or ({n_frames}, 3, 3); got {cell.shape}")
    if pbc is not None and pbc.shape not in _with_frames((n_frames, 3)):
        raise ValueError(f"pbc must have shape (3,) or ({n_frames}, 3); got {pbc.shape}")
    labels = {name: values for name, values in rest.items() if values.shape[:1] == (n_frames,)}
    for name in rest.keys() - labels.keys():
        if rest[name].ndim > 1 and any(is_usual(name, meaning, True) for meaning in ("force", "stress", "virial")):
            raise ValueError(f"{name} must have a row for each of the {n_frames} frames; got shape {rest[name].shape}")
    return Block(numbers, positions, cell, np.asarray(cell.any(-1)) if pbc is None else pbc, labels, units)


def _expect_no_indices(elements: NDArray[Any], positions: Any) -> None:
    """An element 0 is padding, whose atoms all sit in one place. Otherwise 0 is the first of some list of elements."""
    if elements.dtype.kind in "fiu" and not elements.all():
        sample = np.nan_to_num(positions[:_FRAMES_TO_SAMPLE])
        is_zero = np.broadcast_to(elements == 0, positions.shape[:2])[:_FRAMES_TO_SAMPLE]
        if len(np.unique(sample[is_zero], axis=0)) > 1:
            raise ValueError("the elements must be atomic numbers, not indices: atoms of element 0 have positions")


def _with_frames(shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """The shapes of an array that is given for each frame, or once for all."""
    return shape, shape[1:]


def _find(arrays: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    spellings = {name.lower(): name for name in arrays}
    return next((spellings[name] for name in names if name in spellings), None)


def _numbers_of(elements: NDArray[Any]) -> NDArray[np.int16]:
    """Takes atomic numbers or symbols. hippynn pads with 0, and TorchANI with −1."""
    if elements.dtype.kind in "SUO":
        symbols, places = np.unique(elements.astype(str), return_inverse=True)
        if unknown := [symbol for symbol in symbols.tolist() if symbol and symbol not in atomic_numbers]:
            raise ValueError(f"{unknown[0]!r} is not an element")
        elements = np.array([atomic_numbers.get(symbol, 0) for symbol in symbols])[places.reshape(elements.shape)]
    numbers = elements.clip(-1, 1000).astype(np.int16)
    if (numbers != elements).any():
        raise ValueError(f"{elements[numbers != elements][0]} is not an atomic number")
    numbers[numbers == 0] = -1
    return numbers


def _text(value: Any) -> str:
    return str(np.asarray(value).astype(str))
