"""The evaluator against kmlip's torch models."""

import copy
import itertools

import ase.io
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import kmlip
from kmlip.nn import Ensemble
from support.asserts import assert_close
from support.potentials import ELEMENTS, ani, assert_same_prediction, hipnn, inputs_of, structures
from support.structures import random_structures

MODELS = {
    **{f"order {order}": lambda order=order: hipnn(tensor_order=order) for order in range(3)},
    "one block": lambda: hipnn(n_interactions=1, n_atom_layers=0),
    "deep": lambda: hipnn(n_interactions=4, n_atom_layers=3, tensor_order=1),
    "deep, order 0": lambda: hipnn(n_interactions=3, tensor_order=0),
    "wide": lambda: hipnn(n_features=150, n_sensitivities=20),
    "as wide as its elements": lambda: hipnn(n_features=3, n_sensitivities=1),
    "core": lambda: hipnn(core=True),
    "ani": ani,
    "ani with a core": lambda: ani(core=True, widths=[33, 70, 5]),
    "ani with absent elements": lambda: ani((6, 8, 7, 29, 1, 9)),
    "ani ensemble": lambda: Ensemble([ani(), ani(), ani()]),
    "mixed ensemble": lambda: Ensemble(
        [ani(), ani(), hipnn((1, 29, 8), True, cutoff=3.5), ani((29, 8, 1), True), ani(widths=[7]), hipnn(cutoff=4.5)]
    ),
}


