"""`kmlip.train.fit`: its loss, what it keeps, and modules of the user's own."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ase.calculators.singlepoint import SinglePointCalculator
from torch import nn

import kmlip
from kmlip.data import DataError, from_atoms
from kmlip.train import Settings, evaluate, fit
from kmlip.train._run import Run
from kmlip.train._steps import shuffled_batches
from support.frames import KINDS, chain, crystals, small_model


def losses_of(model, frames, capture=False, **settings):
    run = Run(copy.deepcopy(model), (frames, frames[:0]), Settings(**settings), capture)
    return [float(loss) for loss, _ in run.steps()]


def test_reference_energies_are_fitted():
    def fitted(*energies):
        model = small_model("ani", [1, 8])
        fit(model, from_atoms([chain(*entry) for entry in energies]), steps=1)
        return model.reference_energies.tolist()

    hydrogen, oxygen = -13.568422178253735, -2037.796869412825
    mixed = fitted(("H2", 2 * hydrogen), ("H2O", 2 * hydrogen + oxygen), ("O3", 3 * oxygen))
    assert mixed == pytest.approx([hydrogen, oxygen], abs=1e-10)
    assert fitted(("H2O", -2065.0001), ("H2O", -2065.0003)) == pytest.approx([-826.00008, -413.00004], abs=1e-10)


def test_batches_cover_every_frame_evenly():
    batches = shuffled_batches(7, 3, seed=0)
    assert sorted(index for _ in range(7) for index in next(batches)) == sorted([*range(7)] * 3)


def test_the_loss_counts_only_the_labels_that_exist(device):
    frames = from_atoms([*crystals(2), *crystals(1, labels=["energy"]), chain("Cu3", 9)])
    model = small_model("hipnn", [29]).double().to(device)
    run = Run(model, (frames, frames[:0]), Settings(1, 4, energy_weight=3, stress_weight=7, core=False), False)
    errors = evaluate(model, frames)
    assert float(next(run.steps())[0]) == pytest.approx(
        3 * errors.energy_rmse + errors.force_rmse + 7 * errors.stress_rmse
    )


def test_stress_alone_teaches_the_equation_of_state():
    """The energies have no weight here, and there are no forces, so a wrong sign would turn the curve over."""
    frames, model = from_atoms(crystals(20, labels=["energy", "stress"])), small_model("hipnn", [29])
    fit(model, frames, steps=150, energy_weight=0)
    batch = frames.batch()
    assert np.corrcoef(model(*batch[:5]).energy.detach(), batch.energy)[0, 1] > 0.8
    assert evaluate(model, frames).stress_rmse < 0.3 * batch.stress.square().mean().sqrt()


@pytest.mark.parametrize("kind", ["hipnn", "ani"])
def test_captured_steps_follow_the_eager_ones_over_mixed_frames(device, kind):
    model, frames = small_model(kind).double().to(device), kmlip.data.demo(30)
    settings = {"steps": 12, "batch_size": 2, "reference_energies": {"Cu": 3.51}}
    assert losses_of(model, frames, True, **settings) == pytest.approx(losses_of(model, frames, **settings), rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_float32_training_does_not_depend_on_where_the_atoms_are(device, kind):
    model, atoms = small_model(kind, [29]).to(device), crystals(3)
    near = losses_of(model, from_atoms(atoms), steps=3)
    for one in atoms:
        one.positions += 1e6
        one.calc = SinglePointCalculator(one, **one.calc.results)
    assert losses_of(model, from_atoms(atoms), steps=3) == pytest.approx(near, rel=1e-4)


def test_the_best_weights_on_the_validation_frames_are_kept(device):
    """The validation forces are a third of the training forces, so the best model comes early."""
    frames, weaker = crystals(8), crystals(8)
    for atoms in weaker:
        atoms.calc.results["forces"] /= 3
    model, valid = small_model("hipnn", [29]).to(device), from_atoms(weaker)
    reports = fit(model, from_atoms(frames), valid, steps=100, energy_weight=0, stress_weight=0, output="run")
    best = min(report.valid[1] for report in reports)
    assert best < 0.5 * reports[-1].valid[1]
    for kept in (model, kmlip.load("run/model.pt")):
        assert evaluate(kept, valid).force_rmse == pytest.approx(best, rel=1e-4)


class Springs(nn.Module):
    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.tensor(1.0))

    def forward(self, numbers, positions, cell, pbc, batch):
        energy = torch.zeros(int(batch[-1]) + 1).index_add(0, batch, self.stiffness * positions.square().sum(1) / 2)
        return SimpleNamespace(energy=energy, forces=-self.stiffness * positions)


def test_a_module_of_ones_own_trains_and_resumes():
    frames = [chain("H" * size, 0) for size in range(2, 9)]
    for atoms in frames:
        atoms.calc.results = {"energy": 1.25 * (atoms.positions**2).sum(), "forces": -2.5 * atoms.positions}
    data, model = from_atoms(frames), Springs()
    fit(model, data, steps=10, learning_rate=0.05, output="run")
    with pytest.raises(DataError, match="holds a finished run"):
        fit(Springs(), data, output="run")
    fit(model := Springs(), data, steps=200, output="run", resume=True)
    assert model.stiffness.item() == torch.load("run/model.pt")["stiffness"] == pytest.approx(2.5, abs=1e-3)


def test_a_module_that_gives_no_stress_is_told_how_to_leave_it_out():
    frames = from_atoms(crystals(3))
    with pytest.raises(DataError, match="stress_weight=0"):
        fit(Springs(), frames, steps=1)
    fit(Springs(), frames, steps=1, stress_weight=0)
    assert evaluate(Springs(), frames).stress_rmse is None


def test_a_head_on_the_features_learns_dipoles():
    """This is the example of docs/training-in-python.md."""
    frames, model = kmlip.data.demo(24)[::3], small_model("hipnn")
    batch = frames.batch()
    right = torch.where(batch.numbers == 29, 0.2, -0.2)

    def dipoles_of(charges):
        systems = kmlip.Segments(batch.batch, len(batch.sizes))
        charges = charges - kmlip.gather_rows(kmlip.segment_sum(charges, systems) / batch.sizes[:, None], systems)
        return kmlip.segment_sum(charges * batch.positions.float(), systems)

    head, dipoles, losses = nn.Linear(16, 1), dipoles_of(right[:, None]), []
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], 0.01)
    for _ in range(100):
        loss = (dipoles_of(head(model(*batch[:5], forces=False, features=True).features)) - dipoles).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.05 * dipoles.square().mean()
