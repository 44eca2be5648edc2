"""C++ projects that use the installed package, and programs that bring their own Kokkos."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list

import export_model
import kmlip
from building import CHECKOUT, attempt, build, run, setting_of
from support.asserts import assert_close
from support.model_files import damaged_copies, refused_files
from support.potentials import ani, hipnn, inputs_of, structures
from support.processes import run_python

HOSTS = CHECKOUT / "examples/hosts"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if not (CHECKOUT / "build/openmp/lib/libkmlip_torch.so").exists():
        pytest.skip("needs the C++ build that `make test` leaves")
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", CHECKOUT / "build/openmp", "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "moved")


def own_kokkos(version, backend, folder):
    """A shared Kokkos with nothing hidden, as sites have it. It is not optimised, so that it builds quickly."""
    (folder / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
project(fetch NONE)
set(CMAKE_MODULE_PATH "{CHECKOUT}/cmake")
include(KmlipOptions)
include(KmlipDependencies)
file(LOCK "${{KMLIP_CACHE_DIR}}/locks/kokkos")
kmlip_kokkos_source(source kokkos KMLIP_KOKKOS_SOURCE)
""")
    run("cmake", "-S", folder, "-B", folder / "fetch", f"-DKMLIP_KOKKOS_VERSION={version}", KMLIP_KOKKOS_SOURCE="")
    source = Path(setting_of(folder / "fetch", "KMLIP_CACHE_DIR"), "sources", f"kokkos-{version}")
    options = ["-DBUILD_SHARED_LIBS=ON", f"-DKokkos_ENABLE_{backend.upper()}=ON", "-DCMAKE_INSTALL_LIBDIR=lib"]
    options += ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"]
    run("cmake", "--install", build(source, folder / "kokkos-build", *options), "--prefix", folder / "kokkos")
    return folder / "kokkos"


def energy_and_forces(program, numbers, *arguments):
    energy, *forces = run(program, *arguments, stdin=" ".join(map(repr, numbers))).split()
    return float(energy), torch.tensor([*map(float, forces)], dtype=torch.float64).view(-1, 3)


def assert_embedded_atoms_are_right(program):
    for n_atoms, edge in [(1, 3.5), (7, 3.2), (300, 14.0)]:
        positions = (edge * torch.rand(n_atoms, 3, dtype=torch.float64)).requires_grad_()
        weights = torch.rand(n_atoms, dtype=torch.float64)
        atoms = Atoms(positions=positions.tolist(), cell=[edge] * 3, pbc=True)
        first, second, shifts = map(torch.tensor, neighbor_list("ijS", atoms, 3.0))
        lengths = (positions[second] - positions[first] + edge * shifts.double()).norm(dim=1)
        expected = (0 * weights).index_add(0, first, (1 - lengths / 3) ** 2 * weights[second]).square().sum() / 2
        energy, forces = energy_and_forces(
            program, [edge, *torch.column_stack([weights, positions]).flatten().tolist()]
        )
        assert energy == pytest.approx(expected.item(), rel=1e-12)
        assert_close(forces, -torch.autograd.grad(expected, positions)[0], 1e-12)


def assert_python_works_beside(kokkos, folder):
    library = folder / "libother.so"
    flags = ["-std=c++20", "-shared", "-fPIC", "-fopenmp", f"-I{kokkos}/include", f"-L{kokkos}/lib"]
    flags += ["-lkokkoscore", f"-Wl,-rpath,{kokkos}/lib", "-o", library]
    run("c++", Path(__file__).with_name("other_kokkos.cpp"), *flags)
    result = run_python(f"""
import ctypes, torch
other = ctypes.CDLL("{library}", ctypes.RTLD_GLOBAL)
other.other_is_running.restype = ctypes.c_bool
from kmlip._base.self_check import CHECKS

def report():
    for check in CHECKS.values():
        check(torch.device("cpu"), torch.float64)
    print(other.other_is_running() and other.other_sum(100))

for step in (other.other_start, other.other_stop):
    report()
    step()
report()
""")
    assert (result.returncode, result.stdout.split(), result.stderr) == (0, ["False", "4950", "False"], "")


