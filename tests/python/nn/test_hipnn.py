import copy

import numpy as np
import pytest
import torch
from torch.autograd import functional

import kmlip
from support.asserts import assert_all_close, assert_close
from support.inputs import random_crystals


def make_model(device="cpu", dtype=torch.float64, order=2):
    model = kmlip.nn.Hipnn([1, 8], cutoff=3.5, n_features=6, n_sensitivities=5, n_atom_layers=1, tensor_order=order)
    model.reference_energies.copy_(torch.tensor([-13.6, -2037.123456789], dtype=torch.float64))
    return model.to(device, dtype)


def make_batch(device="cpu", dtype=torch.float64):
    positions, cell, batch = random_crystals([3, 5, 4], dtype, device)
    return {
        "numbers": 1 + 7 * (torch.arange(12, device=device) % 2),
        "positions": positions,
        "cell": cell,
        "batch": batch,
    }


@pytest.mark.parametrize("order", [0, 1, 2])
def test_forces_and_stress_are_finite_differences_of_the_energy(device, order):
    model, inputs = make_model(device, order=order), make_batch(device)
    prediction = model(**inputs, stress=True)
    positions, cell = inputs["positions"], inputs["cell"]
    direction, strain = torch.randn_like(positions), torch.randn_like(cell[0])

    def slope(moved):
        energies = [model(**inputs | moved(step), forces=False).energy for step in (1e-5, -1e-5)]
        return (energies[0] - energies[1]) / 2e-5

    along = slope(lambda step: {"positions": positions + step * direction})
    assert_close(-(prediction.forces * direction).sum(), along.sum(), 1e-5)
    strained = slope(
        lambda step: {"positions": positions + step * positions @ strain, "cell": cell + step * cell @ strain}
    )
    assert_close((prediction.stress * strain).sum((1, 2)) * cell.det().abs(), strained, 1e-5)


def test_a_batch_equals_its_systems(device):
    model, inputs = make_model(device), make_batch(device)
    together = model(**inputs)
    for system in range(3):
        mine = inputs["batch"] == system
        alone = model(inputs["numbers"][mine], inputs["positions"][mine], inputs["cell"][system])
        assert_close(together.energy[system], alone.energy[0])
        assert_close(together.forces[mine], alone.forces, 1e-11)


def test_an_atom_with_a_negative_number_is_padding(device):
    model, inputs = make_model(device), make_batch(device)
    kept = torch.arange(12, device=device) != 4
    expected = model(**{name: tensor if name == "cell" else tensor[kept] for name, tensor in inputs.items()})
    inputs["numbers"][4], inputs["positions"][4] = -1, torch.nan
    padded = model(**inputs)
    assert_close(padded.energy, expected.energy)
    assert_close(padded.forces, torch.zeros_like(padded.forces).index_put((kept,), expected.forces), 1e-11)


@pytest.mark.parametrize("max_pairs", [None, 400])
@pytest.mark.parametrize("place", ["near", "on an atom", "nan"])
def test_padding_atoms_in_a_given_list_change_nothing(device, place, max_pairs):
    model, inputs = make_model(device), make_batch(device)
    inputs["numbers"][4:6] = -1
    if place == "on an atom":
        inputs["positions"][4:6] = inputs["positions"][3]
    pairs = kmlip.neighbor_list(inputs["positions"], 3.5, inputs["cell"], batch=inputs["batch"], max_pairs=max_pairs)
    assert (pairs.second == 4).any()
    if place == "nan":
        inputs["positions"][4:6] = torch.nan

    def results_of(**options):
        energy, _, forces, stress, _ = model(**inputs, stress=True, **options)
        loss = energy.sum() + forces.square().sum() + stress.square().sum()
        return energy, forces, stress, *torch.autograd.grad(loss, list(model.parameters()))

    assert_all_close(results_of(pairs=pairs), results_of(), 1e-10)


def test_a_given_list_with_a_bad_index_is_a_fault(device):
    indices = torch.tensor([[0, 9], [-7, 0]], device=device)
    positions, pairs = torch.rand(2, 3).to(device, torch.float64), kmlip.Pairs(*indices, 2, check=False)
    prediction = make_model(device)(torch.tensor([1, -1], device=device), positions, pairs=pairs)
    assert prediction.energy.isnan().all()
    with pytest.raises(IndexError):
        prediction.check()


def test_a_cell_with_no_volume_has_a_stress_of_nan_that_a_loss_can_leave_out(device):
    model, inputs = make_model(device), make_batch(device)

    def results_of(stress):
        loss = stress[::2].square().sum()
        return [stress[::2], *torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)]

    expected = results_of(model(**inputs, stress=True).stress)
    inputs["cell"][1, 2] = 0
    prediction = model(**inputs, pbc=[[True] * 3, [True, True, False], [True] * 3], stress=True)
    assert prediction.stress[1].isnan().all()
    assert prediction.forces.isfinite().all()
    assert_all_close(results_of(prediction.stress), expected, 1e-10)


