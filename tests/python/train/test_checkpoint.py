"""A training run that is killed goes on from its last checkpoint."""

import signal

import ase.io
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import kmlip
from kmlip import _command
from support.command_line import SMALL, failure_of
from support.frames import KINDS
from support.processes import limited_file_size, run_python


def write_frames(path, stretch=1.0):
    frames = []
    for k in range(9):
        atoms = Atoms("HOH", [[stretch + k / 20, 0, 0], [0, 0, 0], [0, 1 - k / 30, 0]])
        atoms.calc = SinglePointCalculator(atoms, energy=k / 10, forces=(k / 9 - 0.5) * atoms.positions)
        frames.append(atoms)
    ase.io.write(path, frames)


@pytest.fixture(autouse=True)
def _beside_some_frames(_in_a_folder_of_its_own):
    write_frames("frames.xyz")


def arguments_for(kind, *more):
    return ["train", "frames.xyz", *SMALL[kind], "--steps=8", "--batch-size=3", *more]


def stop_at_a_save(monkeypatch, arguments, n_saves):
    save, calls = torch.save, []

    def interrupted(*given):
        calls.append(save(*given))
        if len(calls) == n_saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(torch, "save", interrupted)
        _command.main(arguments)


def assert_same_run(one, other, exactly):
    one, other = (torch.load(f"{folder}/checkpoint.pt", map_location="cpu") for folder in (one, other))
    assert len(one["reports"]) == 8
    for part in ("reports", "weights", "moments", "kept"):
        torch.testing.assert_close(one[part], other[part], **({"rtol": 0, "atol": 0} if exactly else {}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_run_equals_an_unbroken_one(device, kind, monkeypatch, capsys):
    arguments = arguments_for(kind, f"--device={device.type}", "--float64", "--resume")
    _command.main([*arguments, "--output=whole"])
    assert "whole holds no checkpoint: starting anew" in capsys.readouterr().out
    stop_at_a_save(monkeypatch, [*arguments, "--output=broken"], n_saves=7)
    for n_done in (3, 8):
        _command.main(["train", "--resume", "--output=broken", f"--device={device.type}"])
        assert f"Resuming after step {n_done}" in capsys.readouterr().out
        # A captured step pads to the largest batch so far, which may change how torch rounds.
        assert_same_run("whole", "broken", exactly=device.type == "cpu")


@pytest.mark.parametrize(("n_saves", "n_done"), [(5, 2), (6, 3), (16, 7)], ids=["checkpoint", "model", "last"])
def test_a_kill_during_a_save_leaves_the_last_one_whole(n_saves, n_done, capsys):
    arguments = arguments_for("hipnn", "--device=cpu")
    result = run_python(f"""
import os, signal
from kmlip import _command
calls = []

def killed_half_way(descriptor):
    calls.append(descriptor)
    if len(calls) == {n_saves}:
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = killed_half_way
_command.main({[*arguments, "--output=killed"]!r})
""")
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert torch.load("killed/model.pt")["format"] == "kmlip.nn.Hipnn"
    _command.main([*arguments, "--output=killed", "--resume"])
    assert f"Resuming after step {n_done}" in capsys.readouterr().out
    _command.main([*arguments, "--output=whole"])
    assert_same_run("whole", "killed", exactly=True)


def test_another_run_is_refused_and_nothing_is_lost(monkeypatch, capsys, tmp_path):
    arguments = arguments_for("hipnn", "--output=run")
    stop_at_a_save(monkeypatch, arguments, n_saves=3)
    before = (tmp_path / "run/checkpoint.pt").read_bytes()
    assert "run holds an unfinished run; add --resume" in failure_of(capsys, _command, arguments)
    assert "began with --steps 8; got 7" in failure_of(capsys, _command, [*arguments, "--resume", "--steps=7"])
    assert "another kind of model" in failure_of(capsys, _command, arguments_for("ani", "--output=run", "--resume"))
    assert "--resume needs --output" in failure_of(capsys, _command, ["train", "--resume"])
    write_frames("frames.xyz", stretch=1.1)
    assert "other training or validation frames" in failure_of(capsys, _command, [*arguments, "--resume"])
    assert (tmp_path / "run/checkpoint.pt").read_bytes() == before
    (tmp_path / "run/checkpoint.pt").write_bytes(before[:1000])
    assert "or it is damaged" in failure_of(capsys, _command, [*arguments, "--resume"])


def test_a_damaged_checkpoint_is_refused(monkeypatch, capsys, tmp_path):
    arguments, path = arguments_for("hipnn", "--output=run", "--resume"), tmp_path / "run/checkpoint.pt"
    stop_at_a_save(monkeypatch, arguments, n_saves=3)
    weights = torch.load(path, map_location="cpu")["weights"]["heads.1.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
    assert "run/checkpoint.pt is damaged" in failure_of(capsys, _command, arguments)


@pytest.mark.parametrize("kept", ["both", "model.pt", "checkpoint.pt"])
def test_a_finished_run_is_replaced_only_with_overwrite(capsys, tmp_path, kept):
    arguments = arguments_for("hipnn", "--output=run")
    _command.main(arguments)
    for name in {"model.pt", "checkpoint.pt"} - {kept} if kept != "both" else ():
        (tmp_path / "run" / name).unlink()
    before = {path: path.read_bytes() for path in tmp_path.glob("run/*")}
    assert "holds a finished run; add --overwrite" in failure_of(capsys, _command, [*arguments, "--features=3"])
    failure_of(capsys, _command, [*arguments, "--features=3", "--resume"])
    assert {path: path.read_bytes() for path in tmp_path.glob("run/*")} == before
    _command.main([*arguments, "--features=3", "--overwrite"])
    assert torch.load("run/model.pt")["arguments"]["n_features"] == 3


def test_resuming_a_finished_run_says_what_it_saves(capsys, tmp_path):
    arguments, path = arguments_for("hipnn", "--output=run", "--resume"), tmp_path / "run/model.pt"
    _command.main(arguments)
    model = path.read_bytes()
    path.write_bytes(b"the user's own")
    capsys.readouterr()
    _command.main(arguments)
    assert "Saved" not in capsys.readouterr().out and path.read_bytes() == b"the user's own"
    path.unlink()
    _command.main(arguments)
    assert "Saved run/model.pt" in capsys.readouterr().out and path.read_bytes() == model


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_is_named_and_leaves_no_partial_file(capsys, tmp_path, kind):
    with limited_file_size(5000):
        message = failure_of(capsys, _command, arguments_for(kind, "--output=run"))
    assert "File too large: 'run/checkpoint.pt'" in message
    assert not list((tmp_path / "run").iterdir())


def test_a_finished_run_takes_more_steps(capsys):
    _command.main(arguments_for("hipnn", "--output=run", "--energy-unit=rydberg", "--valid=frames.xyz"))
    before = kmlip.load("run/model.pt")
    _command.main(["train", "--resume", "--output=run", "--steps=40"])
    assert "Resuming after step 8" in capsys.readouterr().out
    reports = torch.load("run/checkpoint.pt")["reports"]
    assert [step for step, *_ in reports] == [*range(1, 9), *range(10, 41, 2)]
    frames = kmlip.data.read("frames.xyz", energy_unit="rydberg")
    errors = [kmlip.train.evaluate(model, frames).force_rmse for model in (before, kmlip.load("run/model.pt"))]
    assert errors[1] < errors[0]


def test_an_ensemble_resumes_within_its_second_member(monkeypatch, capsys):
    arguments = arguments_for("hipnn", "--ensemble=2", "--device=cpu")
    _command.main([*arguments, "--output=whole"])
    stop_at_a_save(monkeypatch, [*arguments, "--output=broken"], n_saves=16 + 7)
    assert "unfinished run" in failure_of(capsys, _command, [*arguments, "--output=broken"])
    _command.main(["train", "--resume", "--output=broken", "--device=cpu"])
    assert "Resuming after step 3" in capsys.readouterr().out
    whole, broken = (kmlip.load(f"{folder}/model.pt").state_dict() for folder in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)


def test_the_keys_of_format_2():
    _command.main(arguments_for("hipnn", "--output=run"))
    stored = torch.load("run/checkpoint.pt", weights_only=True)
    assert (stored.pop("format"), stored.pop("version")) == ("checkpoint", 2)
    assert set(stored) == {"model", "architecture", "options", "settings", "frames", "reports"} | {
        "weights",
        "moments",
        "kept",
        "warm_up_start",
    }