def assert_matches(model, inputs, tolerance=1e-11):
    assert_same_prediction(kmlip.Potential(model)(*inputs, stress=True), model(*inputs, stress=True), tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_float64_equals_the_model(device, name):
    assert_matches(MODELS[name]().to(device), inputs_of(structures(), device))


@pytest.mark.parametrize("name", MODELS)
def test_float32_is_as_exact_as_the_model(device, name):
    single, inputs = MODELS[name]().to(device).float(), inputs_of(structures(), device)
    exact = copy.deepcopy(single).double()(*inputs, stress=True)
    ours = kmlip.Potential(single)(*inputs, stress=True)
    assert_same_prediction(ours, exact, 2e-5)
    assert (ours.forces - exact.forces).norm() < 3 * (single(*inputs).forces - exact.forces).norm()
    assert_same_prediction(kmlip.Potential(single, dtype=torch.float64)(*inputs, stress=True), exact)


@given(st.integers(0, 2**31), st.sampled_from(["order 0", "core", "ani with a core"]))
def test_random_batches(device, seed, name):
    torch.manual_seed(seed)
    frames = random_structures(seed, 3)
    for atoms in frames:
        atoms.numbers = torch.tensor(ELEMENTS)[torch.randint(3, (len(atoms),))].numpy()
    assert_matches(MODELS[name]().to(device), inputs_of(frames, device), 1e-10)


@pytest.mark.parametrize("sigma", [0, 0.5, -8, 300])
def test_sensitivities_in_any_order_and_of_any_width(device, sigma):
    model = hipnn(n_sensitivities=40)
    for name, parameter in model.named_parameters():
        if name.endswith(".mu"):
            parameter.data = parameter.data[:, torch.randperm(40)] * torch.randn(40).add(2).sign()
        elif name.endswith(".sigma"):
            parameter.data[0, ::3] = sigma
    assert_matches(model.to(device), inputs_of(structures(), device))


def test_the_core_takes_over_from_the_network(device):
    distances = torch.linspace(0.05, 3, 60, dtype=torch.float64)
    positions = torch.stack([0 * distances, distances], 1).view(-1, 1) * torch.tensor([0.6, 0.8, 0]).double()
    inputs = [torch.tensor([8, 29] * 60), positions, 9 * torch.eye(3).double(), None, torch.arange(120) // 2]
    inputs = [None if tensor is None else tensor.to(device) for tensor in inputs]
    model = hipnn(core=True).to(device)
    ours, theirs = kmlip.Potential(model)(*inputs), model(*inputs)
    assert ours.energy[0] > 1e4
    torch.testing.assert_close(ours.energy, theirs.energy, rtol=1e-11, atol=1e-11)
    torch.testing.assert_close(ours.forces, theirs.forces, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("activation", [nn.Softplus(), nn.SiLU(), nn.CELU(0.25), nn.GELU(), nn.Tanh()], ids=repr)
@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_each_activation_over_its_whole_range(device, dtype, activation, scale):
    model = ani(widths=[65])
    for network in model.networks:
        network[1] = activation
        network[0].bias.data = scale * torch.linspace(-1, 1, 65).double()
    model, inputs = model.to(device, dtype), inputs_of(structures(), device)
    expected = copy.deepcopy(model).double()(*inputs)
    assert_same_prediction(kmlip.Potential(model)(*inputs), expected, 1e-12 if dtype == torch.float64 else 1e-5)


def test_an_aev_whose_blocks_are_not_whole_panels(device):
    model = ani((6, *ELEMENTS))
    terms = {"radial_eta": 4, "radial_shifts": [1, 2, 3], "angular_eta": 3, "zeta": 2, "angular_shifts": [1.5]}
    model.aev = kmlip.nn.AEV(4, radial_cutoff=3, angular_cutoff=4, sections=[1, 2], cutoff_function="smooth", **terms)
    for network in model.networks:
        network[0] = nn.Linear(model.aev.n_features, 20)
    assert_matches(model.to(device, torch.float64), inputs_of(structures(), device))


@pytest.mark.parametrize("name", ["ani ensemble", "mixed ensemble", "core"])
def test_the_spread_is_that_of_the_members(device, name):
    model, inputs = MODELS[name]().to(device), inputs_of(structures(), device)
    each = [member(*inputs) for member in getattr(model, "members", [model])]
    ours = kmlip.Potential(model)(*inputs, stress=True, spread=True)
    assert_same_prediction(ours, model(*inputs, stress=True))
    assert_close(ours.energy_spread, torch.stack([one.energy for one in each]).std(0, correction=0), 1e-10)
    assert_close(ours.forces_spread, torch.stack([one.forces for one in each]).std(0, correction=0), 1e-10)


@pytest.mark.parametrize("name", ["core", "ani ensemble"])
def test_padding_empty_systems_and_no_atoms(device, name):
    model = MODELS[name]().to(device)
    numbers, positions, cell, pbc, batch = inputs_of([ase.Atoms(), *structures(), ase.Atoms()], device)
    numbers[::4] = -1
    assert_matches(model, (numbers, positions, cell, pbc, batch))
    assert_matches(model, (numbers * 0 - 1, positions, cell, pbc, batch))
    assert_matches(model, (numbers[:0], positions[:0], cell, pbc, batch[:0]))
    potential, padded = kmlip.Potential(model), positions.masked_fill(numbers[:, None] < 0, torch.nan)
    assert_same_prediction(potential(numbers, padded, batch=batch), model(numbers, positions, batch=batch))
    assert potential(numbers[:0], positions[:0]).energy.tolist() == [0]
    assert potential(numbers[:0], positions[:0], batch=batch[:0]).energy.tolist() == []


def test_every_form_of_the_cell_and_its_periodicity(device):
    model, (numbers, positions, cells, *_) = hipnn().to(device), inputs_of(structures()[2:3], device)
    flags = [True, False, True]
    for cell, pbc in itertools.product(
        [cells, cells[0]], [None, False, True, flags, [flags], torch.tensor(flags), torch.tensor(flags, device=device)]
    ):
        assert_matches(model, (numbers.int(), positions, cell, pbc))


def test_results_have_the_dtype_of_the_positions(device, dtype):
    numbers, positions, cell, *rest = inputs_of(structures()[2:4], device)
    model, inputs = hipnn().to(device, dtype), (numbers, positions.float().requires_grad_(), cell.float(), *rest)
    found = kmlip.Potential(model)(*inputs, stress=True, spread=True)
    assert [each.dtype for each in found] == [
        *[torch.float64] * 2,
        *[torch.float32] * 2,
        torch.int32,
        torch.float64,
        torch.float32,
    ]
    assert_same_prediction(found, model.float()(*inputs, stress=True), 1e-4)


def test_real_water_in_several_chunks(device, data):
    inputs = inputs_of([ase.io.read(data / "water.xyz").repeat((2, 2, 2))], device)
    for model in (hipnn(n_features=64, n_sensitivities=20, cutoff=5.0, tensor_order=0), ani(core=True)):
        assert_matches(model.to(device), inputs)
