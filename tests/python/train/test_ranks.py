"""The training examples under torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import torch

import kmlip
import train_ani
import train_deep_pot
import train_hipnn
from common.demo_data import demo_frames
from common.options import settings_of
from common.ranks import joined, own_rank
from common.training import adam_for, evaluate, training_steps
from support.command_line import failure_of

SMALL = {
    train_hipnn: ["--features=8", "--sensitivities=4", "--atom-layers=1", "--tensor-order=1"],
    train_ani: ["--width=8", "--layers=1"],
    train_deep_pot: ["--width=8", "--layers=1", "--cutoff=4"],
}
COMMON = ["--float64", "--batch-size=3"]  # Two ranks get unequal shares.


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
    results, frames = [], demo_frames(7, 0)
    for example, small in SMALL.items():
        options = example.make_parser().parse_args([*small, *COMMON, "--device=cpu", "--steps=2"])
        settings = settings_of(options)
        model = example.make_model(options, frames, settings)
        predict = train_hipnn.predictor_of(model) if example is train_hipnn else model
        for loss, _ in training_steps(predict, adam_for(model.parameters()), frames, settings):
            results.append([loss, *(parameter.grad.clone() for parameter in model.parameters())])
        results += [evaluate(predict, part, settings)[:] for part in (frames, frames[:1])]
    return results


def test_two_ranks_give_the_gradients_of_the_whole_batch(tmp_path):
    result = torchrun(__file__, tmp_path)
    assert result.returncode == 0, result.stderr
    expected = first_gradients_and_errors()
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-9, atol=1e-11)


def test_the_example_trains_the_same_model_and_speaks_once(device, tmp_path):
    n_ranks = 2 if device.type == "cpu" else min(2, torch.cuda.device_count())
    arguments = [*SMALL[train_hipnn], *COMMON, "--steps=4", f"--device={device.type}", "--eager"]
    result = torchrun(train_hipnn.__file__, *arguments, f"--output={tmp_path}/two", n_ranks=n_ranks)
    assert result.returncode == 0, result.stderr
    assert (result.stdout.count("in 2 ranks"), result.stdout.count("Test RMSE")) == (n_ranks - 1, 1)
    train_hipnn.main([*arguments, f"--output={tmp_path}/one"])
    one, two = (list(kmlip.nn.Hipnn.load(tmp_path / name / "model.pt").parameters()) for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-8)


def test_a_batch_too_small_to_share_is_refused(tmp_path):
    result = torchrun(train_hipnn.__file__, "--batch-size=1", "--device=cpu", f"--output={tmp_path}")
    assert result.returncode != 0
    assert "error: a batch needs a frame for each of the 2 ranks; it has 1" in result.stderr


def test_each_rank_takes_its_own_gpu(monkeypatch, capsys):
    monkeypatch.setattr(kmlip, "build_info", lambda: {"device_backend": "cuda"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert settings_of(train_hipnn.make_parser().parse_args([])).device == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert "each rank needs a GPU of its own, and this node shows 2" in failure_of(capsys, train_hipnn, [])


if __name__ == "__main__":
    with joined(torch.device("cpu")):
        torch.save(first_gradients_and_errors(), Path(sys.argv[1], f"{own_rank()}.pt"))
