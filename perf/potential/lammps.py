"""Runs water in LAMMPS, and reads its log."""

import os
import re
import site
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import ase.io
import torch
from ase import Atoms

import kmlip

# The weights are random, so the steps are short enough for the water to stay as it is. The first run warms up.
_SCRIPT = """plugin load {plugin}
units metal
read_data water.data
{style}
neighbor 1.0 bin
velocity all create 300 1
timestep 0.00005
fix dynamics all nve
thermo_style custom step pe
run 0
print "first energy $(pe:%.17g)"
run 2
run {n_steps}
"""


class Outcome(NamedTuple):
    first_energy: float
    step_ms: float
    n_ghosts: int  # The mean over the ranks.


def _packages_in(prefix: Path) -> list[str]:
    return [str(folder) for folder in prefix.glob("lib/python3.*/site-packages")]


class Lammps:
    def __init__(self, prefix: Path, plugin: Path, folder: Path, atoms: Atoms, n_steps: int) -> None:
        self._prefix, self._plugin, self._folder, self._n_steps = prefix.resolve(), plugin.resolve(), folder, n_steps
        ase.io.write(folder / "water.data", atoms, format="lammps-data", specorder=["H", "O"], masses=True)

    def run(self, style: str, n_ranks: int) -> Outcome:
        (self._folder / "in.water").write_text(_SCRIPT.format(plugin=self._plugin, style=style, n_steps=self._n_steps))
        launcher: list[str | Path] = [self._prefix / "bin/mpirun", "--allow-run-as-root", "--oversubscribe"]
        launcher += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm", "-np", str(n_ranks)]
        # LAMMPS' own Python takes torch and hippynn from this environment.
        settings = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "HIPPYNN_WARN_LOW_DISTANCES": "False"}
        settings |= {"PYTHONPATH": os.pathsep.join([*site.getsitepackages(), *_packages_in(self._prefix)])}
        command = [*launcher, self._prefix / "bin/lmp", "-in", "in.water"]
        result = subprocess.run(command, cwd=self._folder, env=os.environ | settings, capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(f"error: LAMMPS failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
        energy, seconds, ghosts = (
            float(re.findall(rf"^{words} +(\S+)", result.stdout, re.MULTILINE)[-1])
            for words in ("first energy", "Loop time of", "Nghost:")
        )
        return Outcome(energy, 1e3 * seconds / self._n_steps, round(ghosts))


def save_for_both(sizes: dict[str, Any], prefix: Path, folder: Path) -> str:
    """Saves one hippynn model of one interaction for both pair styles, and returns the commands for hippynn's.

    With more interactions, hippynn's forces in this release of LAMMPS are wrong.
    """
    sys.path += _packages_in(prefix)  # hippynn's interface imports LAMMPS' package.
    from hippynn.graphs import inputs, networks, targets
    from hippynn.interfaces.lammps_interface import MLIAPInterface

    torch.manual_seed(0)
    options = {name: sizes[name] for name in ("n_features", "n_sensitivities")}
    options |= {"dist_soft_min": 0.75, "dist_soft_max": 0.85 * sizes["cutoff"], "dist_hard_max": sizes["cutoff"]}
    options |= {"n_interaction_layers": 1, "n_atom_layers": 3, "possible_species": [0, 1, 8]}
    kind = networks.HipnnQuad if sizes["tensor_order"] else networks.Hipnn
    network = kind(
        "network", (inputs.SpeciesNode(db_name="Z"), inputs.PositionsNode(db_name="R")), module_kwargs=options
    )
    energy = targets.HEnergyNode("energy", network)
    kmlip.Potential(energy, energy_unit="eV", length_unit="Å").save(folder / "model.safetensors")
    torch.save(MLIAPInterface(energy, ["H", "O"], model_device=torch.device("cpu")), folder / "model.pt")
    return "pair_style mliap unified model.pt 0\npair_coeff * * H O"