def test_a_nan_stays_in_its_system(device, dtype):
    model, inputs = make_model(device, dtype), make_batch(device, dtype)
    pairs = kmlip.neighbor_list(inputs["positions"], 3.5, inputs["cell"], batch=inputs["batch"])
    clean = model(**inputs, pairs=pairs, stress=True)
    inputs["positions"][4] = torch.nan
    spoiled = model(**inputs, pairs=pairs, stress=True)
    others = inputs["batch"] != 1
    assert spoiled.energy[1].isnan()
    assert torch.equal(spoiled.energy[::2], clean.energy[::2])
    assert torch.equal(spoiled.stress[::2], clean.stress[::2])
    assert torch.equal(spoiled.forces[others], clean.forces[others])


def test_reference_energies_keep_their_digits_in_a_float32_model(device):
    model = make_model(device, torch.float32)
    inputs = torch.tensor([8], device=device), torch.zeros(1, 3, device=device)
    energy = model(*inputs).energy.item()
    model.reference_energies.zero_()
    assert energy - model(*inputs).energy.item() == pytest.approx(-2037.123456789, abs=1e-10)


def test_an_unknown_element(device):
    model, inputs = make_model(device), make_batch(device)
    inputs["numbers"][0] = 6
    with pytest.raises(ValueError, match=r"the model's elements, \[1, 8\]; got \[6\]"):
        model(**inputs)
    pairs = kmlip.neighbor_list(inputs["positions"], 3.5, inputs["cell"], batch=inputs["batch"])
    prediction = model(**inputs, pairs=pairs)
    assert prediction.energy.isnan().tolist() == [True, False, False]
    with pytest.raises(ValueError, match="the model's elements"):
        prediction.check()


def test_a_list_that_would_miss_neighbours_is_refused():
    model, numbers, positions = make_model(), torch.tensor([1, 8]), torch.rand(2, 3, dtype=torch.float64)
    with pytest.raises(ValueError, match="must reach the layer's cutoff"):
        model(numbers, positions, pairs=kmlip.neighbor_list(positions, 3.0))
    with pytest.raises(ValueError, match="must be a full list"):
        model(numbers, positions, pairs=kmlip.Pairs(torch.tensor([0]), torch.tensor([1]), 2, half=True))


def test_save_and_load(device, dtype, tmp_path):
    model, inputs = make_model(device, dtype), make_batch(device, dtype)
    model.save(tmp_path / "model.pt")
    loaded = kmlip.nn.Hipnn.load(tmp_path / "model.pt").to(device)
    assert torch.equal(loaded(**inputs).energy, model(**inputs).energy)
    assert all(parameter.requires_grad for parameter in loaded.parameters())


def test_a_model_made_from_numpy_numbers_loads(tmp_path):
    counts = {"n_features": 4, "n_sensitivities": 3, "tensor_order": 2, "n_interactions": 2, "n_atom_layers": 1}
    lengths = {"cutoff": 3.5, "soft_min": 0.75, "soft_max": 3}
    options = {name: np.int64(count) for name, count in counts.items()}
    model = kmlip.nn.Hipnn(np.array([1, 8]), **options, **{name: np.float32(each) for name, each in lengths.items()})
    model.load_state_dict(model.state_dict() | {"blocks.0.0.base_layer._extra_state": {"cusp_reg": np.float64(0.5)}})
    model.save(tmp_path / "model.pt")
    loaded, inputs = kmlip.nn.Hipnn.load(tmp_path / "model.pt"), make_batch(dtype=torch.float32)
    assert (loaded.elements.tolist(), loaded.cutoff) == ([1, 8], 3.5)
    assert torch.equal(loaded(**inputs).energy, model(**inputs).energy)
    assert kmlip.nn.AEV.ani1x(np.int64(4)).n_features == 384


def test_format_1_stays_readable(tmp_path):
    layer = "blocks.0.0.base_layer."
    shapes = {layer + "int_weights": (1, 1, 1), layer + "selfint.weight": (1, 1), layer + "selfint.bias": (1,)}
    shapes |= {layer + "sensitivity.mu": (1, 1), layer + "sensitivity.sigma": (1, 1)}
    shapes |= {"blocks.0.0.res_layer.weight": (1, 1), "blocks.0.0.res_layer.bias": (1,)}
    shapes |= {"heads.0.weight": (1, 1), "heads.1.weight": (1, 1), "heads.1.bias": (1,)}
    state = {name: torch.ones(shape) for name, shape in shapes.items()}
    state |= {"elements": torch.tensor([1]), "reference_energies": torch.tensor([-10.0], dtype=torch.float64)}
    arguments = {"elements": [1], "cutoff": 2.0, "soft_min": 0.75, "soft_max": None}
    arguments |= {"n_features": 1, "n_sensitivities": 1, "n_interactions": 1, "n_atom_layers": 0}
    torch.save({"format": "kmlip.nn.Hipnn", "version": 1, "arguments": arguments, "state": state}, tmp_path / "old.pt")
    prediction = kmlip.nn.Hipnn.load(tmp_path / "old.pt")(torch.tensor([1, 1]), torch.tensor([[0.0, 0, 0], [1, 0, 0]]))
    # At its peak, the one sensitivity is the envelope cos²(π/4).
    assert_close(prediction.atom_energies, (torch.tensor(2.5).exp().log1p() + 4 - 10).expand(2), 1e-6)


