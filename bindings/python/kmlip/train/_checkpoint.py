"""The files of a run, and the migration of earlier checkpoints."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kmlip._base.storage import load_stored, save_stored
from kmlip.data import DataError, Frames
from kmlip.nn._model_files import weights_of_version_1
from kmlip.train._settings import Settings

CHECKPOINT_FILE, MODEL_FILE, PLOT_FILE = "checkpoint.pt", "model.pt", "learning_curve.png"
_FORMAT, _VERSION = "checkpoint", 2
_SETTINGS_OF_VERSION_1: dict[str, Any] = {"interaction_rate": 1, "beta2": 0.999, "stress_weight": 0, "valid_share": 0}
_SETTINGS_OF_VERSION_1 |= dict.fromkeys(["exact_isolated_atoms", "core", "keep_best"], False)

Checkpoint = dict[str, Any]


def write_checkpoint(folder: Path, contents: Checkpoint) -> None:
    save_stored(folder / CHECKPOINT_FILE, _FORMAT, _VERSION, contents)


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """Returns the contents in the newest version. `version` still tells how `frames` was computed."""
    if not (folder / CHECKPOINT_FILE).exists():
        return None
    try:
        stored = load_stored(folder / CHECKPOINT_FILE, _FORMAT, {_FORMAT: _VERSION})
    except (ValueError, OSError) as error:
        raise DataError(str(error)) from error
    return _migrated(stored) if stored["version"] == 1 else stored


def is_finished(stored: Checkpoint) -> bool:
    return bool(stored["reports"][-1][0] >= stored["settings"]["steps"])


def refuse_existing_run(folder: Path, is_unfinished: bool, resumes: bool) -> DataError:
    if is_unfinished:
        return DataError(f"{folder} holds an unfinished run; add --resume or --overwrite, or name another --output")
    advice = "give --overwrite in place of --resume" if resumes else "add --overwrite to replace it"
    return DataError(f"{folder} holds a finished run; {advice}, or name another --output")


def make_folder(folder: Path, must_be_new: bool = False) -> None:
    """Checks that it is writable, so that a bad one is refused before training."""
    try:
        folder.mkdir(parents=True, exist_ok=not must_be_new)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DataError(f"cannot write to {folder}: {error.strerror}") from error


def expect_same_options(folder: Path, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Only the number of steps may differ, and it may only grow."""
    for name, value in given.items():
        began = stored.get(name)
        if value != began and not (name == "steps" and value > stored[name]):
            flag = "--" + name.replace("_", "-")
            how = f"without {flag}" if began is None or began is False else f"with {flag} {began}"
            raise DataError(f"the run in {folder} began {how}; got {value}")


def expect_same_frames(folder: Path, stored: Checkpoint, train: Frames, valid: Frames) -> None:
    if stored["version"] == 1:
        if stored["frames"] != [_digest_of_version_1(part) for part in (train, valid)]:
            raise DataError(
                f"the run in {folder} began with other training or test frames. Its checkpoint is of version 1, which "
                "does not name them: repeat its files, and any --test, --hold-out, --energy-key and --force-key"
            )
    elif stored["frames"] != [train._digest(), valid._digest()]:
        raise DataError(f"the run in {folder} began with other training or validation frames")


def _migrated(stored: Checkpoint) -> Checkpoint:
    """Version 1 had no core, stress, isolated atoms or choice of weights. It reported errors on its test frames."""
    options = dict(stored["options"])
    shared = {field.name: options.pop(field.name) for field in dataclasses.fields(Settings) if field.name in options}
    settings = Settings(**shared, **_SETTINGS_OF_VERSION_1)
    options["model"] = {"Hipnn": "hipnn", "Ani": "ani", "DeepPot": "deep-pot"}[stored["model"]]
    options |= {"energy_key": "energy", "force_key": "forces", "stress_key": "none"}
    if options["model"] == "hipnn" and options.get("smoothing") is None:
        layer = stored["weights"].get("blocks.0.0.base_layer._extra_state", {"cusp_reg": 1e-6})
        options["smoothing"] = layer["cusp_reg"]
    weights = weights_of_version_1(stored["weights"])
    reports = [[step, *([e / 1000 for e in side] + [None] for side in sides)] for step, *sides in stored["reports"]]
    return stored | {
        "architecture": None,
        "options": options,
        "settings": dataclasses.asdict(settings),
        "reports": reports,
        "weights": weights,
        "kept": {"averages": [], "weights": weights, "loss": 0.0, "step": reports[-1][0], "is_averaged": False},
        "warm_up_start": 0,
    }


def _digest_of_version_1(frames: Frames) -> str:
    digest = hashlib.sha256()
    for part in frames._parts(2**16):
        for one in part._arrays().each():
            for field in (one.numbers.astype(np.int64), one.positions, one.cell, one.pbc, one.energy, one.forces):
                digest.update(field.tobytes())
    return digest.hexdigest()
