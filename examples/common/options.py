"""The command-line options that every training example has, and the data and settings that follow from them."""

import argparse
import itertools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from ase.data import chemical_symbols

import kmlip
from common.demo_data import demo_frames
from common.frames import DataError, Frame, elements_of, hold_out
from common.ranks import local_rank
from common.reading import read_frames
from common.training import Settings

_DEMO_FRAMES = 240
_DEMO_STEPS = 600
_STEPS = 10_000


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


def parser_for(description: str | None, *, capturable: bool = True, saves: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    share = number(float, "between 0 and 1", lambda value: 0 < value < 1)
    weight = number(float, "finite and not negative", lambda value: 0 <= value < math.inf)
    seed = number(int, "a whole number from 0 to 2**63", lambda value: 0 <= value <= 2**63)
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="labelled frames, in any format that ASE reads")
    add("--test", action="append", type=Path, metavar="FILE", help="frames to report errors on; may be repeated")
    add("--hold-out", type=share, default=0.1, metavar="SHARE", help="used without --test (default: %(default)s)")
    add("--energy-key", default="energy", metavar="KEY", help="default: %(default)s")
    add("--force-key", default="forces", metavar="KEY", help="default: %(default)s")
    if saves:
        add("--output", type=Path, metavar="FOLDER", help="default: a new folder in runs/")
        either = parser.add_mutually_exclusive_group().add_argument
        either("--resume", action="store_true", help="continue from the checkpoint in --output, if it holds one")
        either("--overwrite", action="store_true", help="replace the run that --output holds")
    add("--steps", type=count, metavar="N", help=f"default: {_STEPS}, or {_DEMO_STEPS} without a file")
    add("--batch-size", type=count, default=20, metavar="FRAMES", help="over all ranks (default: %(default)s)")
    add("--learning-rate", type=positive, default=3e-3, metavar="RATE", help="at its peak (default: %(default)s)")
    add(
        "--energy-weight",
        type=weight,
        default=1.0,
        metavar="W",
        help="the loss is force RMSE + W × RMSE of energy/atom",
    )
    add("--seed", type=seed, default=0, help="default: %(default)s")
    add("--float64", action="store_true", help="train in double precision")
    add("--device", choices=["cpu", "cuda"], help="default: the GPU, where kmlip can use one")
    if capturable:
        add("--eager", action="store_true", help="on a GPU, do not capture the step in a graph")
    parser.set_defaults(eager=not capturable)
    return parser


def device_of(options: argparse.Namespace) -> torch.device:
    has_gpu = bool(kmlip.build_info()["device_backend"]) and torch.cuda.is_available()
    if options.device == "cuda" and not has_gpu:
        raise DataError("--device cuda needs a GPU, and kmlip built for it")
    if options.device == "cpu" or not has_gpu:
        return torch.device("cpu")
    if (local_rank() or 0) >= torch.cuda.device_count():
        raise DataError(f"each rank needs a GPU of its own, and this node shows {torch.cuda.device_count()}")
    return torch.device("cuda", local_rank() or 0)


def settings_of(options: argparse.Namespace) -> Settings:
    device = device_of(options)
    captures = device.type == "cuda" and not options.eager and local_rank() is None
    return Settings(
        steps=options.steps or (_STEPS if options.files else _DEMO_STEPS),
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        energy_weight=options.energy_weight,
        seed=options.seed,
        dtype=torch.float64 if options.float64 else torch.float32,
        device=device,
        captured_cutoff=options.cutoff if captures else None,
    )


def frames_of(options: argparse.Namespace) -> tuple[list[Frame], list[Frame]]:
    """The training and the test frames."""

    def read(paths: list[Path]) -> list[Frame]:
        return [frame for path in paths for frame in read_frames(path, options.energy_key, options.force_key)]

    if not options.files:
        print("No file given: making copper-gold clusters and crystals, labelled by ASE's EMT model.", flush=True)
    frames = read(options.files) or demo_frames(_DEMO_FRAMES, options.seed)
    if not options.test:
        return hold_out(frames, options.hold_out, options.seed)
    test_frames = read(options.test)
    if unknown := sorted(set(elements_of(test_frames)) - set(elements_of(frames))):
        symbols = ", ".join(chemical_symbols[element] for element in unknown)
        raise DataError(f"the test frames hold elements that no training frame has: {symbols}")
    return frames, test_frames


def output_folder(options: argparse.Namespace, name: str) -> Path:
    """Creates the folder and checks that it is writable, so that a bad one is refused before training."""
    numbered = (Path("runs", f"{name}-{index}") for index in itertools.count(1))
    folder: Path = options.output or next(path for path in numbered if not path.exists())
    try:
        folder.mkdir(parents=True, exist_ok=options.output is not None)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DataError(f"cannot write to {folder}: {error.strerror}") from error
    return folder
