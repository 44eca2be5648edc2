"""Runs a model of water in LAMMPS at 300 K, and plots its O-O distribution beside that of the training frames."""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import ase.io
import numpy as np
import torch
from ase import Atoms
from matplotlib.figure import Figure

import kmlip

_REACH, _N_BINS, _TIMESTEP_PS = 6.0, 120, 0.0005
_SCRIPT = """units metal
read_data water.data
pair_style kmlip
pair_coeff * * "{model}" H O
neighbor 1.0 bin
timestep {timestep}
velocity all create 300 1 mom yes
fix dynamics all nvt temp 300 300 0.1
thermo 10000
dump frames all custom 200 frames.dump id element x y z
dump_modify frames element H O sort id
run {n_steps}
"""


def oxygen_distribution(frames: Sequence[Atoms]) -> np.ndarray:
    edges, total = np.linspace(0, _REACH, _N_BINS + 1), np.zeros(_N_BINS)
    for atoms in frames:
        positions, cell = torch.tensor(atoms.positions[atoms.numbers == 8]), torch.tensor(atoms.cell[:])
        lengths = kmlip.pair_vectors(positions, kmlip.neighbor_list(positions, _REACH, cell), cell).norm(dim=1)
        total += np.histogram(lengths.numpy(), edges)[0] * atoms.get_volume() / len(positions) ** 2
    return total / len(frames) / (4 / 3 * np.pi * np.diff(edges**3))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.safetensors")
    add("frames", type=Path, metavar="FILE", help="periodic frames of water; the run starts from the first")
    add("plot", type=Path, metavar="PLOT.png")
    add("--picoseconds", type=float, default=100, help="of which the first tenth is left out")
    add(
        "--lammps", nargs=argparse.REMAINDER, default=["lmp"], help="the command, with the plugin in LAMMPS_PLUGIN_PATH"
    )
    options = parser.parse_args(arguments)
    training = list(ase.io.iread(options.frames))
    with tempfile.TemporaryDirectory() as folder:
        ase.io.write(Path(folder, "water.data"), training[0], format="lammps-data", specorder=["H", "O"], masses=True)
        n_steps = round(options.picoseconds / _TIMESTEP_PS)
        script = _SCRIPT.format(model=options.model.resolve(), timestep=_TIMESTEP_PS, n_steps=n_steps)
        Path(folder, "in.water").write_text(script)
        subprocess.run([*options.lammps, "-in", "in.water"], cwd=folder, check=True)
        sampled = list(ase.io.iread(Path(folder, "frames.dump"), format="lammps-dump-text"))

    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes, centers = figure.subplots(), (np.arange(_N_BINS) + 0.5) * _REACH / _N_BINS
    curves = {
        f"{len(training)} training frames": training,
        f"{options.picoseconds:g} ps in LAMMPS": sampled[len(sampled) // 10 :],
    }
    for label, frames in curves.items():
        values = oxygen_distribution(frames)
        axes.plot(centers, values, label=label)
        print(f"{label}: the first peak is {values.max():.2f} at {centers[values.argmax()]:.2f} Å")
    axes.set(xlabel="O-O distance (Å)", ylabel="g(r)", xlim=(2, _REACH))
    axes.legend(frameon=False)
    figure.savefig(options.plot, dpi=130)


if __name__ == "__main__":
    main()
