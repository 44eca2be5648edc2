"""Draws stored runs side by side, each time beside its floor."""

import io
import itertools
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image

from harness.comparison import Row, Times, rows_of, times_of
from harness.results import Run

STYLE: dict[Any, Any] = {"font.size": 7.5, "text.parse_math": False}
_ROW_INCHES, _PANEL_INCHES, _LETTER_INCHES = 0.135, 2.5, 0.07
_DPI, _N_COLOURS = 110, 64


def _label_rows(panel: Axes, rows: list[Row]) -> None:
    panel.set_axis_off()
    for index, (workload, kernel) in enumerate(rows):
        if index == 0 or rows[index - 1][0] != workload:
            panel.text(0, index, workload, va="center", weight="bold")
        panel.text(1, index, kernel, va="center", ha="right")


def _shade_workloads(panel: Axes, rows: list[Row]) -> None:
    groups = [list(group) for _, group in itertools.groupby(range(len(rows)), lambda index: rows[index][0])]
    for group in groups[::2]:
        panel.axhspan(group[0] - 0.5, group[-1] + 0.5, color="0.94", linewidth=0, zorder=0)


def _draw_run(panel: Axes, times: Times, rows: list[Row], peers: list[str]) -> None:
    ours = times.get("kmlip", {})
    heights, floors = list(map(rows.index, ours)), [time.floor_ms for time in ours.values()]
    medians = [time.ms for time in ours.values()]
    panel.hlines(heights, floors, medians, color="C0", linewidth=0.8)
    panel.plot(floors, heights, "|", color="black", markersize=6, label="floor")
    panel.plot(medians, heights, "o", color="C0", markersize=4, label="kmlip", zorder=3)
    for height, time in zip(heights, ours.values(), strict=True):
        ratio = f"{time.over_floor:.{1 if time.over_floor < 100 else 0}f}×"
        panel.text(1.02, height, ratio, va="center", color="C0", transform=panel.get_yaxis_transform())
    for index, peer in enumerate(peers):
        if theirs := times.get(peer):
            points = [time.ms for time in theirs.values()], list(map(rows.index, theirs))
            panel.plot(*points, "s^Dv"[index % 4], color=f"C{1 + index % 9}", markersize=3.5, label=peer)

    panel.set(xscale="log", xlabel="ms", yticks=[])
    low, high = panel.get_xlim()
    panel.set_xlim(low, max(high, 10 * low))  # A whole decade, so that the axis has a labelled tick.
    panel.xaxis.set(major_locator=LogLocator(numticks=7), minor_locator=NullLocator(), major_formatter="{x:g}")
    panel.grid(axis="x", color="0.8", linewidth=0.5)


def _figure_of(runs: dict[str, Run]) -> Figure:
    times = [times_of(run) for run in runs.values()]
    rows = rows_of(times)
    peers = list(dict.fromkeys(side for sides in times for side in sides if side != "kmlip"))
    longest = max(len(workload) + len(kernel) for workload, kernel in rows)
    widths = [0.2 + _LETTER_INCHES * longest, *[_PANEL_INCHES] * len(runs)]
    figure = Figure(figsize=(sum(widths), 1.4 + _ROW_INCHES * len(rows)), layout="constrained")
    labels, *panels = figure.subplots(1, len(widths), sharey=True, width_ratios=widths)
    _label_rows(labels, rows)
    for panel, (label, run), sides in zip(panels, runs.items(), times, strict=True):
        heading = [] if label == run.build["backend"] else [label]
        panel.set_title("\n".join(heading + textwrap.wrap(run.describe(), 36)), fontsize="medium")
        _shade_workloads(panel, rows)
        _draw_run(panel, sides, rows, peers)
    labels.set_ylim(len(rows) - 0.5, -0.5)
    lines = {str(line.get_label()): line for panel in panels for line in panel.lines}
    title = "The figures are kmlip's time over its floor."
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=2 * len(widths), title=title, frameon=False)
    return figure


def save(figure: Figure, path: Path) -> None:
    if path.suffix != ".png":
        figure.savefig(path)
        return
    figure.savefig(full_colour := io.BytesIO(), dpi=_DPI, format="png")
    # A palette makes the file much smaller.
    Image.open(full_colour).convert("RGB").quantize(_N_COLOURS, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def plot(runs: dict[str, Run], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        save(_figure_of(runs), path)
