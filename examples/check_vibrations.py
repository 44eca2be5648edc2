"""Trains HIP-NN of each tensor order on symmetric crystals and molecules, and checks its frequencies.

The frames are rattled copies of each structure, model-labelled by ASE's EMT. A cell of the table is the RMS difference
from EMT's frequencies over their RMS, in per cent, at the worst of three displacements and as the mean over the seeds.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron
from ase.optimize import BFGS
from numpy.typing import NDArray

import kmlip
from kmlip._command.networks import network_options, new_model
from kmlip._command.options import count, positive
from kmlip._command.training_options import add_model_and_data_options, given_in, settings_of
from kmlip.data import Frames

DISPLACEMENTS = (1e-4, 1e-3, 1e-2)
_N_FRAMES = 80
_NETWORK = "--steps 2000 --batch-size 4 --features 16 --sensitivities 12 --cutoff 4.8 --interactions 1 --atom-layers 2"
_NETWORK += " --learning-rate 0.01 --device cpu"


def _crystal(symbols: str, lattice_constant: float) -> Atoms:
    unit = bulk("Cu", a=lattice_constant, cubic=True)
    unit.symbols = symbols
    crystal: Atoms = unit.repeat((2, 1, 1))
    return crystal


def _relaxed(atoms: Atoms) -> Atoms:
    """Relaxes with EMT. The forces are symmetric, so the structure keeps its symmetry."""
    atoms.calc = EMT()
    BFGS(atoms, logfile=None).run(1e-4)
    return atoms


STRUCTURES: dict[str, Callable[[], Atoms]] = {
    "Cu": partial(_crystal, "Cu4", 3.59),
    "Al": partial(_crystal, "Al4", 3.99),
    "Ni": partial(_crystal, "Ni4", 3.49),
    "Au": partial(_crystal, "Au4", 4.06),
    "Cu3Au": partial(_crystal, "AuCu3", 3.71),
    "Cu13": lambda: _relaxed(Icosahedron("Cu", 2)),
    "CH4": lambda: _relaxed(molecule("CH4")),
    "CO2": lambda: _relaxed(molecule("CO2")),
    "C6H6": lambda: _relaxed(molecule("C6H6")),
}


def rattled_frames(structure: Atoms) -> Frames:
    """Copies with random displacements of width 2 to 5% of the shortest bond. A crystal is strained too."""
    generator, frames = np.random.default_rng(0), []
    distances = structure.get_all_distances(mic=bool(structure.pbc.any()))
    for _ in range(_N_FRAMES):
        atoms = structure.copy()
        if atoms.pbc.any():
            atoms.set_cell(atoms.cell[:] @ (np.eye(3) + generator.normal(0, 0.01, (3, 3))), scale_atoms=True)
        width = generator.uniform(0.02, 0.05) * distances[distances > 0].min()
        atoms.positions += generator.normal(0, width, (len(atoms), 3))
        atoms.calc = EMT()
        atoms.get_forces()
        frames.append(atoms)
    return kmlip.data.from_atoms(frames, stress_key="none")


def _internal_motions(structure: Atoms) -> NDArray[np.float64]:
    """An orthonormal basis of the mass-weighted displacements that neither translate nor rotate the structure."""
    rigid = [np.tile(axis, (len(structure), 1)) for axis in np.eye(3)]
    rigid += [] if structure.pbc.any() else [np.cross(axis, structure.positions) for axis in np.eye(3)]
    weighted = (np.array(rigid) * np.sqrt(structure.get_masses())[:, None]).reshape(len(rigid), -1)
    _, sizes, basis = np.linalg.svd(weighted)
    return basis[np.count_nonzero(sizes > 1e-6 * sizes[0]) :].T


def frequencies(structure: Atoms, calculator: Calculator, displacement: float) -> NDArray[np.float64]:
    """The frequencies by central differences, ascending, with imaginary ones as negative numbers.

    For a crystal, these are the modes that have the period of its cell.
    """
    rows = []
    for step in displacement * np.eye(3 * len(structure)).reshape(-1, len(structure), 3):
        ahead, behind = structure.copy(), structure.copy()
        ahead.positions, behind.positions = structure.positions + step, structure.positions - step
        rows.append((calculator.get_forces(behind) - calculator.get_forces(ahead)).ravel() / (2 * displacement))
    weights = np.repeat(structure.get_masses(), 3) ** -0.5
    internal = _internal_motions(structure)
    matrix = internal.T @ (np.array(rows) * np.outer(weights, weights)) @ internal
    squares = np.linalg.eigvalsh((matrix + matrix.T) / 2)
    result: NDArray[np.float64] = np.sign(squares) * np.sqrt(np.abs(squares))
    return result


def frequency_error(structure: Atoms, frames: Frames, arguments: Sequence[str]) -> float:
    """Trains a model with these options of `kmlip train`, and returns its frequency error in per cent."""
    soft_min = "2" if structure.numbers.min() > 10 else "0.75"
    parser = argparse.ArgumentParser()
    add_model_and_data_options(parser)
    options = given_in(parser.parse_args([*_NETWORK.split(), "--soft-min", soft_min, *arguments]))
    settings = dataclasses.replace(settings_of(options), valid_share=0, core=False)
    torch.manual_seed(settings.seed)
    model = new_model(network_options(options, frames), frames.elements, frames)
    kmlip.train.fit(model, frames, quiet=True, **dataclasses.asdict(settings))
    right, calculator = frequencies(structure, EMT(), 1e-3), kmlip.interop.ase.calculator(model.double())
    errors = [np.linalg.norm(frequencies(structure, calculator, size) - right) for size in DISPLACEMENTS]
    return 100 * float(max(errors) / np.linalg.norm(right))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option is one of `kmlip train`.")
    add = parser.add_argument
    add("--structures", nargs="+", choices=STRUCTURES, default=list(STRUCTURES), help="default: all")
    add("--smoothings", nargs="+", type=positive, default=[], metavar="S", help="to try beside the default")
    add("--seeds", type=count, default=3, metavar="N", help="default: %(default)s")
    options, others = parser.parse_known_args(arguments)
    columns = {"order 0": ["--tensor-order=0"]}
    for smoothing in [None, *options.smoothings]:
        for order in (1, 2):
            chosen = [] if smoothing is None else [f"--smoothing={smoothing}"]
            columns[f"{order}, {smoothing or 'default'}"] = [f"--tensor-order={order}", *chosen]
    print(*(f"{title:>11}" for title in ["", *columns]))
    for name in options.structures:
        structure = STRUCTURES[name]()
        frames = rattled_frames(structure)
        print(f"{name:11}", end="")
        for column in columns.values():
            runs = ([*others, *column, f"--seed={seed}"] for seed in range(options.seeds))
            print(
                f" {statistics.mean(frequency_error(structure, frames, run) for run in runs):11.1f}", end="", flush=True
            )
        print()


if __name__ == "__main__":
    main()
