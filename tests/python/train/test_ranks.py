"""Training under torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import torch

import kmlip
from kmlip import _command
from kmlip._command.options import device_of
from kmlip.train import Settings
from kmlip.train._ranks import joined, own_rank
from kmlip.train._run import Run
from support.command_line import SMALL, failure_of
from support.frames import KINDS, small_model


def torchrun(*arguments, n_ranks=2):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    command += [f"--nproc-per-node={n_ranks}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)


def first_gradients_and_errors():
    results, frames = [], kmlip.data.demo(8)
    settings = Settings(steps=2, batch_size=3, reference_energies={"Cu": 3.51})  # Two ranks get unequal shares.
    for kind in KINDS:
        torch.manual_seed(0)
        model = small_model(kind).double()
        for loss, squares in Run(model, (frames, frames[:0]), settings, capture=False).steps():
            results.append([loss, squares, *(parameter.grad.clone() for parameter in model.parameters())])
        results.append(
            [[*report.train, *report.valid] for report in kmlip.train.fit(model, frames, frames[2], steps=1)]
        )
    return results


def test_two_ranks_give_the_gradients_of_the_whole_batch(tmp_path):
    result = torchrun(__file__, tmp_path)
    assert result.returncode == 0, result.stderr
    expected = first_gradients_and_errors()
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-9, atol=1e-11)


def test_the_command_trains_the_same_model_and_speaks_once(device, tmp_path):
    n_ranks = 2 if device.type == "cpu" else min(2, torch.cuda.device_count())
    arguments = [
        "train",
        *SMALL["hipnn"],
        "--float64",
        "--batch-size=3",
        "--steps=4",
        f"--device={device.type}",
        "--eager",
    ]
    result = torchrun("-m", "kmlip", *arguments, f"--output={tmp_path}/two", n_ranks=n_ranks)
    assert result.returncode == 0, result.stderr
    assert (result.stdout.count("in 2 ranks"), result.stdout.count("Test RMSE")) == (n_ranks - 1, 1)
    _command.main([*arguments, f"--output={tmp_path}/one"])
    one, two = (list(kmlip.nn.Hipnn.load(tmp_path / name / "model.pt").parameters()) for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-8)


def test_a_batch_too_small_to_share_is_refused(tmp_path):
    result = torchrun("-m", "kmlip", "train", "--batch-size=1", "--device=cpu", f"--output={tmp_path}")
    assert result.returncode != 0
    assert "error: a batch needs a frame for each of the 2 ranks; it has 1" in result.stderr


def test_each_rank_takes_its_own_gpu(monkeypatch, capsys):
    monkeypatch.setattr(kmlip, "build_info", lambda: {"device_backend": "cuda"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert device_of(None) == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert "each rank needs a GPU of its own, and this node shows 2" in failure_of(capsys, _command, ["train"])


if __name__ == "__main__":
    with joined(torch.device("cpu")):
        torch.save(first_gradients_and_errors(), Path(sys.argv[1], f"{own_rank()}.pt"))