def test_a_file_that_is_no_model_is_named(tmp_path):
    path = tmp_path / "model.pt"
    make_model().save(path)
    whole = path.read_bytes()
    for content in (b"", b"text", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.pt is not a saved"):
            kmlip.nn.Hipnn.load(path)
    torch.save({"format": "kmlip.nn.Hipnn", "version": 3}, path)
    with pytest.raises(ValueError, match="has format 3"):
        kmlip.nn.Hipnn.load(path)


def test_the_smoothing_is_an_argument_and_is_saved(tmp_path):
    sizes = {"cutoff": 3.5, "n_features": 4, "n_sensitivities": 3, "tensor_order": 1}
    kmlip.nn.Hipnn([1], smoothing=0.25, **sizes).save(tmp_path / "model.pt")
    assert [block[0].base_layer.smoothing for block in kmlip.nn.Hipnn.load(tmp_path / "model.pt").blocks] == [0.25] * 2
    for bad in (0, -1, np.nan, np.inf):
        with pytest.raises(ValueError, match="smoothing must be positive and finite"):
            kmlip.nn.Hipnn([1], smoothing=bad, **sizes)


def test_a_float32_model_takes_float64_positions(device):
    model, inputs = make_model(device, torch.float32), make_batch(device)
    expected = copy.deepcopy(model).double()(**inputs, stress=True)
    actual = model(**inputs | {"positions": inputs["positions"] + 1e6}, stress=True)
    assert actual.forces.dtype == torch.float64
    assert_all_close(actual[:4], expected[:4], 1e-5)


def by_batched_gradients(gradient, positions, rows, **options):
    return torch.autograd.grad(gradient, positions, rows, is_grads_batched=True, **options)[0]


def by_vmap(gradient, positions, rows):
    return torch.func.vmap(lambda row: torch.autograd.grad(gradient, positions, row, retain_graph=True)[0])(rows)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_every_route_to_the_hessian(device, order):
    model, inputs = make_model(device, order=order), make_batch(device)
    positions = inputs.pop("positions").requires_grad_()

    def energy(x):
        return model(positions=x, **inputs, forces=False).energy.sum()

    def gradient(x):
        return -model(positions=x, **inputs).forces

    rows = torch.randn(3, *positions.shape).to(positions)
    expected = torch.stack([(gradient(positions + row) - gradient(positions - row)) / 2e-6 for row in 1e-6 * rows])
    routes = [
        torch.tensordot(rows, functional.hessian(energy, positions, vectorize=True), 2),
        torch.tensordot(rows, functional.jacobian(gradient, positions, vectorize=True), 2),
        by_batched_gradients(gradient(positions), positions, rows),
        by_vmap(gradient(positions), positions, rows),
        *(
            torch.stack([route(energy, positions, row)[1] for row in rows])
            for route in (functional.hvp, functional.vhp)
        ),
    ]
    for products in routes:
        assert_close(products, expected, 1e-6)


def test_batched_gradients_keep_their_own_graph(device):
    model, inputs = make_model(device), make_batch(device)
    positions = inputs["positions"].requires_grad_()

    def for_the_weights(forces):
        return torch.autograd.grad(forces.square().sum(), [*model.parameters()], materialize_grads=True)

    energy, rows = model(**inputs, forces=False).energy, torch.eye(3).to(positions)
    by_system = by_batched_gradients(energy, positions, rows, create_graph=True)
    assert_all_close(for_the_weights(by_system), for_the_weights(model(**inputs).forces), 1e-11)


def test_a_third_derivative_names_the_routes_that_work():
    model, inputs = make_model(), make_batch()
    positions = inputs.pop("positions")
    with pytest.raises(RuntimeError, match=r"a third was asked for.* give the energy, not the forces"):
        functional.hessian(lambda x: model(positions=x, **inputs).forces.square().sum(), positions)


@pytest.mark.parametrize("order", [0, 2])
def test_a_wide_model_on_many_atoms_has_the_gradients_of_float64(device, order):
    model = kmlip.nn.Hipnn([1, 8], cutoff=4.5, n_features=128, n_sensitivities=20, tensor_order=order, n_atom_layers=1)
    sites = torch.cartesian_prod(*[torch.arange(21.0 if device.type == "cuda" else 9.0)] * 3)
    positions, numbers = 1.8 * sites + 0.5 * torch.rand_like(sites), 1 + 7 * torch.randint(2, (len(sites),))

    def gradients(dtype):
        forces = model.to(device, dtype)(numbers.to(device), positions.to(device, dtype)).forces
        return forces, *torch.autograd.grad(forces.square().sum(), list(model.parameters()), materialize_grads=True)

    for ours, exact in zip(gradients(torch.float32), gradients(torch.float64), strict=True):
        assert_close(ours, exact, 1e-4)
