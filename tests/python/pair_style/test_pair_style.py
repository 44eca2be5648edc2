"""The pair style in a real LAMMPS, against the torch models."""

import re
import subprocess
from pathlib import Path

import ase.build
import ase.units
import numpy as np
import pytest
import torch
from ase.stress import full_3x3_to_voigt_6_stress

import bench_lammps
import kmlip
from running import (
    CHECKOUT,
    COEFFICIENTS,
    KOKKOS_BUILD,
    LAMMPS,
    PLUGIN,
    PROGRAM,
    STYLE,
    attempt,
    final_state,
    reading,
    run,
)
from support.asserts import assert_close
from support.potentials import ani, hipnn, inputs_of

pytestmark = pytest.mark.lammps

MODELS = {
    "one interaction": lambda: hipnn(n_interactions=1),
    "two interactions": lambda: hipnn(core=True, n_features=40),
    "three interactions": lambda: hipnn(n_interactions=3, tensor_order=0),
    "ani": ani,
    "ensemble": lambda: kmlip.nn.Ensemble([hipnn(), ani(), ani(), hipnn(n_features=20, cutoff=4.5)]),
}
ON_ONE_AND_TWO_RANKS = pytest.mark.parametrize("n_ranks", [1, 2])

FOR_A_HOST_LAMMPS = pytest.mark.skipif(KOKKOS_BUILD is not None, reason="needs the LAMMPS of `make test-lammps`")
FOR_KOKKOS = pytest.mark.skipif(KOKKOS_BUILD is None, reason="needs the LAMMPS of `make test-lammps-kokkos`")


def exported(name, **units):
    model = MODELS[name]()
    kmlip.Potential(model, **units).save("model.safetensors")
    return model


def crystal(repeats=(3, 2, 2), shear=0.0):
    atoms = ase.build.bulk("Cu", a=3.9, cubic=True).repeat(repeats)
    atoms.numbers[::3], atoms.numbers[1::5] = 1, 8
    atoms.set_cell(atoms.cell[:] @ (np.eye(3) + shear * np.tri(3, k=-1)), scale_atoms=True)
    atoms.rattle(0.2, seed=0)
    return atoms


def cluster_in_a_corner():
    """A second rank gets no atoms, and no ghosts either."""
    atoms = crystal((1, 1, 2))
    atoms.positions += 2
    atoms.cell, atoms.pbc = [40, 12, 12], False
    return atoms


def slab():
    atoms = crystal((2, 2, 1))
    atoms.center(vacuum=1, axis=2)
    atoms.pbc[2] = False
    return atoms


STRUCTURES = {
    "triclinic": lambda: crystal(shear=0.15),
    "smaller than the cutoff": lambda: crystal((1, 1, 1), -0.2),
    "slab": slab,
    "cluster": cluster_in_a_corner,
}


def assert_equals_the_model(state, model, energy_scale=1.0, length_scale=1.0, tolerance=1e-10):
    numbers, positions, cell, *rest = inputs_of([state.atoms])
    with torch.no_grad():
        right = model(numbers, positions / length_scale, cell / length_scale, *rest, stress=True)
    assert_close(energy_scale * right.energy, [state.energy], tolerance)
    assert_close(energy_scale * right.atom_energies, state.energies, tolerance)
    assert_close(energy_scale / length_scale * right.forces, state.forces, tolerance)
    stress = torch.tensor(full_3x3_to_voigt_6_stress(right.stress[0].numpy())) * energy_scale / length_scale**3
    assert_close(stress, state.stress, tolerance)
    assert_close(stress * state.atoms.get_volume(), state.atom_stresses.sum(0), tolerance)


@ON_ONE_AND_TWO_RANKS
@pytest.mark.parametrize(
    ("name", "structure"),
    [*((name, "triclinic") for name in MODELS), *(("ensemble", name) for name in list(STRUCTURES)[1:])],
)
def test_energies_forces_and_stress(name, structure, n_ranks):
    model, atoms = exported(name), STRUCTURES[structure]()
    state = final_state(f"{reading(atoms)}\n{STYLE}", atoms, n_ranks)
    assert_equals_the_model(state, model)
    assert_close(torch.tensor(state.forces), kmlip.interop.ase.calculator(model).get_forces(atoms), 1e-10)


