"""A trained model meets its isolated atoms, and repels atoms that come closer than any in its data."""

import copy

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.cluster import Icosahedron

import check_bonds
import kmlip
from kmlip import _command
from kmlip.data import DataError, from_atoms
from kmlip.train import fit
from support.command_line import SMALL
from support.frames import KINDS, chain, crystals, small_model, with_emt


def energies_of(model, frames):
    calculator = kmlip.interop.ase.calculator(model)
    return np.array([calculator.get_potential_energy(atoms) for atoms in frames])


@pytest.mark.parametrize("kind", KINDS)
def test_isolated_atoms_are_met_exactly_and_the_rest_is_still_learned(device, kind):
    boxed = with_emt(Atoms("Cu", cell=[20, 20, 20], pbc=True), labels=["energy"])
    solids = crystals(12, "AuCu3")
    model = small_model(kind).to(device)
    fit(model, from_atoms([boxed, *solids]), steps=250, energy_weight=1, reference_energies={"Au": 3.8}, output="run")
    numbers, batch = torch.tensor([29, 79], device=device), torch.arange(2, device=device)
    positions = torch.zeros(2, 3, dtype=torch.float64, device=device)
    assert model(numbers, positions, batch=batch).energy.tolist() == pytest.approx([3.51, 3.8], abs=1e-9)
    # The reference energies make up for torch's rounding, which differs by CPU. So the evaluator, which rounds in its
    # own way, is compared with the same weights in float64.
    unrounded = copy.deepcopy(model).double()(numbers, positions, batch=batch).energy.tolist()
    rounding = 1e-6 if device.type == "cpu" else 16 * np.spacing(np.float32(3.8))
    for kept in (model, kmlip.load("run/model.pt")):
        assert energies_of(kept, [Atoms("Cu"), Atoms("Au")]) == pytest.approx(unrounded, abs=rounding)
    assert kmlip.train.evaluate(model, from_atoms(solids)).energy_rmse < 0.3  # They lie 3.3 eV below the atoms.


@pytest.mark.parametrize("seed", range(4))
def test_an_isolated_atom_is_never_held_out(seed):
    ase.io.write("frames.xyz", [chain("H", -13.6), *[chain("H2", -31.7)] * 3])
    # The reference energy cancels the network's own term as the training device rounds it, and the check is on a CPU.
    options = ["--steps=1", "--hold-out=0.5", f"--seed={seed}", "--device=cpu", "--output=run"]
    _command.main(["train", "frames.xyz", *SMALL["ani"], *options])
    model = kmlip.load("run/model.pt")
    assert model(torch.tensor([1]), torch.zeros(1, 3)).energy.item() == pytest.approx(-13.6, abs=1e-9)
    # The calculator's evaluator adds float32 terms in another order than the model that set the reference energy.
    assert energies_of(model, [Atoms("H")]) == pytest.approx([-13.6], abs=1e-6)


def test_a_crystal_of_one_atom_is_no_isolated_atom():
    model, primitive = small_model("ani", [29]), with_emt(bulk("Cu"))
    fit(model, from_atoms([primitive, with_emt(Atoms("Cu")), *crystals(2)]), steps=1)
    assert energies_of(model, [Atoms("Cu")]) == pytest.approx([3.51])


def test_isolated_atoms_that_disagree_are_refused():
    with pytest.raises(DataError, match=r"isolated H atoms have energies from -13\.6000 to -12\.0000"):
        fit(small_model("ani", [1]), from_atoms([chain("H", -13.6), chain("H", -12), chain("H2", -31)]), steps=1)


@pytest.mark.parametrize("kind", KINDS)
def test_the_energy_never_falls_as_two_atoms_are_pushed_together(device, kind):
    frames, model = kmlip.data.demo(60), small_model(kind).to(device)
    fit(model, frames, steps=400, batch_size=4)
    shortest, shares = frames.shortest_distances([29, 79]), np.linspace(1, 0.02, 99)
    for first, second in ((0, 0), (0, 1), (1, 1)):
        numbers = np.array([29, 79])[[first, second]]
        dimers = [Atoms(numbers, [[0, 0, 0], [r, 0, 0]]) for r in shares * shortest[first, second]]
        assert np.diff(energies_of(model.double(), dimers)).min() > 0

    clusters = [Icosahedron("Cu", 2, latticeconstant=3.59) for _ in shares]
    for atoms, r in zip(clusters, shares * shortest[0, 0], strict=True):
        atoms.set_distance(0, 1, r, fix=0)
    assert np.diff(energies_of(model, clusters)).min() > 0


def test_the_core_leaves_the_training_frames_alone():
    frames, model = kmlip.data.demo(30), small_model("hipnn")
    fit(model, frames, steps=2)
    with_core, model.core = kmlip.train.evaluate(model, frames), None
    assert with_core == kmlip.train.evaluate(model, frames)


def test_the_check_of_bonds_tells_a_model_that_holds_them(capsys):
    frames = [with_emt(Atoms("Cu2", [[0, 0, 0], [1.9 + 0.05 * k, 0, 0]])) for k in range(30)]
    ase.io.write("dimer.xyz", frames[6])
    model, arguments = small_model("hipnn", [29]), ["model.pt", "dimer.xyz", "--runs=3", "--timestep=5"]
    model.save("model.pt")
    with pytest.raises(SystemExit, match="Bonds broke"):
        check_bonds.main([*arguments, "--picoseconds=3", "--temperature=1000"])
    fit(model, from_atoms(frames), steps=150, quiet=True)
    model.save("model.pt")
    check_bonds.main([*arguments, "--picoseconds=3", "--temperature=1000"])
    name, longest, n_broken = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, n_broken) == ("Cu0-Cu1", "0")
    assert 2.3 < float(longest) < 2.9
