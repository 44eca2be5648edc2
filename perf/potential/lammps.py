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
# Open MPI 4 and 5 then run as any user, on more ranks than cores, and with no network.
_ON_ONE_NODE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
}


class Outcome(NamedTuple):
    first_energy: float
    step_ms: float
    n_ghosts: int  # The mean over the ranks.


class Program(NamedTuple):
    """A LAMMPS, and how to start it on this node."""

    lmp: Path
    launcher: Path
    kokkos_device: str | None = None  # "cpu" or "gpu" turns its KOKKOS package on.

    @classmethod
    def in_prefix(cls, prefix: Path) -> "Program":
        return cls(prefix.resolve() / "bin/lmp", prefix.resolve() / "bin/mpiexec")

    @classmethod
    def with_kokkos(cls, build: Path) -> "Program":
        """Reads the folder in which CMake built it."""
        cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE))
        lmp = build.resolve() / "lmp"
        backends = subprocess.check_output([lmp, "-help"], text=True).partition("KOKKOS package API:")[2]
        on_gpu = re.match(r".*(CUDA|HIP)", backends) is not None
        return cls(lmp, Path(cache["MPIEXEC_EXECUTABLE"]), "gpu" if on_gpu else "cpu")

    def launch(self, n_ranks: int, n_threads: int = 1) -> tuple[list[str | Path], dict[str, str]]:
        """The command and its environment."""
        command: list[str | Path] = [self.launcher, "-n", str(n_ranks), self.lmp]
        if self.kokkos_device is not None:
            command += ["-k", "on", *(("g", "1") if self.kokkos_device == "gpu" else ("t", str(n_threads)))]
            command += ["-sf", "kk", "-pk", "kokkos", "newton", "on", "neigh", "half", "comm", "device"]
            command += ["comm/pair/forward", "device", "comm/pair/reverse", "device"]
        return command, os.environ | _ON_ONE_NODE | {"OMP_NUM_THREADS": str(n_threads)}

    def python_packages(self) -> list[str]:
        return [str(folder) for folder in self.lmp.parents[1].glob("lib/python3.*/site-packages")]


class Lammps:
    def __init__(self, program: Program, plugin: Path, folder: Path, atoms: Atoms, n_steps: int) -> None:
        self._program, self._plugin, self._folder, self._n_steps = program, plugin.resolve(), folder, n_steps
        ase.io.write(folder / "water.data", atoms, format="lammps-data", specorder=["H", "O"], masses=True)

    def run(self, style: str, n_ranks: int) -> Outcome:
        (self._folder / "in.water").write_text(_SCRIPT.format(plugin=self._plugin, style=style, n_steps=self._n_steps))
        command, environment = self._program.launch(n_ranks)
        # LAMMPS' own Python takes torch and hippynn from this environment.
        environment |= {"PYTHONPATH": os.pathsep.join([*site.getsitepackages(), *self._program.python_packages()])}
        environment |= {"NUMBA_NUM_THREADS": "1", "HIPPYNN_WARN_LOW_DISTANCES": "False"}
        command += ["-in", "in.water"]
        result = subprocess.run(command, cwd=self._folder, env=environment, capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(f"error: LAMMPS failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
        energy, seconds, ghosts = (
            float(re.findall(rf"^{words} +(\S+)", result.stdout, re.MULTILINE)[-1])
            for words in ("first energy", "Loop time of", "Nghost:")
        )
        return Outcome(energy, 1e3 * seconds / self._n_steps, round(ghosts))


def save_for_both(sizes: dict[str, Any], program: Program, folder: Path) -> str:
    """Saves one hippynn model of one interaction for both pair styles, and returns the commands for hippynn's.

    With more interactions, hippynn's forces in this release of LAMMPS are wrong.
    """
    sys.path += program.python_packages()  # hippynn's interface imports LAMMPS' package.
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
