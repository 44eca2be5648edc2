"""Runs NVE dynamics with a trained model, from the first frame of FILE, and reports how well energy is conserved."""

import argparse
import math
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.io import Trajectory
from ase.md.verlet import VelocityVerlet

import kmlip
from common.frames import DataError
from common.options import count, device_of, number, positive
from common.reading import read_atoms

_N_REPORTS = 20


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    kelvin = number(float, "finite and not negative", lambda value: 0 <= value < math.inf)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="as train_hipnn.py saves it")
    add("file", type=Path, metavar="FILE", help="in any format that ASE reads")
    add("--steps", type=count, default=1000, metavar="N", help="default: %(default)s")
    add("--timestep", type=positive, default=0.5, metavar="FS", help="default: %(default)s")
    add("--temperature", type=kelvin, default=300, metavar="K", help="of the initial velocities (default: %(default)s)")
    add("--trajectory", type=Path, metavar="FILE", help="a new ASE trajectory, with a frame at each report")
    add("--float64", action="store_true", help="compute in double precision")
    add("--device", choices=["cpu", "cuda"], help="default: the GPU, where kmlip can use one")
    return parser


def starting_point(options: argparse.Namespace) -> Atoms:
    model = kmlip.nn.Hipnn.load(options.model).to(device_of(options))
    (atoms,) = read_atoms(options.file, lambda atoms: atoms, limit=1)
    if not len(atoms):
        raise DataError(f"{options.file}, frame 0: it has no atoms")
    atoms.calc = kmlip.interop.ase.calculator(model.double() if options.float64 else model)
    widths = np.sqrt(atoms.get_masses() * units.kB * options.temperature)
    atoms.set_momenta(np.random.default_rng(0).standard_normal((len(atoms), 3)) * widths[:, None])
    return atoms


def run(options: argparse.Namespace) -> float:
    """Returns the largest change of the total energy, in meV per atom."""
    if options.trajectory and options.trajectory.exists():
        raise DataError(f"{options.trajectory} exists already")
    atoms = starting_point(options)
    start, largest = atoms.get_total_energy(), 0.0
    print(f"{'fs':>10} {'K':>8} {'meV/atom':>10}")
    for step, _ in enumerate(VelocityVerlet(atoms, options.timestep * units.fs).irun(options.steps)):
        change = 1000 * (atoms.get_total_energy() - start) / len(atoms)
        if not math.isfinite(change):
            raise DataError(f"the energy is not finite at step {step}; try a smaller --timestep")
        largest = max(largest, abs(change))
        if step % math.ceil(options.steps / _N_REPORTS) and step < options.steps:
            continue
        print(f"{step * options.timestep:10.1f} {atoms.get_temperature():8.1f} {change:10.4f}", flush=True)
        if options.trajectory:
            with Trajectory(options.trajectory, "a") as trajectory:
                trajectory.write(atoms)
    print(f"Largest energy error: {largest:.4g} meV/atom")
    return largest


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser()
    try:
        run(parser.parse_args(arguments))
    except (DataError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")


if __name__ == "__main__":
    main()
