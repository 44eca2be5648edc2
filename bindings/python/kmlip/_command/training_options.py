"""The options of `kmlip train`, and the settings and frames that follow from them."""

import argparse
import dataclasses
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kmlip import data
from kmlip._base.units import ENERGY_UNITS
from kmlip._command.networks import add_network_options
from kmlip._command.options import (
    add_device_options,
    add_read_options,
    count,
    not_negative,
    number,
    positive,
    read_options,
)
from kmlip.data import DataError, Frames
from kmlip.data._options import NO_LABEL, ReadOptions
from kmlip.train import Settings
from kmlip.train._preparation import hold_out, with_validation

SETTINGS = [field.name for field in dataclasses.fields(Settings)]
_HOLD_OUT = 0.1
_DEMO_STEPS = 2000
_FINE_TUNING_RATE = 1e-3


def add_model_and_data_options(parser: argparse.ArgumentParser) -> None:
    share = number(float, "from 0 to below 1", lambda value: 0 <= value < 1)
    seed = number(int, "a whole number from 0 to 2**63", lambda value: 0 <= value <= 2**63)
    usual = Settings()
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="labelled frames (default: a small set of its own)")
    add("--test", action="append", type=Path, metavar="FILE", help="frames to report errors on; may be repeated")
    add(
        "--hold-out", type=share, metavar="SHARE", help=f"test frames, without --test or --valid (default: {_HOLD_OUT})"
    )
    add("--steps", type=count, metavar="N", help=f"default: {usual.steps}, or {_DEMO_STEPS} without a file")
    add("--batch-size", type=count, metavar="FRAMES", help="over all ranks (default: about 150 atoms' worth)")
    rates = f"{usual.learning_rate}, or {_FINE_TUNING_RATE} with --from"
    add("--learning-rate", type=positive, metavar="RATE", help=f"at its peak (default: {rates})")
    add("--energy-weight", type=not_negative, metavar="W", help=f"the forces have 1 (default: {usual.energy_weight})")
    add("--stress-weight", type=not_negative, metavar="W", help=f"0 reads no stress (default: {usual.stress_weight})")
    add("--seed", type=seed, help="default: 0")
    add_device_options(parser)
    add("--eager", action="store_true", help="on a GPU, do not capture the step in a graph")
    add_read_options(parser)
    add_network_options(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the run")
    add = group.add_argument
    add("--valid", action="append", type=Path, metavar="FILE", help="frames that choose the weights (default: 5%%)")
    add(
        "--reference-energies",
        type=_energies,
        metavar='"H=-13.6,..."',
        help="of isolated atoms, in --energy-unit or eV",
    )
    add("--from", type=Path, metavar="MODEL", help="fine-tune this model, also on new elements")
    add("--ensemble", type=count, metavar="N", help="train so many members on one split")
    add("--output", type=Path, metavar="FOLDER", help="default: a new folder in runs/")
    either = group.add_mutually_exclusive_group().add_argument
    either("--resume", action="store_true", help="go on from the checkpoint in --output, with its options")
    either("--overwrite", action="store_true", help="replace the run that --output holds")


def _energies(text: str) -> dict[str, float]:
    entries = [re.split(r"[=:]", entry) for entry in re.split(r"[,;]", text.replace("−", "-")) if entry.strip()]
    try:
        energies = {symbol.strip(): float(energy) for symbol, energy in entries}
    except ValueError:
        energies = {}
    if not entries or len(energies) != len(entries) or not all(map(math.isfinite, energies.values())):
        raise argparse.ArgumentTypeError(f'must name each element once, as in "H=-13.6,O=-2041.0"; got {text!r}')
    return energies


def given_in(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if value is not None and value != []}


def in_electronvolts(energies: Mapping[str, float], options: Mapping[str, Any]) -> dict[str, float]:
    unit = ENERGY_UNITS[ReadOptions(energy_unit=options.get("energy_unit")).energy_unit or "eV"]
    return {symbol: unit * energy for symbol, energy in energies.items()}


def settings_of(options: Mapping[str, Any]) -> Settings:
    defaults: dict[str, Any] = {} if "files" in options else {"steps": _DEMO_STEPS}
    defaults |= {"learning_rate": _FINE_TUNING_RATE} if "from" in options else {}
    return Settings(**defaults | {name: options[name] for name in SETTINGS if name in options})


class Sets(NamedTuple):
    train: Frames
    valid: Frames
    test: Frames


def read_files(options: Mapping[str, Any], name: str, settings: Settings) -> Frames | None:
    chosen = read_options(options)
    if not settings.stress_weight:
        chosen |= {"stress_key": NO_LABEL, "virial_key": None}
    if name in options:
        return data.read(options[name], **chosen)
    return data.demo(seed=settings.seed, stress_key=chosen["stress_key"]) if name == "files" else None


def split(
    frames: Frames, valid: Frames | None, test: Frames | None, share: float | None, cutoff: float, settings: Settings
) -> Sets:
    if test is None:
        share = (_HOLD_OUT if valid is None else 0) if share is None else share
        frames, test = hold_out(frames, max(round(share * len(frames)), share > 0), cutoff, settings)
        if share and not len(test):
            raise DataError("too few frames to hold any out for testing; give more, --test FILE or --hold-out 0")
    return Sets(*(with_validation(frames, cutoff, settings) if valid is None else (frames, valid)), test)
