"""Times DeePMD's environment matrix on frames of water, and a training step, beside DeePMD-kit's."""

import argparse
import functools
from collections.abc import Iterator

import torch

from env_mat.targets import FEWEST_FRAMES, GIVEN_TABLE, WITH_DERIV, WITH_SEARCH, verdicts
from env_mat.workloads import SEL, Matrix, Training, water_for
from harness import driver
from harness.driver import Trial

_PRECISIONS = ("", "-float64")
_COMPARED = [f"water{precision}" for precision in _PRECISIONS]
_MANY = [f"water-{n_frames}{precision}" for precision in _PRECISIONS for n_frames in (FEWEST_FRAMES, 256, 1024)]
_TRAINED = "water-step"
_OPERATIONS_PER_SLOT = 60


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    on_gpu = options.device.type == "cuda"
    dtype = torch.float64 if name.endswith("float64") or name == _TRAINED else torch.float32
    n_frames = int(name.split("-")[1]) if name in _MANY else (64 if on_gpu else 8) // (8 if name == _TRAINED else 1)
    work = water_for(n_frames, options.data, dtype, options.device)
    n_slots = work.types.numel() * sum(SEL)

    def trial(kernel: str, side: str, values_per_slot: int) -> functools.partial[Trial]:
        work_done = (n_slots * (8 + values_per_slot * dtype.itemsize), n_slots * _OPERATIONS_PER_SLOT)
        return functools.partial(Trial, name, kernel, side, dtype, (work.types.numel(), n_slots, 0, 4), *work_done)

    if name == _TRAINED:
        for side in ["kmlip", *["deepmd"] * (not options.no_peers)]:
            training = Training(work, enabled=side == "kmlip")
            yield trial("training step", side, 11)(training.step, training.error)
        return
    torch.manual_seed(0)
    matrix = Matrix(work)
    if name in _MANY:
        yield trial(WITH_DERIV, "kmlip", 19)(matrix.with_deriv, lambda: matrix.error_of(matrix.gradient_from_deriv))
        return
    for kernel, searches in ((WITH_SEARCH, True), (GIVEN_TABLE, False)):
        calls = {"kmlip": functools.partial(matrix.ours, searches=searches)}
        for side, triton in [("deepmd", False), *[("deepmd-triton", True)] * on_gpu] * (not options.no_peers):
            calls[side] = functools.partial(matrix.theirs, searches=searches, triton=triton)
        for side, call in calls.items():
            yield trial(kernel, side, 11)(call, functools.partial(matrix.error_of, call))


_ALL = [*_COMPARED, *_MANY, _TRAINED]
BENCHMARK = driver.Benchmark(__doc__, {"cuda": _ALL, "cpu": [*_COMPARED, _TRAINED]}, _ALL, trials, verdicts)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
