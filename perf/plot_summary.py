"""Draws the table of jobs in docs/performance.md, so that the plot holds no figures of its own."""

import argparse
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from harness.plot import STYLE, save

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PLOT = PAGE.with_suffix("") / "summary.png"
_RANGE = re.compile(r"(\d+(?:\.\d+)?)(?: to (\d+(?:\.\d+)?))?")


class Job(NamedTuple):
    name: str
    cells: dict[str, str]  # By hardware: a speed-up, a range of them, a remark such as "not recorded", or nothing.


def range_in(cell: str) -> tuple[float, float] | None:
    """The lowest and highest speed-up in a cell, or None if the cell has no figure."""
    if not any(map(str.isdigit, cell)):
        return None
    if match := _RANGE.fullmatch(cell):
        low, high = float(match[1]), float(match[2] or match[1])
        if 0 < low <= high:
            return low, high
    raise ValueError(f"a speed-up must be a positive number, or a range such as '2.1 to 3'; got {cell!r}")


def jobs_in(markdown: str) -> list[Job]:
    """Reads the table whose columns are the job, the library that it is compared with, and each kind of hardware."""
    lines = itertools.dropwhile(lambda line: not line.startswith("| Job |"), markdown.splitlines())
    table = itertools.takewhile(lambda line: line.startswith("|"), lines)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table]
    if len(rows) < 3:
        raise ValueError("there is no table of jobs, whose first column is headed 'Job'")
    header, _, *body = rows
    jobs = []
    for row in body:
        name = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", row[0]).replace("`", "")
        if len(row) != len(header):
            raise ValueError(f"the row {name!r} must have {len(header)} cells; got {len(row)}")
        jobs.append(Job(name, dict(zip(header[2:], row[2:], strict=True))))
    return jobs


def figure_of(jobs: list[Job]) -> Figure:
    figure = Figure(figsize=(7, 0.8 + 0.28 * len(jobs)), layout="constrained")
    panel = figure.add_subplot(xscale="log", xlabel="times as fast as the other library")
    hardware = list(jobs[0].cells)
    styles = [{"color": f"C{index}", "marker": "os^D"[index % 4]} for index in range(len(hardware))]
    for row, job in enumerate(jobs):
        if row % 2 == 0:
            panel.axhspan(row - 0.5, row + 0.5, color="0.94", linewidth=0, zorder=0)
        for index, cell in enumerate(job.cells.values()):
            height, color = row + 0.88 * ((index + 0.5) / len(hardware) - 0.5), styles[index]["color"]
            if ends := range_in(cell):
                panel.plot(ends, [height] * 2, color=color, marker=styles[index]["marker"], markersize=4, linewidth=2)
            end = (ends[1] if ends else 1, height)
            panel.annotate(cell, end, (5, 0), textcoords="offset points", va="center", color=color, fontsize="small")

    panel.axvline(1, color="black", linewidth=0.8)
    panel.set_xlim(right=1.5 * panel.get_xlim()[1])  # Leaves room for the label of the largest range.
    panel.set_ylim(len(jobs) - 0.5, -0.5)
    panel.set_yticks(range(len(jobs)), [job.name for job in jobs])
    panel.tick_params(axis="y", length=0)
    panel.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator(), major_formatter="{x:g}×")
    panel.grid(axis="x", color="0.85", linewidth=0.5)
    keys = [Line2D([], [], color=style["color"], marker=style["marker"], markersize=4) for style in styles]
    panel.legend(keys, hardware, loc="upper right")
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=PAGE, metavar="FILE", help="default: docs/performance.md")
    parser.add_argument("--plot", type=Path, default=PLOT, metavar="FILE", help="default: docs/performance/summary.png")
    options = parser.parse_args(arguments)
    try:
        with matplotlib.rc_context(STYLE):
            save(figure_of(jobs_in(options.page.read_text(encoding="utf-8"))), options.plot)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
