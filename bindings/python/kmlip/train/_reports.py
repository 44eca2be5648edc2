"""A run's progress, as lines and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from kmlip._base.storage import replacing

Rmses = tuple[float | None, ...]

# In the order of Rmses. Errors are shown in thousandths of eV.
QUANTITIES = (("energy", "meV/atom", 2), ("force", "meV/Å", 1), ("stress", "meV/Å³", 2))


class Report(NamedTuple):
    """The RMSEs of the energy per atom, the forces and the stress, in eV and Å. One with no labels is None."""

    step: int
    train: Rmses  #: Over the batches since the last report.
    valid: Rmses


def rmses_of(squares: Tensor) -> Rmses:
    """Takes a row of summed squared errors over a row of their counts."""
    found = [(total / count) ** 0.5 if count else None for total, count in squares.T.tolist()]
    return (*found, None)[: len(QUANTITIES)]


def in_words(errors: Rmses) -> str:
    named = zip(QUANTITIES, errors, strict=True)
    return ", ".join(f"{name} {1000 * e:.{digits}f} {unit}" for (name, unit, digits), e in named if e is not None)


def heading(n_quantities: int) -> str:
    width, units = 10 * n_quantities, "".join(f"{unit:>10}" for _, unit, _ in QUANTITIES[:n_quantities])
    return f"{'':7}{'training RMSE':>{width}}  {'held-out RMSE':>{width}}\n{'step':>7}{units}  {units}"


def line_of(report: Report, n_quantities: int) -> str:
    def cells(errors: Rmses) -> str:
        shown = zip(QUANTITIES[:n_quantities], errors, strict=False)
        return "".join(f"{'-':>10}" if e is None else f"{1000 * e:10.{digits}f}" for (*_, digits), e in shown)

    return f"{report.step:7}{cells(report.train)}  {cells(report.valid)}"


def plot_learning_curve(reports: Sequence[Report], path: Path) -> None:
    from matplotlib.figure import Figure

    kinds = [kind for kind in range(len(QUANTITIES)) if any(report.train[kind] is not None for report in reports)]
    figure = Figure(figsize=(4.5 * len(kinds), 3.6), layout="constrained")
    for place, kind in enumerate(kinds, start=1):
        name, unit, _ = QUANTITIES[kind]
        panel = figure.add_subplot(1, len(kinds), place, xlabel="step", ylabel=f"{name} RMSE ({unit})", yscale="log")
        for label, side in (("training", 1), ("held out", 2)):
            sides = [(report.step, (report.train, report.valid)[side - 1][kind]) for report in reports]
            if points := [(step, 1000 * error) for step, error in sides if error is not None]:
                panel.plot(*zip(*points, strict=True), ".-", label=label)
        panel.grid(which="both", alpha=0.3)
        panel.legend()
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120)