@pytest.mark.parametrize("layout", ["", "comm_style tiled\nbalance 1.0 rcb"], ids=["bricks", "tiles"])
def test_eight_ranks(layout):
    model, atoms = exported("three interactions"), crystal((2, 2, 2), 0.1 * (not layout))
    script = f"{reading(atoms, before='processors 2 2 2')}\n{STYLE}\n{layout}"
    one_rank = final_state(f"{reading(atoms)}\n{STYLE}", atoms)
    state = final_state(script, atoms, 8)
    assert_equals_the_model(state, model)
    assert_close(torch.tensor(state.atom_stresses), one_rank.atom_stresses, 1e-10)


def test_units_and_precision():
    model, atoms = exported("two interactions", energy_unit="hartree", length_unit="bohr"), crystal((2, 1, 1))
    atoms.set_cell(0.6 * atoms.cell[:], scale_atoms=True)
    scales = (ase.units.Hartree / (ase.units.kcal / ase.units.mol), ase.units.Bohr)
    exact = final_state(f"{reading(atoms, 'real')}\n{STYLE}", atoms, units="real")
    assert_equals_the_model(exact, model, *scales)
    single = final_state(f"{reading(atoms, 'real')}\n{STYLE.replace('kmlip', 'kmlip float32')}", atoms, units="real")
    assert_equals_the_model(single, model, *scales, 2e-5)
    assert not np.allclose(single.forces, exact.forces, rtol=1e-9, atol=0)
    kmlip.Potential(model.float()).save("model.safetensors")
    assert "model.safetensors in float32 on" in run(f"{reading(atoms)}\n{STYLE}")


@ON_ONE_AND_TWO_RANKS
def test_nve_conserves_energy_with_no_neighbour_list(n_ranks):
    exported("two interactions")
    script = """neighbor 0.5 bin
velocity all create 3000 1
timestep 0.0001
fix dynamics all nve
fix record all print 10 "$(etotal:%.17g) $(ke:%.17g)" file energies.txt screen no
run 600"""
    log = run(f"{reading(crystal((2, 2, 1)))}\n{STYLE}\n{script}", n_ranks)
    total, kinetic = np.loadtxt("energies.txt").T
    assert np.ptp(total) < 1e-3 * np.ptp(kinetic)
    assert int(re.search(r"Neighbor list builds = (\d+)", log)[1]) > 3  # These only renew the ghosts.
    assert "Total # of neighbors = 0" in log


@pytest.mark.parametrize(
    "commands",
    [
        "velocity all create 900 1\nfix dynamics all npt temp 900 900 0.1 tri 0 0 0.5\nrun 40\nunfix dynamics",
        "minimize 0 0 10 100",
        "run 0\ngroup gone id 3:9\ndelete_atoms group gone\nrun 0\ncreate_atoms 2 random 9 1 NULL overlap 1.5",
        f"run 0\nwrite_restart saved\nclear\nread_restart saved\n{STYLE}",
        f"run 0\npair_style kmlip float32\n{STYLE}",
    ],
    ids=["npt", "minimisation", "other atoms", "restart", "repeated style"],
)
@ON_ONE_AND_TWO_RANKS
def test_results_are_right_after(commands, n_ranks):
    model, atoms = exported("two interactions"), crystal(shear=0.1)
    state = final_state(f"{reading(atoms)}\n{STYLE}\n{commands}", atoms, n_ranks)
    assert_equals_the_model(state, model)


