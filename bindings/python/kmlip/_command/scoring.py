"""Reports a model's errors for each file and each config_type, as a table and as JSON, with a parity plot."""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kmlip import data
from kmlip._base.storage import replacing, write_whole
from kmlip._command.options import add_device_options, add_read_options, model_of, output_folder, read_options
from kmlip.data import DataError
from kmlip.train import Errors
from kmlip.train._calling import expect_known_elements
from kmlip.train._evaluation import Comparison, comparisons
from kmlip.train._reports import QUANTITIES

_FORMAT, _VERSION = "kmlip-errors", 1
_UNITS = {"energy": "eV/atom", "force": "eV/Å", "stress": "eV/Å³"}
_MOST_POINTS = 20_000
_NO_CONFIG_TYPE = "(none)"


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("files", nargs="+", type=Path, metavar="FILE", help="labelled frames")
    add("--output", type=Path, metavar="FOLDER", help="for errors.json and parity.png (default: a new folder in runs/)")
    add_device_options(parser)
    add_read_options(parser)


def run(options: argparse.Namespace) -> None:
    model = model_of(options)
    frames = data.read(dict.fromkeys(options.files), **read_options(vars(options)))
    print(frames, flush=True)
    expect_known_elements(model, frames)
    folder = output_folder(options.output, "test")

    sums = {kind: np.zeros((len(names), 3, 3)) for kind, (names, _) in frames._groups().items()}
    points = _Points([len(frames), 3 * int(frames.sizes.sum()), 6 * int(frames._has_stress().sum())])
    for part in comparisons(model, frames):
        by_frame = part.sums()
        for kind, (_, groups) in part.frames._groups().items():
            np.add.at(sums[kind], groups, by_frame)
        points.add(part)
    if not np.isfinite(sums["files"]).all():
        raise DataError(f"{options.model} gives results that are not finite")
    errors = {
        kind: dict(zip(names, map(Errors.of, sums[kind]), strict=True)) for kind, (names, _) in frames._groups().items()
    }
    if list(errors["config_types"]) == [""]:
        errors["config_types"] = {}
    total = Errors.of(sums["files"].sum(0))

    _print_table(errors, total)
    stored = {kind: {name: row._asdict() for name, row in rows.items()} for kind, rows in errors.items()}
    contents = {"format": _FORMAT, "version": _VERSION, "model": str(options.model), "units": _UNITS}
    text = json.dumps(contents | {"all": total._asdict(), **stored}, indent=1)
    write_whole(folder / "errors.json", f"{text}\n".encode())
    points.plot(folder / "parity.png")
    print(f"Saved {folder / 'errors.json'} and {folder / 'parity.png'}")


def _print_table(errors: dict[str, dict[str, Errors]], total: Errors) -> None:
    def shown(name: str) -> str:
        return (name if name.isprintable() else repr(name)) or _NO_CONFIG_TYPE

    rows = [(shown(name), row) for name, row in errors["files"].items()]
    rows += [(f"config_type {shown(name)}", row) for name, row in errors["config_types"].items()]
    rows += [("all", total)] if len(rows) > 1 else []
    kinds = [kind for kind in range(len(QUANTITIES)) if total[1 + 2 * kind] is not None]
    width = max(len(name) for name, _ in rows)
    print(" " * (width + 8), *(f"{f'{QUANTITIES[kind][0]}, {QUANTITIES[kind][1]}':>19}" for kind in kinds))
    print(f"{'frames':>{width + 8}}", *[f"{'RMSE':>9} {'MAE':>9}"] * len(kinds))
    for name, row in rows:
        values = [(value, QUANTITIES[kind][2]) for kind in kinds for value in row[1 + 2 * kind : 3 + 2 * kind]]
        cells = (f"{'-':>9}" if value is None else f"{1000 * value:9.{digits}f}" for value, digits in values)
        print(f"{name:{width}} {row.n_frames:7}", *cells)


class _Points:
    """A random share of the labels and results, so that the plot's cost does not grow with the data."""

    def __init__(self, counts: list[int]) -> None:
        self._shares = [_MOST_POINTS / count if count else math.inf for count in counts]
        self._found: list[list[NDArray[np.float64]]] = [[] for _ in counts]
        self._generator = np.random.default_rng(0)

    def add(self, part: Comparison) -> None:
        for found, share, labels, results in zip(self._found, self._shares, part.labels, part.results, strict=True):
            chosen = ~np.isnan(labels) & (self._generator.random(labels.shape) < share)
            found.append(np.stack([labels[chosen], results[chosen]]))

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        joined = zip(_UNITS.items(), (np.concatenate(found, 1) for found in self._found), strict=True)
        panels = [(f"{name} ({unit})", points) for (name, unit), points in joined if points.size]
        figure = Figure(figsize=(4.2 * len(panels), 4), layout="constrained")
        for place, (title, points) in enumerate(panels, start=1):
            panel = figure.add_subplot(1, len(panels), place, title=title, xlabel="label", ylabel="model", aspect=1)
            ends = [points.min(), points.max()]
            panel.plot(ends, ends, color="grey", linewidth=0.8)
            panel.plot(*points, ".", markersize=3, alpha=0.5)
            panel.locator_params(nbins=5)
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=120)
