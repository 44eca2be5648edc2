"""Reads labelled frames from any file that ASE reads, and names the frame that is at fault."""

import io
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.io.extxyz import key_val_str_to_dict
from ase.io.formats import filetype, open_with_compression

import kmlip
from common.frames import DataError, Frame

_SAME_PLACE = 1e-3  # Atoms closer than this have no finite energy.
_Read = TypeVar("_Read")


def _header_of(line: str) -> dict[str, Any]:
    """Parses an XYZ comment line, and accepts its keywords in any letter case.

    ASE accepts one spelling only, and would read a crystal with `lattice=` as a cluster. GPUMD and KLIFF write other
    spellings.
    """
    header: dict[str, Any] = key_val_str_to_dict(line)
    # Without a lattice, a lone "PBC" is just a word in a comment.
    has_lattice = any(key.lower() == "lattice" and np.size(value) > 1 for key, value in header.items())
    for key, value in list(header.items()):
        if key.lower() == "lattice" and "Lattice" not in header and np.size(value) > 1:
            if np.size(value) != 9:
                raise ValueError(f"{key} must hold 9 numbers; got {np.size(value)}")
            header["Lattice"] = np.reshape(header.pop(key), (3, 3), order="F")
        elif key.lower() == "properties" and (key == "Properties" or "Properties" not in header) and ":" in str(value):
            header["Properties"] = _columns_of(header.pop(key))
        elif key.lower() == "pbc" and "pbc" not in header and (has_lattice or np.size(value) == 3):
            header["pbc"] = header.pop(key)
    if isinstance(pbc := header.get("pbc"), str):
        raise ValueError(f"pbc must hold T and F, or 1 and 0; got {pbc!r}")
    return header


def _columns_of(properties: str) -> str:
    """Rewrites a Properties value with the letter case that ASE expects for column names and types."""
    fields = properties.split(":")
    needed = {"species": "species", "pos": "pos"} | ({} if "species" in properties.lower() else {"z": "Z"})
    fields[::3] = [needed.get(name.lower(), name) for name in fields[::3]]
    fields[1::3] = [kind.upper() for kind in fields[1::3]]
    return ":".join(fields)


def _xyz_frames(path: Path) -> Iterator[Atoms]:
    """Passes ASE one frame at a time, since ASE stops at a blank line in an XYZ file and drops the rest."""
    with open_with_compression(str(path), "rb") as file:
        data = file.read()
    # An XYZ file starts with ASCII, as JSON does, so json.detect_encoding can tell UTF-8, UTF-16 and UTF-32 apart.
    lines = io.StringIO(data.decode(json.detect_encoding(data), errors="replace"), newline=None).readlines()
    start = 0
    while start < len(lines):
        header = lines[start].strip(" \t\n\x1a\ufeff")
        if not header:
            start += 1
            continue
        if not header.isdecimal():
            raise ValueError(f"line {start + 1} should hold the number of atoms; got {header[:40]!r}")
        end = start + 2 + int(header)
        if end > len(lines):
            raise ValueError(f"the file ends within the {header} atoms that line {start + 1} announces")
        while end < len(lines) and lines[end].lstrip().startswith("VEC"):
            end += 1
        text = io.StringIO("".join([f"{header}\n", *lines[start + 1 : end]]))
        yield cast(Atoms, ase.io.read(text, format="extxyz", properties_parser=_header_of))
        start = end


def _atoms_in(path: Path) -> Iterator[Atoms]:
    # An absolute path, because ASE takes some relative names for the addresses of database servers.
    kind = filetype(str(path.absolute()))
    if kind in ("xyz", "extxyz"):
        yield from _xyz_frames(path)
    else:
        yield from ase.io.iread(path.absolute(), ":", format=kind, do_not_split_by_at_sign=True)


def _label(atoms: Atoms, key: str, meaning: str, shape: tuple[int, ...]) -> torch.Tensor:
    # Read the stored labels, since get_forces() would zero the forces of constrained atoms.
    stored: dict[str, Any] = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
    spellings = [name for name in stored if name.lower() == key.lower()]
    if key not in stored and len(spellings) == 1:
        (key,) = spellings
    if key not in stored:
        others = ", ".join(sorted(set(stored) - {"numbers", "positions"})) or "no labels"
        raise ValueError(
            f"the {meaning} label {key!r} is missing; the frame has {others}. Name it with --{meaning}-key"
        )
    try:
        values = np.asarray(stored[key])
        if values.dtype == bool:
            raise TypeError
        values = values.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"the {meaning} label {key!r} is not a number; got {str(stored[key])[:40]!r}") from None
    if values.shape != shape and not (shape == () and values.size == 1):
        raise ValueError(f"the {meaning} label {key!r} must have shape {shape}; got {values.shape}")
    if not np.isfinite(values).all():
        where = f" for atom {np.argwhere(~np.isfinite(values))[0, 0]}" if shape else ""
        raise ValueError(f"the {meaning} label {key!r} is not finite{where}")
    return torch.tensor(values.reshape(shape))


def frame_of(atoms: Atoms, energy_key: str = "energy", force_key: str = "forces") -> Frame:
    if not len(atoms):
        raise ValueError("it has no atoms")
    frame = Frame(
        numbers=torch.tensor(atoms.numbers, dtype=torch.int64),
        positions=torch.tensor(atoms.positions),
        cell=torch.tensor(atoms.cell[:]),
        pbc=torch.tensor(atoms.pbc),
        energy=_label(atoms, energy_key, "energy", ()),
        forces=_label(atoms, force_key, "force", (len(atoms), 3)),
    )
    # The search also refuses positions and cells that training could not use.
    overlaps = kmlip.neighbor_list(frame.positions, _SAME_PLACE, frame.cell, frame.pbc, by_second=False)
    if len(overlaps.first):
        raise ValueError(f"atoms {int(overlaps.first[0])} and {int(overlaps.second[0])} are in the same place")
    return frame


def read_atoms(path: Path, convert: Callable[[Atoms], _Read], limit: int | None = None) -> list[_Read]:
    if not path.exists():
        raise DataError(f"{path} does not exist")
    frames: list[_Read] = []
    try:
        if path.is_dir() or path.stat().st_size:
            for atoms in itertools.islice(_atoms_in(path), limit):
                frames.append(convert(atoms))
    except Exception as error:  # ASE's readers raise many kinds of error.
        cause = str(error) if type(error) is ValueError else f"ASE cannot read it ({type(error).__name__}: {error})"
        raise DataError(f"{path}, frame {len(frames)}: {cause}") from error
    if not frames:
        raise DataError(f"{path} holds no frames")
    return frames


def read_frames(path: Path, energy_key: str, force_key: str) -> list[Frame]:
    return read_atoms(path, lambda atoms: frame_of(atoms, energy_key, force_key))