@ON_ONE_AND_TWO_RANKS
def test_hybrid_styles(n_ranks):
    model, atoms = exported("two interactions"), crystal()
    plain, pairs = "pair_style lj/cut 5\npair_coeff * * 0.01 2", "pair_coeff * * lj/cut 0.01 2"
    overlay = f"pair_style hybrid/overlay kmlip lj/cut 5\npair_coeff * * kmlip {COEFFICIENTS}\n{pairs}"
    both, alone = (final_state(f"{reading(atoms)}\n{style}", atoms, n_ranks) for style in (overlay, plain))
    differences = {name: getattr(both, name) - getattr(alone, name) for name in both._fields if name != "atoms"}
    assert_equals_the_model(both._replace(**differences), model)

    without_oxygen = f"pair_coeff * * kmlip {COEFFICIENTS.replace(' O', ' NULL')}\npair_coeff * 3 zero"
    state = final_state(f"{reading(atoms)}\npair_style hybrid kmlip zero 3\n{without_oxygen}", atoms, n_ranks)
    assert_equals_the_model(
        state, lambda numbers, *rest, **keywords: model(numbers.masked_fill(numbers == 8, -1), *rest, **keywords)
    )


@ON_ONE_AND_TWO_RANKS
def test_the_spread_of_an_ensemble(n_ranks):
    model, atoms = exported("ensemble"), crystal((2, 1, 1))
    script = f"{reading(atoms)}\n{STYLE}\nfix spread all pair 1 kmlip forces_spread 1"
    state = final_state(script, atoms, n_ranks, extra="f_spread[*]")
    assert_equals_the_model(state, model)
    each = torch.stack([member(*inputs_of([atoms])).forces.detach() for member in model.members])
    assert_close(each.std(0, correction=0), state.extra, 1e-10)


