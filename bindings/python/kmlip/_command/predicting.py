"""Writes each frame with a model's energy, forces and stress as extended XYZ, in eV and Å.

The frames need no labels. Those that have the standard names are kept, in their own units and with `input_` before the
name.
"""

import argparse
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.extxyz import write_xyz
from ase.io.formats import get_compression
from ase.outputs import all_outputs
from tqdm import tqdm

import kmlip
from kmlip._base.storage import replacing
from kmlip._base.units import LENGTH_UNITS
from kmlip._command.options import add_device_options, add_read_options, model_of, read_options
from kmlip.data import DataError
from kmlip.data._block import atoms_in
from kmlip.data._formats import blocks_in
from kmlip.data._options import ReadOptions

# A later reader could take an input's value under one of these names for the model's.
_RESULT_NAMES = {*all_outputs, "virial", "energy_spread", "forces_spread"}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("file", type=Path, metavar="FILE")
    add("--output", type=Path, required=True, metavar="OUT.xyz")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add_device_options(parser)
    add_read_options(parser, with_labels=False)


def run(options: argparse.Namespace) -> None:
    if options.output.is_file() and not options.overwrite:
        raise DataError(f"{options.output} exists; add --overwrite to replace it")
    if get_compression(options.output.name)[1]:
        raise DataError(f"the output is plain text, so name it without {options.output.suffix}")
    calculator = kmlip.interop.ase.calculator(model_of(options), skin=0)
    with replacing(options.output) as file:
        for index, atoms in enumerate(tqdm(frames_in(options), unit=" frames", delay=1, leave=False, disable=None)):
            try:
                _label(atoms, calculator)
            except ValueError as error:
                raise DataError(f"{options.file}, frame {index}: {error}") from error
            text = io.StringIO()
            write_xyz(text, atoms)
            file.write(text.getvalue().encode())
    print(f"Saved {index + 1} frames as {options.output}")


def frames_in(options: argparse.Namespace) -> Iterator[Atoms]:
    """The frames of `options.file`, in Å."""
    reading = ReadOptions(**read_options(vars(options)))
    for block in blocks_in(options.file, reading.format):
        scale = LENGTH_UNITS[reading.units_for(block.units).length]
        for atoms in atoms_in(block):
            atoms.positions, atoms.cell = scale * atoms.positions, scale * atoms.cell[:]
            yield atoms


def _label(atoms: Atoms, calculator: Any) -> None:
    if not len(atoms):
        raise ValueError("it has no atoms")
    _set_aside_labels(atoms)
    has_stress = atoms.pbc.any() and atoms.cell.rank == 3
    calculator.calculate(atoms, ["energy", "stress"] if has_stress else ["energy"])
    results = calculator.results
    atoms.calc = SinglePointCalculator(atoms, **{key: results.get(key) for key in ("energy", "forces", "stress")})
    if "energy_spread" in results:
        atoms.info["energy_spread"] = results["energy_spread"]
        atoms.new_array("forces_spread", results["forces_spread"])


def _set_aside_labels(atoms: Atoms) -> None:
    found = dict(getattr(atoms.calc, "results", {}))
    for place in (atoms.info, atoms.arrays):
        found |= {name: place.pop(name) for name in list(place) if name.lower() in _RESULT_NAMES}
    # A database keeps arrays with a row for each atom among a frame's other values.
    for name, value in list(atoms.info.items()):
        if isinstance(value, str):
            atoms.info[name] = " ".join(value.splitlines())  # A line break would end the frame's header.
        elif getattr(value, "shape", None) == (len(atoms), 3) and "force" in name.lower():
            atoms.new_array(name, atoms.info.pop(name))
    for name, value in found.items():
        while (name := f"input_{name}") in atoms.info or name in atoms.arrays:
            pass
        is_per_atom = np.shape(value)[:1] == (len(atoms),) and not any(
            word in name.lower() for word in ("stress", "virial", "dipole")
        )
        (atoms.arrays if is_per_atom else atoms.info)[name] = np.asarray(value) if is_per_atom else value
