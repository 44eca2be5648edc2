"""The ASE calculator, and the example that runs dynamics with it."""

import copy
from functools import partial

import ase.build
import ase.io
import numpy as np
import pytest
import torch
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

import kmlip
import run_dynamics


def make_model(order=2):
    sizes = {"n_features": 6, "n_sensitivities": 3, "n_atom_layers": 1}
    return kmlip.nn.Hipnn([1, 8, 29], cutoff=3.5, tensor_order=order, **sizes).double()


def copper():
    atoms = ase.build.bulk("Cu").repeat((2, 2, 1))
    atoms.rattle(0.1, seed=0)
    return atoms


def test_forces_and_stress_are_ases_finite_differences(device):
    atoms = copper()
    atoms.calc = kmlip.interop.ase.calculator(make_model().to(device))
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-7)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-5), atol=1e-8)
    assert atoms.get_potential_energies().sum() == pytest.approx(atoms.get_potential_energy())


def test_one_calculator_follows_any_change_of_the_atoms(device):
    model = make_model().to(device)
    calculator = kmlip.interop.ase.calculator(model)
    squeezed, slab, moved = copper(), copper(), copper()
    squeezed.set_cell(0.6 * squeezed.cell[:], scale_atoms=True)
    slab.pbc[2] = False
    moved.positions[0] += 7
    for atoms in (copper(), squeezed, copper(), slab, copper(), moved, ase.build.molecule("H2O"), copper()):
        given = [torch.tensor(array, device=device) for array in (atoms.numbers, atoms.positions, atoms.cell[:])]
        expected = model(*given, atoms.pbc.tolist()).forces.detach().cpu()
        np.testing.assert_allclose(calculator.get_forces(atoms), expected, atol=1e-10)
    with pytest.raises(PropertyNotImplementedError, match="stress needs"):
        calculator.get_stress(ase.build.molecule("H2O"))
    with pytest.raises(ValueError, match=r"the model's elements, H, O, Cu; got C, N$"):
        calculator.get_forces(ase.build.molecule("HCN"))


@pytest.mark.parametrize("periodic", [True, False])
def test_a_float32_model_is_as_exact_far_from_the_origin(device, periodic):
    model, atoms = make_model().float().to(device), copper()
    atoms.pbc = periodic
    right = kmlip.interop.ase.calculator(copy.deepcopy(model).double()).get_forces(atoms)
    atoms.positions += 1e6 + periodic * np.random.default_rng(0).integers(-9999, 9999, (4, 3)) @ atoms.cell[:]
    np.testing.assert_allclose(
        kmlip.interop.ase.calculator(model).get_forces(atoms), right, atol=1e-5 * abs(right).max()
    )


@pytest.mark.parametrize(
    "build", [partial(ase.build.fcc111, "Cu", (2, 2, 2)), partial(ase.build.nanotube, 3, 0, symbol="O")]
)
def test_slabs_and_wires_with_no_vector_along_their_open_axes(device, build):
    calculator = kmlip.interop.ase.calculator(make_model().to(device))
    bare, with_vacuum = build(), build(vacuum=9)
    assert bare.cell.rank < 3
    np.testing.assert_allclose(calculator.get_forces(bare), calculator.get_forces(with_vacuum), atol=1e-10)
    calculator.get_stress(with_vacuum)
    calculator.get_forces(bare)
    with pytest.raises(PropertyNotImplementedError, match="stress needs"):
        calculator.get_stress(bare)


@pytest.fixture
def files(tmp_path):
    make_model().save(tmp_path / "model.pt")
    ase.io.write(tmp_path / "start.xyz", ase.build.molecule("H2O"))
    return [str(tmp_path / "model.pt"), str(tmp_path / "start.xyz")]


@pytest.mark.parametrize("order", [0, 2])
def test_the_energy_error_falls_fourfold_when_the_step_is_halved(device, files, order):
    make_model(order).save(files[0])

    def error(timestep):
        arguments = [f"--timestep={timestep}", f"--steps={round(15 / timestep)}", f"--device={device.type}"]
        return run_dynamics.run(run_dynamics.make_parser().parse_args([*files, *arguments]))

    assert error(0.5) / error(0.25) == pytest.approx(4, rel=0.05)


def test_a_trajectory_is_written_and_never_overwritten(files, tmp_path, capsys):
    arguments = [*files, "--steps=3", f"--trajectory={tmp_path / 'run.traj'}"]
    run_dynamics.main(arguments)
    with pytest.raises(SystemExit):
        run_dynamics.main(arguments)
    assert "exists already" in capsys.readouterr().err
    assert len(ase.io.read(tmp_path / "run.traj", ":")) == 4
