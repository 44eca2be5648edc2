"""The TorchSim model and neighbour list. TorchSim needs Python 3.12, in which `make test-slow` runs these."""

import ase.build
import numpy as np
import pytest
import torch

import kmlip
from kmlip.interop import torchsim
from support.asserts import assert_close
from support.inputs import batch_of
from support.potentials import ani, hipnn, structures
from support.structures import ase_rows


@pytest.fixture
def torch_sim():
    try:
        import torch_sim
    except ModuleNotFoundError:
        pytest.skip("needs TorchSim")
    return torch_sim


def sorted_rows(atoms, systems, shifts):
    return sorted(map(tuple, torch.column_stack([atoms.T, shifts, systems]).long().tolist()))


@pytest.mark.parametrize("self_interaction", [False, True])
@pytest.mark.parametrize("chosen", [slice(None), slice(2, 3)])
def test_the_neighbour_list_is_ases(device, chosen, self_interaction):
    frames = structures()[chosen]
    positions, cells, pbc, batch = batch_of(frames, device=device)
    own = [(atom, atom, 0, 0, 0) for atom in range(len(batch))] * self_interaction
    expected = sorted((*row, int(batch[row[0]])) for row in ase_rows(frames, 4.0) + own)
    for form in [(cells, pbc), (cells.view(-1, 3), pbc.view(-1))]:
        found = torchsim.neighbor_list(positions, *form, torch.tensor(4.0), batch, self_interaction)
        assert sorted_rows(*found) == expected


def test_the_neighbour_list_is_torchsims(torch_sim, device):
    state = torch_sim.io.atoms_to_state([ase.build.bulk("Cu") * count for count in (1, 3)], device, torch.float64)
    arguments = (state.positions, state.row_vector_cell, state.pbc, torch.tensor(4.0, device=device), state.system_idx)
    assert sorted_rows(*torchsim.neighbor_list(*arguments)) == sorted_rows(*torch_sim.neighbors.torch_nl_n2(*arguments))


@pytest.mark.parametrize("make", [hipnn, ani])
def test_the_model_passes_the_validator(torch_sim, device, dtype, make, tmp_path):
    from torch_sim.models.interface import validate_model_outputs

    kmlip.Potential(make((1, 6, 12, 14, 26))).save(tmp_path / "model.safetensors")
    validate_model_outputs(torchsim.model(tmp_path / "model.safetensors", device=device, dtype=dtype), device, dtype)


def test_the_model_equals_the_calculator_and_conserves_energy(torch_sim, device):
    potential, frames = kmlip.Potential(hipnn().to(device), energy_unit="rydberg", length_unit="bohr"), structures()[3:]
    frames[0].set_cell(0.5 * frames[0].cell[:], scale_atoms=True)
    frames[1].set_cell(0.5 * frames[1].cell[:], scale_atoms=True)
    model, state = torchsim.model(potential), torch_sim.io.atoms_to_state(frames, device, torch.float64)
    found, calculator = model(state), kmlip.interop.ase.calculator(potential)
    assert_close(found["energy"], [calculator.get_potential_energy(atoms) for atoms in frames])
    assert_close(found["forces"], np.concatenate([calculator.get_forces(atoms) for atoms in frames]))
    for stress, atoms in zip(found["stress"], frames, strict=True):
        atoms.calc = calculator
        assert_close(stress, atoms.get_stress(voigt=False))

    state, samples = torch_sim.nve_init(state, model, kT=torch.tensor(0.05)), []
    for _ in range(100):
        state = torch_sim.nve_step(state, model, dt=torch.tensor(0.002))
        samples.append([state.energy.sum().item(), (state.momenta.square().sum(1) / state.masses).sum().item() / 2])
    assert np.ptp(np.sum(samples, 1)) < 1e-3 * np.ptp(samples, 0)[1]