NOT_FINITE = "variable far atom (id==5)*1e300*1e300*0\nfix move all nve\nvelocity all set v_far 0 0 units box"
FAULTS = {
    "absent.safetensors cannot be read": STYLE.replace("model", "absent"),
    "damaged.safetensors is damaged": STYLE.replace("model", "damaged"),
    "has a model for O H Cu; got Au": STYLE.replace("Cu", "Au"),
    "an element or NULL for each of the 3 atom types": STYLE.removesuffix(" O"),
    "takes float32, float64 or no argument": "pair_style kmlip 5.0",
    "needs a pair_coeff command": f"{STYLE}\npair_style kmlip float32",
    "needs newton pair on": f"{STYLE}\nnewton off on",
    "cannot follow neigh_modify exclude": f"{STYLE}\nneigh_modify exclude type 1 2",
    "needs neigh_modify every 1": f"{STYLE}\nneigh_modify every 20 check no",
    "comm_modify group": f"{STYLE}\ngroup few id 1:5\natom_modify first few\ncomm_modify group few",
    "cannot leave out the pairs of types 1 and 2": (
        f"pair_style hybrid kmlip zero 3\npair_coeff * * kmlip {COEFFICIENTS}\npair_coeff 1 2 zero"
    ),
    "the position of atom 5 is not finite": f"{STYLE}\n{NOT_FINITE}",
    "two atoms in the same place": f"{STYLE}\nset atom 1*2 x 4.0 y 4.0 z 4.0",
    "cannot extract property forces_spread": f"{STYLE}\nfix spread all pair 1 kmlip forces_spread 0",
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_stops_every_rank(words):
    exported("two interactions")
    Path("damaged.safetensors").write_bytes(Path("model.safetensors").read_bytes()[:-9])
    result = attempt(f"{reading(crystal((6, 2, 2)))}\n{FAULTS[words]}\nrun 2", 2)
    assert result.returncode != 0
    assert words in result.stdout


def test_other_units_are_refused():
    exported("ani")
    result = attempt(f"{reading(crystal(), 'lj')}\n{STYLE}", 2)
    assert (result.returncode != 0, result.stdout.count("needs units metal or real; got lj")) == (True, 1)


@FOR_KOKKOS
@pytest.mark.parametrize("route", ["device", "no"])
def test_kokkos_exchanges_on_the_device_or_through_the_host(route):
    model, atoms = exported("three interactions"), crystal(shear=0.1)
    package = f"package kokkos newton on neigh half comm/pair/forward {route} comm/pair/reverse {route}"
    state = final_state(f"{package}\n{reading(atoms)}\n{STYLE.replace('kmlip', 'kmlip/kk')}", atoms, 2)
    assert_equals_the_model(state, model)


@FOR_KOKKOS
def test_kokkos_must_be_on():
    result = attempt(f"{reading(crystal())}\n{STYLE}", 2, program=PROGRAM._replace(kokkos_device=None))
    assert (result.returncode != 0, result.stdout.count("which needs -k on")) == (True, 1)


@FOR_A_HOST_LAMMPS
@pytest.mark.parametrize(
    ("header", "text", "words"),
    [
        ("version.h", '#define LAMMPS_VERSION "29 Aug 2024"', "version 20240829, but this LAMMPS has version 20250722"),
        ("library.h", "#define LAMMPS_BIGBIG\n#include_next <library.h>", "with KMLIP_LAMMPS_SIZES=smallbig"),
        ("mpi.h", "#include_next <mpi.h>\n#undef OPEN_MPI", "MPICH or a relative, but this LAMMPS has Open MPI"),
    ],
)
def test_a_plugin_for_another_lammps_is_refused(header, text, words, tmp_path):
    source = CHECKOUT / "bindings/lammps"
    Path(header).write_text(f"#pragma once\n{text}\n")
    Path("style.cpp").write_text(
        f'#include "{source}/plugin.hpp"\nvoid kmlip::lammps::register_styles(const AddStyle&) {{}}'
    )
    flags = ["-std=c++17", "-shared", "-fPIC", "-DOMPI_SKIP_MPICXX", "-I.", f"-I{LAMMPS}/headers", f"-I{LAMMPS}/mpi"]
    subprocess.check_call(["c++", *flags, source / "plugin.cpp", "style.cpp", "-o", "other.so"])
    result = attempt("print loaded", 2, tmp_path / "other.so")
    assert result.returncode != 0
    assert words in result.stdout
    assert "\nloaded" not in result.stdout


def test_the_example_runs():
    kmlip.Potential(hipnn((29, 79), tensor_order=0).float()).save("model.safetensors")
    script = (CHECKOUT / "examples/lammps/in.crystal").read_text().replace("run 500", "run 20")
    assert run(f"variable model string model.safetensors\n{script}", 2).count("on 2 procs for 20 steps") == 2


def write_water():
    ase.build.molecule("H2O", vacuum=1.5, pbc=True).repeat(2).write("water.xyz")


def test_the_benchmark_runs(capfd):
    write_water()
    n_threads = torch.get_num_threads()
    options = ["--models=small", "--atoms=192", "--steps=2", "--data=.", "--no-peers", f"--plugin={PLUGIN}"]
    bench_lammps.main(options + [f"--kokkos={KOKKOS_BUILD}"] * bool(KOKKOS_BUILD))
    torch.set_num_threads(n_threads)
    assert len(re.findall(r"small +\| kmlip(?:/kk)? +\| [12] +\| \d", capfd.readouterr().out)) == 2


@FOR_A_HOST_LAMMPS
def test_the_example_of_water_runs(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "examples/lammps")
    import water_structure

    write_water()
    kmlip.Potential(hipnn(core=True)).save("model.safetensors")
    monkeypatch.setenv("LAMMPS_PLUGIN_PATH", str(PLUGIN.parent))
    water_structure.main(
        ["model.safetensors", "water.xyz", "plot.png", "--picoseconds=0.1", "--lammps", str(LAMMPS / "program/bin/lmp")]
    )
    assert Path("plot.png").stat().st_size > 0
    gas = ase.Atoms("O2000", scaled_positions=np.random.default_rng(0).random((2000, 3)), cell=[20] * 3, pbc=True)
    assert water_structure.oxygen_distribution([gas])[40:].mean() == pytest.approx(1, rel=0.02)
