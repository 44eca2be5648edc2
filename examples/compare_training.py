"""Trains one HIP-NN with kmlip and with hippynn, from the same weights and batches, and compares time and error.

kmlip then trains again, for as many steps as fit in the time that hippynn took. Neither side has a core or trains on
stress, and both keep their last weights. It needs a FILE, whose frames have one size and are all open or all periodic.
"""

import argparse
import dataclasses
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import kmlip
from kmlip._command import ending_in_a_message
from kmlip._command.networks import network_options, new_model
from kmlip._command.options import count, device_of
from kmlip._command.training_options import Sets, add_model_and_data_options, given_in, read_files, settings_of, split
from kmlip.data import DataError, Frames
from kmlip.train import Settings
from kmlip.train._preparation import prepare, probes_for
from kmlip.train._run import is_capturable
from kmlip.train._settings import usual_batch_size
from kmlip.train._steps import Stepper, adam_for

_WARM_UP_STEPS = 5


def new_run(
    side: str, options: dict[str, Any], frames: Frames, settings: Settings
) -> tuple[nn.Module, Iterator[list[Tensor]]]:
    """Returns the model, and its steps, which are taken as they are drawn."""
    from hippynn_reference import HippynnReference

    torch.manual_seed(settings.seed)
    model: Any = new_model(options, frames.elements, frames)
    model.to(device_of(options.get("device")), torch.float64 if options.get("float64") else torch.float32)
    prepare(model, frames, frames, {}, settings)
    model = HippynnReference(model) if side == "hippynn" else model
    capture = is_capturable(model) and not options.get("eager")
    return model, Stepper(
        model, adam_for(model, settings), frames, probes_for(model, {}, settings), settings, capture
    ).steps()


def timed_run(side: str, options: dict[str, Any], sets: Sets, settings: Settings) -> float:
    # A few steps come first, so that compilation is not timed.
    list(new_run(side, options, sets.train, dataclasses.replace(settings, steps=_WARM_UP_STEPS))[1])
    model, steps = new_run(side, options, sets.train, settings)
    start = time.perf_counter()
    *_, (loss, _) = steps
    loss.item()
    seconds = time.perf_counter() - start
    errors: Any = kmlip.train.evaluate(model, sets.test)
    rmses = f"{1000 * errors.energy_rmse:8.2f} meV/atom {1000 * errors.force_rmse:8.1f} meV/Å"
    print(f"{side:8} {settings.seed:4} {settings.steps:7} {seconds:8.1f} {rmses}", flush=True)
    return seconds


def compare(options: dict[str, Any]) -> None:
    settings = dataclasses.replace(settings_of(options), stress_weight=0, valid_share=0, core=False)
    frames, test = (read_files(options, name, settings) for name in ("files", "test"))
    assert frames is not None
    options |= network_options(options, frames)
    sets = split(frames, None, test, options.get("hold_out"), options["cutoff"], settings)
    sizes, pbc = (np.concatenate([part._per_frame(field) for part in sets]) for field in ("sizes", "pbc"))
    if np.ptp(sizes) or pbc.any() != pbc.all():
        raise DataError("the frames must have one size, and be all open or all fully periodic")
    if not len(sets.test) or np.isnan(sets.test._arrays().forces).all():
        raise DataError("the comparison needs test frames with forces")
    settings.batch_size = settings.batch_size or usual_batch_size(sets.train, 1)
    print(f"{'':8} {'seed':>4} {'steps':>7} {'seconds':>8} {'test RMSE':>32}")
    for seed in range(settings.seed, settings.seed + options["seeds"]):
        seeded = dataclasses.replace(settings, seed=seed)
        theirs, ours = (timed_run(side, options, sets, seeded) for side in ("hippynn", "kmlip"))
        timed_run("kmlip", options, sets, dataclasses.replace(seeded, steps=max(int(seeded.steps * theirs / ours), 1)))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_model_and_data_options(parser)
    parser.add_argument("--seeds", type=count, default=3, metavar="N", help="default: %(default)s")
    options = given_in(parser.parse_args(arguments))
    if "files" not in options:
        parser.error("give a FILE whose frames have one size")
    if options.get("model", "hipnn") != "hipnn":
        parser.error("the comparison is of --model hipnn")
    if find_spec("hippynn") is None:
        parser.error("the comparison needs hippynn: pip install hippynn")
    import hippynn

    hippynn.settings.WARN_LOW_DISTANCES = False
    with ending_in_a_message(parser):
        compare(options)


if __name__ == "__main__":
    main()
