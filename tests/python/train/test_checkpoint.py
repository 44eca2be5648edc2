"""A training run that is killed goes on from its last checkpoint."""

import signal

import ase.io
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import train_ani
import train_deep_pot
import train_hipnn
from support.command_line import failure_of
from support.processes import limited_file_size, run_python

SMALL = {
    train_hipnn: ["--features=8", "--sensitivities=4", "--atom-layers=1", "--tensor-order=1"],
    train_ani: ["--width=8", "--layers=1"],
    train_deep_pot: ["--width=8", "--layers=1"],
}


def write_frames(path, stretch=1.0):
    frames = []
    for k in range(9):
        atoms = Atoms("HOH", [[stretch + k / 20, 0, 0], [0, 0, 0], [0, 1 - k / 30, 0]])
        atoms.calc = SinglePointCalculator(atoms, energy=k / 10, forces=(k / 9 - 0.5) * atoms.positions)
        frames.append(atoms)
    ase.io.write(path, frames)


@pytest.fixture(autouse=True)
def _beside_some_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_frames("frames.xyz")


def arguments_for(example, *more):
    return ["frames.xyz", *SMALL[example], "--steps=8", "--batch-size=3", *more]


def stop_at_a_save(monkeypatch, example, arguments, n_saves):
    save, calls = torch.save, []

    def interrupted(*given):
        calls.append(save(*given))
        if len(calls) == n_saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(torch, "save", interrupted)
        example.main(arguments)


def assert_same_run(one, other, exactly):
    one, other = (torch.load(f"{folder}/checkpoint.pt", map_location="cpu") for folder in (one, other))
    assert len(one["reports"]) == 8
    for part in ("reports", "weights", "moments"):
        torch.testing.assert_close(one[part], other[part], **({"rtol": 0, "atol": 0} if exactly else {}))


@pytest.mark.parametrize("example", SMALL, ids=lambda example: example.__name__)
def test_a_resumed_run_equals_an_unbroken_one(device, example, monkeypatch, capsys):
    arguments = arguments_for(example, f"--device={device.type}", "--float64", "--resume")
    example.main([*arguments, "--output=whole"])
    assert "whole holds no checkpoint: starting anew" in capsys.readouterr().out
    stop_at_a_save(monkeypatch, example, [*arguments, "--output=broken"], n_saves=7)
    for n_done in (3, 8):
        example.main([*arguments, "--output=broken"])
        assert f"Resuming after step {n_done}" in capsys.readouterr().out
        # A captured step pads to the largest batch so far, which may change how torch rounds.
        assert_same_run("whole", "broken", exactly=device.type == "cpu")


@pytest.mark.parametrize(("n_saves", "n_done"), [(5, 2), (6, 3), (16, 7)], ids=["checkpoint", "model", "last"])
def test_a_kill_during_a_save_leaves_the_last_one_whole(n_saves, n_done, capsys):
    arguments = arguments_for(train_hipnn, "--device=cpu")
    result = run_python(f"""
import os, signal, train_hipnn
calls = []

def killed_half_way(descriptor):
    calls.append(descriptor)
    if len(calls) == {n_saves}:
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = killed_half_way
train_hipnn.main({[*arguments, "--output=killed"]!r})
""")
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert torch.load("killed/model.pt")["format"] == "kmlip.nn.Hipnn"
    train_hipnn.main([*arguments, "--output=killed", "--resume"])
    assert f"Resuming after step {n_done}" in capsys.readouterr().out
    train_hipnn.main([*arguments, "--output=whole"])
    assert_same_run("whole", "killed", exactly=True)


def test_another_run_is_refused_and_nothing_is_lost(monkeypatch, capsys, tmp_path):
    arguments = arguments_for(train_hipnn, "--output=run")
    stop_at_a_save(monkeypatch, train_hipnn, arguments, n_saves=3)
    before = (tmp_path / "run/checkpoint.pt").read_bytes()
    assert "run holds an unfinished run; add --resume" in failure_of(capsys, train_hipnn, arguments)
    assert "began with --steps 8; got 9" in failure_of(capsys, train_hipnn, [*arguments, "--resume", "--steps=9"])
    assert "another kind of model" in failure_of(
        capsys, train_ani, arguments_for(train_ani, "--output=run", "--resume")
    )
    assert "--resume needs --output" in failure_of(capsys, train_hipnn, ["--resume"])
    write_frames("frames.xyz", stretch=1.1)
    assert "other training or test frames" in failure_of(capsys, train_hipnn, [*arguments, "--resume"])
    assert (tmp_path / "run/checkpoint.pt").read_bytes() == before
    (tmp_path / "run/checkpoint.pt").write_bytes(before[:1000])
    assert "or it is damaged" in failure_of(capsys, train_hipnn, [*arguments, "--resume"])


def test_a_damaged_checkpoint_is_refused(monkeypatch, capsys, tmp_path):
    arguments, path = arguments_for(train_hipnn, "--output=run", "--resume"), tmp_path / "run/checkpoint.pt"
    stop_at_a_save(monkeypatch, train_hipnn, arguments, n_saves=3)
    weights = torch.load(path, map_location="cpu")["weights"]["heads.1.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
    assert "run/checkpoint.pt is damaged" in failure_of(capsys, train_hipnn, arguments)


@pytest.mark.parametrize("kept", ["both", "model.pt", "checkpoint.pt"])
def test_a_finished_run_is_replaced_only_with_overwrite(capsys, tmp_path, kept):
    arguments = arguments_for(train_hipnn, "--output=run")
    train_hipnn.main(arguments)
    for name in {"model.pt", "checkpoint.pt"} - {kept} if kept != "both" else ():
        (tmp_path / "run" / name).unlink()
    before = {path: path.read_bytes() for path in tmp_path.glob("run/*")}
    assert "holds a finished run; add --overwrite" in failure_of(capsys, train_hipnn, [*arguments, "--features=3"])
    failure_of(capsys, train_hipnn, [*arguments, "--features=3", "--resume"])
    assert {path: path.read_bytes() for path in tmp_path.glob("run/*")} == before
    train_hipnn.main([*arguments, "--features=3", "--overwrite"])
    assert torch.load("run/model.pt")["arguments"]["n_features"] == 3


def test_resuming_a_finished_run_says_what_it_saves(capsys, tmp_path):
    arguments, path = arguments_for(train_hipnn, "--output=run", "--resume"), tmp_path / "run/model.pt"
    train_hipnn.main(arguments)
    model = path.read_bytes()
    path.write_bytes(b"the user's own")
    capsys.readouterr()
    train_hipnn.main(arguments)
    assert "Saved" not in capsys.readouterr().out and path.read_bytes() == b"the user's own"
    path.unlink()
    train_hipnn.main(arguments)
    assert "Saved run/model.pt" in capsys.readouterr().out and path.read_bytes() == model


@pytest.mark.parametrize("example", SMALL, ids=lambda example: example.__name__)
def test_a_full_disk_is_named_and_leaves_no_partial_file(capsys, tmp_path, example):
    with limited_file_size(5000):
        message = failure_of(capsys, example, arguments_for(example, "--output=run"))
    assert "File too large: 'run/checkpoint.pt'" in message
    assert not list((tmp_path / "run").iterdir())


def test_the_keys_of_format_1():
    train_hipnn.main(arguments_for(train_hipnn, "--output=run"))
    stored = torch.load("run/checkpoint.pt", weights_only=True)
    assert (stored.pop("format"), stored.pop("version")) == ("checkpoint", 1)
    assert set(stored) == {"model", "options", "frames", "reports", "weights", "moments"}
