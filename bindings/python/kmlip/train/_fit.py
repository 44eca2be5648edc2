"""The library's way to train."""

from pathlib import Path
from typing import Any

from torch import nn

from kmlip._base.record import expect_type
from kmlip._base.storage import AnyPath
from kmlip.data import Frames
from kmlip.nn import Ensemble
from kmlip.train import _checkpoint as files
from kmlip.train._calling import cutoff_of, weight_of
from kmlip.train._preparation import with_validation
from kmlip.train._ranks import joined, own_rank
from kmlip.train._reports import Report
from kmlip.train._run import Run, is_capturable, say
from kmlip.train._settings import Settings


def fit(
    model: nn.Module,
    data: Frames,
    valid: Frames | None = None,
    *,
    output: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    capture: bool | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[Report]:
    """Trains the model in place, on its device, and leaves it with the weights that were best on `valid`.

    The model is one of kmlip's, or a module that is called as they are and returns `energy` and `forces`, and `stress`
    if the data has it. One of kmlip's, also inside a module of your own, gets its reference energies and its core.

    Args:
        valid: By default a share of `data`.
        output: A folder for `model.pt`, `checkpoint.pt` and `learning_curve.png`. For a module of your own, `model.pt`
            is its state dict.
        resume: Goes on from the checkpoint in `output`, with its settings, if there is one. `steps` may be larger.
        overwrite: Replaces the run that `output` holds.
        capture: Whether each step is one GPU graph, for which the model must take `pairs=` and have a `cutoff`. By
            default, for a `Hipnn` or `Ani` on one GPU.
        settings: The fields of `Settings`.
    """
    expect_type("model", model, nn.Module)
    expect_type("data", data, Frames)
    if isinstance(model, Ensemble):
        raise TypeError("model must not be an Ensemble, whose spread would mean nothing: fit each of its members")
    if resume and (output is None or overwrite):
        raise ValueError("resume needs output, and does not go with overwrite")
    folder = None if output is None else Path(output)
    stored = None if folder is None or overwrite else files.read_checkpoint(folder)
    if folder is not None and not overwrite and (not resume if stored else (folder / files.MODEL_FILE).exists()):
        raise files.refuse_existing_run(folder, stored is not None and not files.is_finished(stored), resume)
    chosen = Settings(**(stored["settings"] if stored else {}) | settings)
    frames = with_validation(data, cutoff_of(model), chosen) if valid is None else (data, valid)
    with joined(weight_of(model).device):
        run = Run(model, frames, chosen, is_capturable(model) if capture is None else capture, folder, stored)
        if folder is not None and not own_rank():
            files.make_folder(folder)
        if not quiet:
            say(f"{data}\n{len(frames[0])} training and {len(frames[1])} validation frames")
        run.finish(folder, None if quiet else say)
    return run.reports
