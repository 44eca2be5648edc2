"""Runs NVE dynamics with a trained model, from the first frame of FILE, and reports how well energy is conserved."""

import argparse
import math
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.io import Trajectory
from ase.md.verlet import VelocityVerlet

import kmlip
from kmlip._command import ending_in_a_message
from kmlip._command.options import add_device_options, add_read_options, count, model_of, not_negative, positive
from kmlip._command.predicting import frames_in
from kmlip.data import DataError

_N_REPORTS = 20


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="as `kmlip train` saves it")
    add("file", type=Path, metavar="FILE", help="in any format that ASE reads")
    add("--steps", type=count, default=1000, metavar="N", help="default: %(default)s")
    add("--timestep", type=positive, default=0.5, metavar="FS", help="default: %(default)s")
    add(
        "--temperature",
        type=not_negative,
        default=300,
        metavar="K",
        help="of the initial velocities (default: %(default)s)",
    )
    add("--trajectory", type=Path, metavar="FILE", help="a new ASE trajectory, with a frame at each report")
    add_device_options(parser)
    add_read_options(parser, with_labels=False)
    return parser


def starting_point(options: argparse.Namespace) -> Atoms:
    model, atoms = model_of(options), next(frames_in(options))
    if not len(atoms):
        raise DataError(f"{options.file}, frame 0: it has no atoms")
    atoms.calc = kmlip.interop.ase.calculator(model)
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
    with ending_in_a_message(parser):
        run(parser.parse_args(arguments))


if __name__ == "__main__":
    main()
