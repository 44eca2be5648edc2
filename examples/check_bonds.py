"""Runs copies of a molecule at a temperature with a trained model, and reports the bonds that break.

The molecule is the first frame of FILE. Two atoms are bonded if they start within 1.2 times the sum of their covalent
radii, and the bond is broken once they are 1.6 times that sum apart. The exit code is 1 if any breaks.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from ase import Atoms, units
from ase.data import covalent_radii
from torch import Tensor
from tqdm import tqdm

import kmlip
from kmlip._command import ending_in_a_message
from kmlip._command.options import add_device_options, add_read_options, count, model_of, positive
from kmlip._command.predicting import frames_in
from kmlip.data import DataError

_BONDED, _BROKEN = 1.2, 1.6
_FRICTION = 0.01  # Per fs.


def trajectory(model: Any, molecule: Atoms, options: argparse.Namespace) -> Iterator[Tensor]:
    """Langevin dynamics by the BAOAB scheme, with all copies in one batch. It yields (runs, atoms, 3) positions."""
    device, step = model.elements.device, options.timestep * units.fs
    positions = torch.tensor(molecule.positions, device=device).repeat(options.runs, 1, 1)
    numbers = torch.tensor(molecule.numbers, device=device).repeat(options.runs)
    masses = torch.tensor(molecule.get_masses(), device=device).unsqueeze(1)
    speeds, kept = (units.kB * options.temperature / masses).sqrt(), math.exp(-_FRICTION * options.timestep)
    velocities = speeds * torch.randn_like(positions)
    for _ in tqdm(range(round(1000 * options.picoseconds / options.timestep)), delay=1, leave=False, disable=None):
        pairs = kmlip.neighbor_list(positions, model.cutoff)
        forces = model(numbers, positions.flatten(0, 1), pairs=pairs).forces.detach().view_as(positions)
        before = velocities + step * forces / masses
        velocities = kept * before + math.sqrt(1 - kept**2) * speeds * torch.randn_like(positions)
        positions = positions + step * (before + velocities) / 2
        yield positions


def count_broken(options: argparse.Namespace) -> int:
    model, molecule = model_of(options).requires_grad_(False).eval(), next(frames_in(options))
    if molecule.pbc.any() or not set(molecule.numbers) <= set(model.elements.tolist()):
        raise DataError(f"{options.file} must start with a molecule of the model's elements, with no periodic axis")
    radii = torch.tensor(covalent_radii[molecule.numbers])
    sums = radii + radii.unsqueeze(1)
    is_watched = torch.tensor([options.element in (None, symbol) for symbol in molecule.symbols])
    is_bond = (torch.tensor(molecule.get_all_distances()) < _BONDED * sums) & (is_watched | is_watched.unsqueeze(1))
    first, second = is_bond.triu(1).nonzero().T
    if not len(first):
        raise DataError(f"the first frame of {options.file} has no such bond")
    torch.manual_seed(0)
    longest = torch.zeros(options.runs, len(first), dtype=torch.float64)
    for positions in trajectory(model, molecule, options):
        longest = longest.maximum((positions[:, first] - positions[:, second]).norm(dim=2).cpu())
    is_broken = ~(longest < _BROKEN * sums[first, second])
    print(f"{'bond':10} {'longest, Å':>10} {'runs that broke it':>20}")
    for one, other, lengths, broken in zip(first.tolist(), second.tolist(), longest.T, is_broken.T, strict=True):
        name = f"{molecule.symbols[one]}{one}-{molecule.symbols[other]}{other}"
        print(f"{name:10} {lengths.max():10.2f} {broken.sum():20}")
    return int(is_broken.sum())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="as `kmlip train` saves it")
    add("file", type=Path, metavar="FILE")
    add("--runs", type=count, default=10, metavar="N", help="default: %(default)s")
    add("--picoseconds", type=positive, default=100, metavar="PS", help="default: %(default)s")
    add("--timestep", type=positive, default=1, metavar="FS", help="default: %(default)s")
    add("--temperature", type=positive, default=600, metavar="K", help="default: %(default)s")
    add("--element", metavar="SYMBOL", help="watch only the bonds to this element")
    add_device_options(parser)
    add_read_options(parser, with_labels=False)
    with ending_in_a_message(parser):
        if n_broken := count_broken(parser.parse_args(arguments)):
            sys.exit(f"Bonds broke {n_broken} times")


if __name__ == "__main__":
    main()
