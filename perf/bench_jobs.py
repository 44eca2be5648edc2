"""Times whole training steps of the large network, search included: a CapturedStep, and that of hippynn's trainer."""

import argparse
import functools
from collections.abc import Iterator

import ase.io
import torch

from harness import driver
from harness.driver import Trial
from harness.results import Run, Verdict, at_most
from training_step.jobs import CapturedJob, HippynnJob, sizes_of
from training_step.network import operations

_INPUTS = {
    "captured-molecules": ("conformers/28.xyz", 512),
    "captured-water": ("water.xyz", 16),
    "hippynn-32": ("3bpa/train_300K.xyz", 32),
    "hippynn-512": ("3bpa/train_300K.xyz", 512),
}
_MOST_MS_ON_AN_H100 = {"captured-molecules": 7.0, "captured-water": 4.2}


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    path, n_frames = _INPUTS[name]
    frames = list(ase.io.iread(options.data / path, slice(n_frames)))
    frames = [frames[k % len(frames)] for k in range(n_frames)]
    sizes = sizes_of(frames)
    costs = torch.float32, sizes, 24 * sizes[0], operations(*sizes[:2], training=True)
    trial = functools.partial(Trial, name)
    if name.startswith("captured"):
        captured = CapturedJob(frames, options.device)
        yield trial("replay", "kmlip", *costs, captured.replay, captured.error, captured.peak_bytes)
        yield trial("step", "kmlip", *costs, captured.step, captured.error, captured.peak_bytes)
        return
    peer = "triton" if options.device.type == "cuda" else "numba"
    for side in ["kmlip"] if options.no_peers else ["kmlip", f"hippynn-{peer}"]:
        job = HippynnJob(frames, options.device, accelerated=side == "kmlip", kernels=peer)
        yield trial("step", side, *costs, job.step, job.error)


def verdicts(run: Run) -> list[Verdict]:
    return [
        at_most(result.workload, "replay, on an H100", _MOST_MS_ON_AN_H100[result.workload], result.median_ms, " ms")
        for result in run.results
        if result.kernel == "replay"
    ]


BENCHMARK = driver.Benchmark(__doc__, {"cuda": _INPUTS, "cpu": ["hippynn-32"]}, _INPUTS, trials, verdicts)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
