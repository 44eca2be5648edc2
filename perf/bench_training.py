"""Times a step of `kmlip train`, with the gathering of its batch, beside the bare replay of its GPU graph."""

import argparse
import functools
import itertools
import math
from collections.abc import Iterator

import torch

import kmlip
from harness import driver, results
from harness.driver import Trial
from kmlip.data import Frames
from kmlip.train import Settings
from kmlip.train._run import Run
from training_step.network import ATOM_LAYERS, CUTOFF, FEATURES, INTERACTIONS, SENSITIVITIES, operations

_BATCH_SIZES = {"3bpa-20": 20, "3bpa-500": 500}
_MOST_OVER_REPLAY = 1.15
_TOLERANCE = 1e-3
_STEPS_TO_SETTLE = 30  # The graph is recorded again while its capacities grow.


def _run_of(frames: Frames, batch_size: int, device: torch.device, dtype: torch.dtype, capture: bool) -> Run:
    torch.manual_seed(0)
    model = kmlip.nn.Hipnn(
        frames.elements,
        cutoff=CUTOFF,
        n_features=FEATURES,
        n_sensitivities=SENSITIVITIES,
        tensor_order=2,
        n_interactions=INTERACTIONS,
        n_atom_layers=ATOM_LAYERS,
    )
    # One validation frame, so that the steps also average the weights, as those of the command do.
    return Run(model.to(device, dtype), (frames, frames[:1]), Settings(batch_size=batch_size), capture)


def _first_loss_error(frames: Frames, device: torch.device, capture: bool) -> float:
    """Compares the loss of a small batch with that of an eager step in float64."""
    ours, exact = (
        float(next(_run_of(frames, 4, device, *how).steps())[0])
        for how in ((torch.float32, capture), (torch.float64, False))
    )
    if not math.isclose(ours, exact, rel_tol=_TOLERANCE):
        raise ValueError(f"the loss is wrong: {ours}, and {exact} in float64")
    return abs(ours / exact - 1)


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    frames, on_gpu = kmlip.data.read(options.data / "3bpa/train_300K.xyz"), options.device.type == "cuda"
    batch = frames[: _BATCH_SIZES[name]].batch()
    n_pairs = len(kmlip.neighbor_list(batch.positions, CUTOFF, batch=batch.batch).first)
    trial = functools.partial(
        Trial,
        workload=name,
        implementation="kmlip",
        dtype=torch.float32,
        sizes=(len(batch.numbers), n_pairs, SENSITIVITIES, FEATURES),
        n_bytes=batch.positions.nbytes + batch.forces.nbytes,
        n_operations=operations(len(batch.numbers), n_pairs, training=True),
        check=functools.partial(_first_loss_error, frames, options.device, on_gpu),
    )
    run = _run_of(frames, _BATCH_SIZES[name], options.device, torch.float32, on_gpu)
    steps = run.steps()
    list(itertools.islice(steps, _STEPS_TO_SETTLE if on_gpu else 0))
    yield trial(kernel="loop", call=functools.partial(next, steps))
    if (captured := run._stepper.captured) is not None and captured._recording is not None:
        yield trial(kernel="replay", call=captured._recording[0].replay)


def verdicts(run: results.Run) -> list[results.Verdict]:
    times = {(result.workload, result.kernel): result.median_ms for result in run.results}
    return [
        results.at_most(name, "loop, over replay", _MOST_OVER_REPLAY, times[name, "loop"] / replay)
        for (name, kernel), replay in times.items()
        if kernel == "replay"
    ]


BENCHMARK = driver.Benchmark(__doc__, {"cuda": _BATCH_SIZES, "cpu": ["3bpa-20"]}, _BATCH_SIZES, trials, verdicts)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
