"""Runs the LAMMPS and the plugin of `make test-lammps`, or those of `make test-lammps-kokkos`."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.data import atomic_masses, chemical_symbols

from potential.lammps import Program

CHECKOUT = Path(__file__).parents[3]
LAMMPS = CHECKOUT / "build/lammps"
PLUGIN = Path(os.environ.get("KMLIP_LAMMPS_PLUGIN", CHECKOUT / "build/openmp/lib/kmlipplugin.so"))
KOKKOS_BUILD = os.environ.get("KMLIP_LAMMPS_BUILD")
PROGRAM = Program.with_kokkos(Path(KOKKOS_BUILD)) if KOKKOS_BUILD else Program.in_prefix(LAMMPS / "program")
TYPES = (1, 29, 8)  # In another order than the models have them.
COEFFICIENTS = f"model.safetensors {' '.join(chemical_symbols[number] for number in TYPES)}"
STYLE = f"pair_style kmlip\npair_coeff * * {COEFFICIENTS}"
# From an energy per volume to a pressure, as LAMMPS rounds it.
PRESSURE_UNITS = {"metal": 1.6021765e6, "real": 68568.415}


def attempt(script, n_ranks=1, plugin=PLUGIN, program=PROGRAM):
    Path("in.test").write_text(f"plugin load {plugin}\n{script}")
    command, environment = program.launch(n_ranks, n_threads=2 if n_ranks == 1 else 1)
    command += ["-in", "in.test", "-nonbuf"]
    environment |= {"OMPI_MCA_hwloc_base_binding_policy": "none", "PRTE_MCA_hwloc_default_binding_policy": "none"}
    environment |= {"OMPI_MCA_mpi_yield_when_idle": "1"}
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
    )


def run(script, n_ranks=1):
    result = attempt(script, n_ranks)
    assert result.returncode == 0, result.stdout[-3000:]
    return result.stdout


def reading(atoms, units="metal", before=""):
    """Writes atoms whose cell is lower triangular, and returns the commands that read them."""
    (lx, _, _), (xy, ly, _), (xz, yz, lz) = atoms.cell[:].tolist()
    lines = [f"atoms\n\n{len(atoms)} atoms\n{len(TYPES)} atom types\n0 {lx} xlo xhi\n0 {ly} ylo yhi\n0 {lz} zlo zhi"]
    lines += [f"{xy} {xz} {yz} xy xz yz"] * any((xy, xz, yz))
    lines += ["\nMasses\n", *(f"{k} {atomic_masses[number]}" for k, number in enumerate(TYPES, 1)), "\nAtoms\n"]
    for atom in atoms:
        lines.append(" ".join(map(str, [atom.index + 1, TYPES.index(atom.number) + 1, *atom.position.tolist()])))
    Path("atoms.data").write_text("\n".join(lines) + "\n")
    boundary = " ".join("p" if is_periodic else "f" for is_periodic in atoms.pbc)
    return f"units {units}\nboundary {boundary}\n{before}\nread_data atoms.data"


class State(NamedTuple):
    energy: float
    stress: np.ndarray  # In ASE's sign and order.
    atoms: object
    forces: np.ndarray
    energies: np.ndarray
    atom_stresses: np.ndarray  # Each times the volume.
    extra: np.ndarray


def final_state(script, atoms, n_ranks=1, units="metal", extra=""):
    """Runs the script, and reads what it leaves. `atoms` gives only the periodic axes."""
    totals = ["pe", *(f"c_virial[{k}]" for k in range(1, 7)), "lx", "xy", "ly", "xz", "yz", "lz"]
    columns = "type x y z fx fy fz c_energies " + " ".join(f"c_stresses[{k}]" for k in range(1, 7))
    run(
        f"""{script}
compute virial all pressure NULL virial
compute energies all pe/atom
compute stresses all stress/atom NULL virial
thermo_style custom step {" ".join(totals)}
dump state all custom 1 state.dump {columns} {extra}
dump_modify state sort id format float %.17g
run 0
print "{" ".join(f"$({name}:%.17g)" for name in totals)}" file totals.txt
""",
        n_ranks,
    )
    energy, *pressures, lx, xy, ly, xz, yz, lz = np.loadtxt("totals.txt")
    rows, voigt = np.loadtxt("state.dump", skiprows=9, ndmin=2), [0, 1, 2, 5, 4, 3]
    cell = [[lx, 0, 0], [xy, ly, 0], [xz, yz, lz]]
    now = type(atoms)(np.array(TYPES)[rows[:, 0].astype(int) - 1], rows[:, 1:4], cell=cell, pbc=atoms.pbc)
    stress, atom_stresses = (values / PRESSURE_UNITS[units] for values in (-np.array(pressures), rows[:, 8:14]))
    return State(energy, stress[voigt], now, rows[:, 4:7], rows[:, 7], atom_stresses[:, voigt], rows[:, 14:])
