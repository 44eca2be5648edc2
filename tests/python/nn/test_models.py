"""What Hipnn, Ani and DeepPot share: the call, saving, new elements, the core and ensembles."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

import kmlip
from kmlip.nn._core import ZblCore
from support.frames import KINDS, crystals, small_model

FRAMES = kmlip.data.demo(6)


@pytest.fixture(params=KINDS)
def model(request, device):
    model = small_model(request.param).double()
    model.reference_energies += torch.tensor([-3.0, -5.0])
    return model.to(device)


def with_core(model, shortest):
    model.core = ZblCore(next(model.parameters()).new_full((2, 2), shortest))
    return model


def results(model, frames=FRAMES, **keywords):
    return model(*frames.batch(device=model.elements.device)[:5], **keywords)


@pytest.mark.parametrize("shortest", [0, 3.3], ids=["outside the core", "inside"])
def test_forces_and_stress_are_the_derivatives_of_the_energy(model, shortest):
    (atoms,) = crystals(1, "AuCu3")
    atoms.calc = kmlip.interop.ase.calculator(with_core(model, shortest))
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-6)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-5), atol=1e-6)


def test_a_frame_has_the_same_results_in_any_batch(model):
    alone, together = [results(model, FRAMES[index]) for index in range(len(FRAMES))], results(model)
    torch.testing.assert_close(together.energy, torch.cat([one.energy for one in alone]))
    torch.testing.assert_close(together.forces, torch.cat([one.forces for one in alone]))


def test_padding_atoms_and_spare_pairs_change_nothing(model, device):
    batch, expected = FRAMES[0].batch(device=device), results(with_core(model, 3.3), FRAMES[0])
    numbers = torch.cat([batch.numbers, -batch.numbers[:1]])
    positions = torch.cat([batch.positions, batch.positions[:1] + 0.3])
    out = model(numbers, positions, pairs=kmlip.neighbor_list(positions, model.cutoff + 1, max_pairs=999))
    torch.testing.assert_close((out.energy, out.forces[:-1]), (expected.energy, expected.forces))
    assert not out.forces[-1].any()


def test_an_unknown_element_is_refused(model, device):
    numbers, positions = FRAMES[0].batch(device=device)[:2]
    with pytest.raises(ValueError, match="only the model's elements"):
        model(numbers + 1, positions)
    out = model(numbers + 1, positions, pairs=kmlip.neighbor_list(positions, model.cutoff))
    assert out.energy.isnan().all()
    with pytest.raises(ValueError, match="only the model's elements"):
        out.check()


def test_a_saved_model_opens_and_tells_its_architecture(model, device, tmp_path):
    with_core(model, 3.3).save(tmp_path / "model.pt")
    loaded = kmlip.load(tmp_path / "model.pt")
    rebuilt = type(model)(**loaded.architecture).double()
    rebuilt.load_state_dict(loaded.state_dict())
    for other in (loaded, rebuilt):
        torch.testing.assert_close(results(other.to(device))[:3], results(model)[:3], rtol=0, atol=0)
    assert loaded.architecture["cutoff"] == 4.5
    other_kind = kmlip.nn.Hipnn if type(model) is kmlip.nn.Ani else kmlip.nn.Ani
    with pytest.raises(ValueError, match=r"kmlip\.load opens any model"):
        other_kind.load(tmp_path / "model.pt")


@pytest.mark.parametrize("added", [[28], [1, 6, 7, 8, 13, 28]], ids=["one", "up to the width"])
def test_new_elements_leave_the_results_for_the_others(model, added, tmp_path, device):
    with_core(model, 3.3).with_elements([79, *added]).save(tmp_path / "wider.pt")
    wider = kmlip.load(tmp_path / "wider.pt").to(device)
    assert wider.elements.tolist() == [29, 79, *added]
    for other in (wider, wider.with_elements([47])):
        torch.testing.assert_close(results(other)[:3], results(model)[:3])


def test_the_core_is_zbl_close_in_and_nothing_from_the_shortest_distance(model):
    def energies(*distances):
        calculator = kmlip.interop.ase.calculator(model)
        return np.array([calculator.get_potential_energy(Atoms("CuAu", [[0, 0, 0], [r, 0, 0]])) for r in distances])

    bare = energies(2.0, 3.0)
    with_core(model, 2.0)
    np.testing.assert_array_equal(energies(2.0, 3.0), bare)
    # The constants are those of The Stopping and Range of Ions in Solids, which has four digits.
    r = np.array([0.3, 0.6, 1.1])
    x = r * (29**0.23 + 79**0.23) / (0.8854 * 0.529)
    screening = np.exp(-np.outer(x, [3.2, 0.9423, 0.4029, 0.2016])) @ [0.1818, 0.5099, 0.2802, 0.02817]
    np.testing.assert_allclose(np.diff(energies(*r)), np.diff(14.4 * 29 * 79 / r * screening), rtol=2e-3)


def test_deep_pot_equals_the_table_of_deepmd():
    model, batch = kmlip.nn.DeepPot([29, 79], 4.0, 1.0, [20, 19], [8]).double(), FRAMES[2].batch()
    model.davg[:, :, 0], model.dstd[:] = torch.rand(2, 1) / 10, 0.5 + torch.rand(2, 1, 4)
    types = (batch.numbers == 79).long()
    statistics = {"davg": model.davg.expand(2, 39, 4), "dstd": model.dstd.expand(2, 39, 4)}
    rows = kmlip.env_mat(
        batch.positions[None], types[None], batch.cell, rcut=4.0, rcut_smth=1.0, sel=[20, 19], **statistics
    ).em[0]
    parts = zip(rows.split([20, 19], 1), model.embeddings, strict=True)
    moments = sum(part.mT @ embed(part[..., :1]) for part, embed in parts) / 39
    features = (moments.mT @ moments[..., :8]).flatten(1)
    expected = torch.cat([model.networks[kind](row) for kind, row in zip(types, features, strict=True)])
    torch.testing.assert_close(results(model, FRAMES[2]).atom_energies, expected)


def test_hipnns_features_are_what_its_heads_read(device):
    model = small_model("hipnn").double().to(device)
    out = results(model, features=True)
    heads = zip(model.heads[1:], out.features.chunk(2, 1), strict=True)
    torch.testing.assert_close(sum(head(features) for head, features in heads)[:, 0], out.atom_energies)


def test_an_ensemble_gives_the_mean_and_the_spread(device, tmp_path):
    members, (atoms,) = [small_model(kind).double() for kind in KINDS], crystals(1, "AuCu3")
    kmlip.nn.Ensemble(members).save(tmp_path / "model.pt")
    calculator = kmlip.interop.ase.calculator(kmlip.load(tmp_path / "model.pt").to(device))
    for name in ("energy", "forces", "stress"):
        each = [kmlip.interop.ase.calculator(member).get_property(name, atoms) for member in members]
        np.testing.assert_allclose(calculator.get_property(name, atoms), np.mean(each, 0), atol=1e-10)
        if name != "stress":
            np.testing.assert_allclose(calculator.get_property(f"{name}_spread", atoms), np.std(each, 0), atol=1e-10)
    with pytest.raises(ValueError, match="same elements"):
        kmlip.nn.Ensemble([members[0], small_model("ani", [1])])
