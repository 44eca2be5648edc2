"""Saves and restores a run, so that it resumes from its last report as if it had never stopped."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from common.frames import DataError, Frame
from common.training import Errors, Report
from kmlip._base.storage import load_stored, save_stored

_FORMAT, _VERSION = "checkpoint", 1
_FILE = "checkpoint.pt"
MODEL_FILE = "model.pt"
# These options may differ when a run resumes. Some of them select the frames, which are checked by their digests.
_CHANGEABLE_OPTIONS = {"files", "test", "hold_out", "energy_key", "force_key", "output", "resume", "device", "eager"}
_CHANGEABLE_OPTIONS |= {"overwrite"}
# The values that runs used before these options existed. Such a run resumes with that value or without the option,
# since its weights store the value too.
_OLD_CHECKPOINT_DEFAULTS = {"smoothing": 1e-6}


def _digest_of(frames: Sequence[Frame]) -> str:
    digest = hashlib.sha256()
    for frame in frames:
        for field in frame:
            digest.update(field.numpy().tobytes())
    return digest.hexdigest()


class Checkpoint:
    def __init__(
        self,
        options: argparse.Namespace,
        frames: tuple[Sequence[Frame], Sequence[Frame]],
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self._options = {name: value for name, value in vars(options).items() if name not in _CHANGEABLE_OPTIONS}
        self._frames = [_digest_of(part) for part in frames]
        self._model, self._optimizer = model, optimizer

    def save(self, folder: Path, reports: Sequence[Report]) -> None:
        contents = {
            "model": type(self._model).__name__,
            "options": self._options,
            "frames": self._frames,
            "reports": [[report.step, [*report.train], [*report.test]] for report in reports],
            "weights": self._model.state_dict(),
            "moments": self._optimizer.state_dict()["state"],
        }
        save_stored(folder / _FILE, _FORMAT, _VERSION, contents)

    def restore(self, folder: Path) -> list[Report]:
        """Loads the weights and the optimiser's state, and returns the reports so far, or [] without a checkpoint."""
        if not (folder / _FILE).exists():
            return []
        stored = _read(folder)
        if stored["model"] != type(self._model).__name__:
            raise DataError(f"the run in {folder} trains another kind of model, {stored['model']}")
        for name, given in self._options.items():
            if name not in stored["options"] and given == _OLD_CHECKPOINT_DEFAULTS.get(name):
                continue
            if (value := stored["options"].get(name)) != given:
                flag = "--" + name.replace("_", "-")
                began = f"without {flag}" if value is None else f"with {flag} {value}"
                raise DataError(f"the run in {folder} began {began}; got {given}")
        if stored["frames"] != self._frames:
            raise DataError(f"the run in {folder} began with other training or test frames")
        self._model.load_state_dict(stored["weights"])
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": stored["moments"]})
        return [Report(step, Errors(*train), Errors(*test)) for step, train, test in stored["reports"]]


def refuse_existing_run(folder: Path, resumes: bool) -> None:
    """Refuses a folder whose model or checkpoint a new run would replace."""
    if (folder / _FILE).exists():
        if resumes:
            return
        stored = _read(folder)
        if stored["reports"][-1][0] < stored["options"]["steps"]:
            raise DataError(f"{folder} holds an unfinished run; add --resume or --overwrite, or name another --output")
    elif not (folder / MODEL_FILE).exists():
        return
    advice = "give --overwrite in place of --resume" if resumes else "add --overwrite to replace it"
    raise DataError(f"{folder} holds a finished run; {advice}, or name another --output")


def _read(folder: Path) -> dict[str, Any]:
    try:
        return load_stored(folder / _FILE, _FORMAT, _VERSION)
    except (ValueError, OSError) as error:
        raise DataError(str(error)) from error
