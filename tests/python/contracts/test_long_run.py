"""A long training run has no NaN, and its memory stays flat."""

import pytest
import torch

import train_hipnn
from common.demo_data import demo_frames
from common.options import settings_of
from common.training import adam_for, training_steps
from harness.measure import host_bytes

N_STEPS = 10_000
MIB = 2**20


def memory_in_use(device):
    resident = host_bytes("VmRSS")
    if device.type == "cpu":
        return torch.tensor([resident])
    free, total = torch.cuda.mem_get_info()
    return torch.tensor([resident, total - free, torch.cuda.memory_allocated()])


@pytest.mark.slow
@pytest.mark.parametrize("eager", [True, False], ids=["eager", "captured"])
def test_ten_thousand_steps(device, eager):
    if device.type == "cpu" and not eager:
        pytest.skip("needs a GPU")
    arguments = [f"--steps={N_STEPS}", f"--device={device.type}", "--tensor-order=2", "--batch-size=4", "--features=16"]
    options = train_hipnn.make_parser().parse_args([*arguments, "--atom-layers=1", *["--eager"] * eager])
    frames, settings = demo_frames(60, 0), settings_of(options)
    model = train_hipnn.make_model(options, frames, settings)
    steps = training_steps(train_hipnn.predictor_of(model), adam_for(model.parameters()), frames, settings)
    losses, memory = torch.empty(N_STEPS, device=device), []
    for step, (loss, _) in enumerate(steps):
        losses[step] = loss
        if step in (N_STEPS // 5, N_STEPS - 1):
            memory.append(memory_in_use(device))
    assert losses.isfinite().all()
    assert losses[-100:].mean() < losses[:100].mean() / 10
    assert (memory[1] - memory[0] < 8 * MIB).all(), memory