@pytest.mark.parametrize(("version", "backend"), [("4.5.01", "serial"), ("5.0.2", "openmp")])
def test_a_program_with_its_own_kokkos(installed, version, backend, tmp_path):
    kokkos = own_kokkos(version, backend, tmp_path)
    options = [f"-Dkmlip_ROOT={installed}", f"-DKokkos_ROOT={kokkos}", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"]
    folder = build(HOSTS / "kokkos", tmp_path / "host", *options)
    assert f"{kokkos}/lib/libkokkoscore.so.{version[:3]}" in run("ldd", folder / "embedded_atoms")
    assert_embedded_atoms_are_right(folder / "embedded_atoms")
    assert_python_works_beside(kokkos, tmp_path)

    compile_input = ["c++", "-std=c++20", "-fopenmp", f"-I{kokkos}/include", f"-I{installed}/include", "-xc++", "-"]
    assert "without -ffast-math" in attempt(*compile_input, "-E", "-Ofast", stdin="#include <kmlip/aev.hpp>").stderr
    headers = [path.name for path in (CHECKOUT / "core/include/kmlip").glob("*.hpp")]
    headers = [name for name in headers if name not in ("potential.hpp", "sparse.hpp")]  # These need other libraries.
    run(*compile_input, "-fsyntax-only", stdin="".join(f"#include <kmlip/{name}>\n" for name in headers))


@pytest.mark.filterwarnings("ignore")
def test_an_exported_model_runs_with_no_python(installed, tmp_path):
    model = kmlip.nn.Hipnn([1, 8], cutoff=3.0, n_features=18, n_sensitivities=4, tensor_order=2, n_atom_layers=1)
    model.double().reference_energies.copy_(torch.tensor([-13.6, -2041.3]))
    model.save(tmp_path / "model.pt")
    export_model.main([f"{tmp_path}/model.pt", f"{tmp_path}/model.pt2", "--device=cpu"])
    options = [f"-Dkmlip_ROOT={installed}", "-DCMAKE_DISABLE_FIND_PACKAGE_Kokkos=ON"]
    program = build(HOSTS / "torch", tmp_path / "host", *options, "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed")
    program /= "exported_model"
    assert "libpython" not in run("ldd", program)
    assert "libtorch_python" not in run("ldd", program)

    def results_for(numbers, positions, cell, pbc):
        atoms = torch.column_stack([numbers, positions])
        words = [*cell.flatten().tolist(), *pbc, *atoms.flatten().tolist()]
        return energy_and_forces(program, words, tmp_path / "model.pt2")

    for n_atoms, pbc in [(0, (1, 1, 1)), (1, (0, 0, 0)), (2, (1, 1, 1)), (40, (1, 0, 1)), (3000, (1, 1, 1))]:
        cell = 2 * (n_atoms + 1) ** (1 / 3) * (torch.eye(3) + 0.1 * torch.rand(3, 3)).double()
        inputs = (1 + 7 * torch.randint(2, (n_atoms,)), torch.rand(n_atoms, 3).double() @ cell, cell, pbc)
        (energy, forces), expected = results_for(*inputs), model(*inputs)
        assert energy == pytest.approx(expected.energy.item(), rel=1e-12)
        assert_close(forces, expected.forces, 1e-10)
    assert np.isnan(results_for(torch.tensor([1, 6]), torch.eye(3)[:2], cell, pbc)[0])


def test_the_evaluator_runs_with_no_torch_and_refuses_bad_files(installed, tmp_path):
    folder = build(HOSTS / "potential", tmp_path / "host", f"-Dkmlip_ROOT={installed}", "-DCMAKE_CXX_FLAGS_RELEASE=-O0")
    program, model = folder / "evaluate", kmlip.nn.Ensemble([hipnn(core=True), ani().float()])
    assert "torch" not in run("ldd", program)
    kmlip.Potential(model).save(tmp_path / "model.safetensors")
    for atoms in structures():
        words = [*atoms.cell[:].ravel().tolist(), *atoms.pbc.astype(int).tolist()]
        words += [word for atom in atoms for word in (int(atom.number), *atom.position.tolist())]
        energy, forces = energy_and_forces(program, words, tmp_path / "model.safetensors")
        expected = model.double()(*inputs_of([atoms]))
        assert energy == pytest.approx(expected.energy.item(), rel=1e-5)
        torch.testing.assert_close(forces, expected.forces, rtol=1e-4, atol=1e-5)

    def refusal_of(path):
        result = attempt(program, path, stdin="")
        assert (result.returncode, str(path) in result.stderr) == (1, True)
        return result.stderr

    assert all("cannot be read" in refusal_of(path) for path in (tmp_path, tmp_path / "absent"))
    for path, words in refused_files(tmp_path):
        assert re.search(words, refusal_of(path))
    for path in damaged_copies(tmp_path, step=11):
        assert re.search("damaged$|checksum$|Upgrade", refusal_of(path))


def test_another_libtorch_is_refused_with_the_cure(installed, tmp_path):
    (tmp_path / "other/share/cmake/Torch").mkdir(parents=True)
    (tmp_path / "other/share/cmake/Torch/TorchConfigVersion.cmake").write_text('set(PACKAGE_VERSION "9.9.0")\n')
    options = [f"-Dkmlip_ROOT={installed}", f"-DKMLIP_LIBTORCH={tmp_path}/other"]
    result = attempt("cmake", "-S", HOSTS / "torch", "-B", tmp_path / "host", *options)
    assert result.returncode != 0
    assert "is 9.9. Build kmlip again" in " ".join(result.stderr.split())
