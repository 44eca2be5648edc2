"""`kmlip test` and `kmlip predict`, against the ASE calculator."""

import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import molecule

import kmlip
from kmlip import _command
from support.command_line import failure_of
from support.frames import KINDS, chain, crystals, small_model


@pytest.fixture
def frames():
    frames = [*crystals(3, "AuCu3"), chain("CuAu", 2.0), *crystals(1, labels=["energy"])]
    for atoms, name in zip(frames, ["bulk", "hot bulk", "bulk", "007"], strict=False):
        atoms.info["config_type"] = name
    ase.io.write("a.traj", frames[:2])
    ase.io.write("b.xyz", frames[2:])
    small_model("hipnn").double().save("model.pt")
    return frames


def errors_by_ase(frames):
    calculator, errors = kmlip.interop.ase.calculator(kmlip.load("model.pt")), {"n_frames": len(frames)}
    for short, name in (("energy", "energy"), ("force", "forces"), ("stress", "stress")):
        found = [
            np.ravel(calculator.get_property(name, atoms) - atoms.calc.results[name])
            / (len(atoms) if name == "energy" else 1)
            for atoms in frames
            if name in atoms.calc.results
        ]
        errors[f"{short}_rmse"] = np.sqrt(np.mean(np.concatenate(found) ** 2)) if found else None
        errors[f"{short}_mae"] = np.mean(np.abs(np.concatenate(found))) if found else None
    return {name: error and pytest.approx(error, rel=1e-6, abs=1e-8) for name, error in errors.items()}


def test_errors_by_file_and_by_config_type(frames, device, capsys):
    _command.main(["test", "model.pt", "a.traj", "b.xyz", f"--device={device.type}"])
    stored = json.loads(Path("runs/test-1/errors.json").read_text())
    assert (stored["format"], stored["version"], stored["all"]) == ("kmlip-errors", 1, errors_by_ase(frames))
    assert stored["files"] == {"a.traj": errors_by_ase(frames[:2]), "b.xyz": errors_by_ase(frames[2:])}
    groups = {"bulk": frames[:3:2], "hot bulk": frames[1:2], "007": frames[3:4], "": frames[4:]}
    assert stored["config_types"] == {name: errors_by_ase(group) for name, group in groups.items()}
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("all")).split()
    assert float(row[4]) == pytest.approx(1000 * stored["all"]["force_rmse"], abs=0.05)
    assert Path("runs/test-1/parity.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", [*KINDS, "ensemble"])
def test_predictions_read_back_with_the_labels_set_aside(frames, device, kind):
    model = kmlip.nn.Ensemble(map(small_model, KINDS)) if kind == "ensemble" else small_model(kind)
    model.double().save("model.pt")
    frames[0].info["note"] = 'a "quoted"\nline = Å'
    ase.io.write("all.traj", [*frames, frames[0].copy()])
    _command.main(["predict", "model.pt", "all.traj", "--output=out.xyz", f"--device={device.type}"])
    written, calculator = ase.io.read("out.xyz", ":"), kmlip.interop.ase.calculator(model)
    for atoms, given in zip(written, [*frames, frames[0]], strict=True):
        for name in ("energy", "forces", "stress")[: 2 + given.pbc.all()]:
            np.testing.assert_allclose(atoms.calc.results[name], calculator.get_property(name, given), atol=1e-7)
    assert written[0].info["note"] == 'a "quoted" line = Å'
    assert written[0].info["input_energy"] == pytest.approx(frames[0].get_potential_energy())
    np.testing.assert_allclose(written[0].arrays["input_forces"], frames[0].get_forces(), atol=1e-7)
    assert ("forces_spread" in written[0].arrays) == (kind == "ensemble")
    assert kmlip.train.evaluate(model, kmlip.data.read("out.xyz")).force_rmse < 1e-5


@pytest.mark.usefixtures("frames")
def test_a_failed_prediction_loses_nothing(capsys):
    ase.io.write("mixed.xyz", [chain("Cu2", 0), molecule("H2O")])
    before = Path("b.xyz").read_bytes()
    arguments = ["predict", "model.pt", "mixed.xyz", "--output=b.xyz"]
    assert "b.xyz exists; add --overwrite" in failure_of(capsys, _command, arguments)
    assert "mixed.xyz, frame 1: atoms must hold only" in failure_of(capsys, _command, [*arguments, "--overwrite"])
    assert Path("b.xyz").read_bytes() == before
    assert "is plain text" in failure_of(capsys, _command, [*arguments[:3], "--output=c.xyz.gz"])


@pytest.mark.usefixtures("frames")
def test_an_unknown_element_is_named(capsys):
    ase.io.write("water.xyz", chain("H2O", 0))
    assert "the model does not know: H, O" in failure_of(capsys, _command, ["test", "model.pt", "water.xyz"])
