"""Reads XYZ files as programs and editors really save them, with ASE's parser."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io.extxyz import key_val_str_to_dict, read_xyz
from ase.io.formats import open_with_compression

# ASE refuses these two keys with six components, so it gets them under a marked name.
_ANY_TENSOR, _MARK = re.compile(r"(?<!\S)(stress|virial)(?=\s*=)"), "\0"
_CONFIG_TYPE = re.compile(r'(?<!\S)(config_type)\s*=\s*("[^"]*"|\S+)', re.IGNORECASE)
# ASE takes an apostrophe within a word for the start of a quotation, which then swallows the keys after it.
_QUOTATION_OR_APOSTROPHE = re.compile(r"""("(?:\\.|[^"\\])*"|(?<![^=\s])'[^']*'|\\.)|'""")
_NESTED_LIST = re.compile(r"(?<==)\s*\[\s*\[[-+.,\s\deE\[\]]*\]\s*\]")
_LATTICE = re.compile(r"""(?<!\S)lattice\s*=\s*["'\[{]\s*[-+.\d]""", re.IGNORECASE)


def xyz_frames(path: Path) -> Iterator[Atoms]:
    """Passes ASE one frame at a time, since ASE stops at a blank line in an XYZ file and drops the rest."""
    binary: Any = open_with_compression(str(path), "rb")
    # An XYZ file starts with ASCII, as JSON does, so json.detect_encoding can tell UTF-8, UTF-16 and UTF-32 apart.
    with io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4]), errors="replace") as file:
        number, line = 1, file.readline()
        while line:
            count = line.strip(" \t\n\x1a\ufeff")
            if not count:
                number, line = number + 1, file.readline()
                continue
            if not count.isdecimal() or len(count) > 12:
                raise ValueError(f"line {number} should hold the number of atoms; got {count[:40]!r}")
            lines = [f"{count}\n", *itertools.islice(file, int(count) + 1)]
            if len(lines) < int(count) + 2:
                raise ValueError(f"the file ends within the {count} atoms that line {number} announces")
            while (line := file.readline()).lstrip().startswith("VEC"):
                lines.append(line)
            yield next(read_xyz(io.StringIO("".join(lines)), 0, _header_of))
            number += len(lines)


def _header_of(line: str) -> dict[str, Any]:
    """Parses an XYZ comment line, and accepts its keywords in any letter case.

    ASE accepts one spelling only, and would read a crystal with `lattice=` as a cluster. GPUMD and KLIFF write other
    spellings.
    """
    line = _QUOTATION_OR_APOSTROPHE.sub(lambda found: found[1] or r"\'", line)
    line = _NESTED_LIST.sub(lambda found: '"{}"'.format(re.sub(r"[\[\],]", " ", found[0]).strip()), line)
    header: dict[str, Any] = key_val_str_to_dict(_ANY_TENSOR.sub(rf"\1{_MARK}", line))
    header = {key.replace(_MARK, ""): _unmarked(key, value) for key, value in header.items()}
    if (named := _CONFIG_TYPE.search(line)) and not isinstance(header.get(named[1], ""), str):
        header[named[1]] = named[2].strip('"')  # ASE would turn 007 into a number, and T into True.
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
    if "Lattice" not in header:
        if _LATTICE.search(line) and not any(key.lower() == "lattice" for key in header):
            raise ValueError("a quotation mark or bracket before Lattice is not closed")
        cells = [key for key, value in header.items() if key.lower() in ("cell", "box") and np.size(value) == 9]
        if cells and np.any(header.get("pbc", True)):
            raise ValueError(f'{cells[0]} would not make the frame periodic; rename it Lattice, or add pbc="F F F"')
    return header


def _unmarked(key: str, value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(_MARK, "")
    return np.reshape(value, (3, 3), order="F") if key.endswith(_MARK) and np.size(value) == 9 else value


def _columns_of(properties: str) -> str:
    """Rewrites a Properties value with the letter case that ASE expects for column names and types."""
    fields = properties.split(":")
    needed = {"species": "species", "pos": "pos"} | ({} if "species" in properties.lower() else {"z": "Z"})
    fields[::3] = [needed.get(name.lower(), name) for name in fields[::3]]
    fields[1::3] = [kind.upper() for kind in fields[1::3]]
    return ":".join(fields)
