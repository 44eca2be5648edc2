"""A long training run has no NaN, and its memory stays flat."""

import pytest
import torch

import kmlip
from harness.measure import host_bytes
from kmlip.train import Settings
from kmlip.train._run import Run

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
    frames = kmlip.data.demo(60)
    model = kmlip.nn.Hipnn(frames.elements, cutoff=5.0, n_features=16, n_sensitivities=10, tensor_order=2).to(device)
    steps = Run(model, frames.split(0.1), Settings(N_STEPS, batch_size=4), capture=not eager).steps()
    losses, memory = torch.empty(N_STEPS, device=device), []
    for step, (loss, _) in enumerate(steps):
        losses[step] = loss
        if step in (N_STEPS // 5, N_STEPS - 1):
            memory.append(memory_in_use(device))
    assert losses.isfinite().all()
    assert losses[-100:].mean() < losses[:100].mean() / 10
    assert (memory[1] - memory[0] < 8 * MIB).all(), memory
