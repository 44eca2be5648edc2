"""The options that several commands share. One that is not given is None."""

import argparse
import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

import kmlip
from kmlip._base.units import ENERGY_UNITS, LENGTH_UNITS
from kmlip.data import DataError
from kmlip.data._options import STRESS_SIGNS, ReadOptions
from kmlip.train._checkpoint import make_folder
from kmlip.train._ranks import local_rank

READ_OPTIONS = [field.name for field in dataclasses.fields(ReadOptions)]


def number(kind: type, meaning: str, accepts: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value: float = kind(text)
        except ValueError:
            value = math.nan
        if not accepts(value):
            raise argparse.ArgumentTypeError(f"must be {meaning}; got {text!r}")
        return value

    return parse


count = number(int, "a whole number above 0", lambda value: value > 0)
positive = number(float, "positive and finite", lambda value: 0 < value < math.inf)
not_negative = number(float, "finite and not negative", lambda value: 0 <= value < math.inf)


def add_read_options(parser: argparse.ArgumentParser, with_labels: bool = True) -> None:
    group = parser.add_argument_group("reading")
    add = group.add_argument
    add("--format", metavar="F", help="deepmd, hdf5, npz or one of ASE's (default: by the file's name)")
    add("--length-unit", metavar="U", help=f"{', '.join(LENGTH_UNITS)} (default: the format's, or Å)")
    if not with_labels:
        return
    add("--energy-unit", metavar="U", help=f"{', '.join(ENERGY_UNITS)} (default: the format's, or eV)")
    add("--energy-key", metavar="KEY", help="default: free_energy, energy, or the one usual name")
    add("--force-key", metavar="KEY", help="or none (default: forces, or the one usual name)")
    either = group.add_mutually_exclusive_group().add_argument
    either("--stress-key", metavar="KEY", help="or none (default: stress or virial, or the one usual name)")
    either("--virial-key", metavar="KEY", help="a label that is −stress × volume")
    add("--stress-unit", metavar="U", help="GPa, kbar, bar or eV/A^3 (default: that of energy over volume)")
    add("--stress-sign", choices=STRESS_SIGNS, help="what a positive stress means (default: tension, as in ASE)")
    add("--virial-sign", choices=STRESS_SIGNS, help="what a positive virial means (default: compression)")


def read_options(options: Mapping[str, Any]) -> dict[str, str | None]:
    return {name: options.get(name) for name in READ_OPTIONS}


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--float64", action="store_true", default=None, help="compute in double precision")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the GPU, where kmlip can use one")


def device_of(name: str | None) -> torch.device:
    has_gpu = bool(kmlip.build_info()["device_backend"]) and torch.cuda.is_available()
    if name == "cuda" and not has_gpu:
        raise DataError("--device cuda needs a GPU, and kmlip built for it")
    if name == "cpu" or not has_gpu:
        return torch.device("cpu")
    if (local_rank() or 0) >= torch.cuda.device_count():
        raise DataError(f"each rank needs a GPU of its own, and this node shows {torch.cuda.device_count()}")
    return torch.device("cuda", local_rank() or 0)


def model_of(options: argparse.Namespace) -> Any:
    return kmlip.load(options.model).to(device_of(options.device), torch.float64 if options.float64 else None)


def output_folder(given: Path | None, name: str) -> Path:
    numbered = (Path("runs", f"{name}-{index}") for index in itertools.count(1))
    folder = given or next(path for path in numbered if not path.exists())
    make_folder(folder, must_be_new=given is None)
    return folder
