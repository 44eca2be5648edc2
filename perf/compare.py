"""Turns stored benchmark results, from either harness, into one table and one plot."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from harness.results import SUMS, Result, Run, markdown_table, total_ms

Row = tuple[str, str]  # The workload, and a kernel or TOTAL.
Times = dict[str, dict[Row, float]]  # By column.
TOTAL = "three sums"


def times_of(runs: dict[str, Run]) -> Times:
    """A column for each implementation of each run, and one for the run's floor."""
    times: Times = {}
    for label, run in runs.items():
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in run.results:
            named = result.dtype == "float32" or result.dtype in result.workload
            workload = result.workload if named else f"{result.workload}-{result.dtype}"
            groups.setdefault((result.implementation, workload), []).append(result)
        for field in ("median_ms", "floor_ms"):
            for (implementation, workload), results in groups.items():
                column = times.setdefault(f"{label}: {implementation if field == 'median_ms' else 'floor'}", {})
                column |= {
                    (workload, result.kernel): getattr(result, field) for result in results if result.kernel in SUMS
                }
                if total := total_ms(results, field):
                    column[workload, TOTAL] = total
    return times


def rows_of(times: Times) -> list[Row]:
    present = {row: None for column in times.values() for row in column}
    workloads = dict.fromkeys(workload for workload, _ in present)
    return [(workload, kernel) for workload in workloads for kernel in (*SUMS, TOTAL) if (workload, kernel) in present]


def table(times: Times) -> str:
    rows = ([*row, *(column.get(row) for column in times.values())] for row in rows_of(times))
    return markdown_table(["workload", "kernel", *times], rows)


def plot(times: Times, path: Path) -> None:
    workloads = list(dict.fromkeys(workload for workload, _ in rows_of(times)))
    figure = Figure(figsize=(12, 1.8 + 0.35 * len(workloads)), layout="constrained")
    panels = figure.subplots(1, len(SUMS) + 1, sharey=True, sharex=True)
    for panel, kernel in zip(panels, (*SUMS, TOTAL), strict=True):
        for index, (label, column) in enumerate(times.items()):
            rows = [row for row in column if row[1] == kernel]
            marker = "|" if label.endswith(": floor") else "osD^"[index // 10 % 4]
            places = [workloads.index(workload) for workload, _ in rows]
            panel.plot([column[row] for row in rows], places, marker, color=f"C{index % 10}", markersize=8)
        panel.set(xscale="log", title=kernel, xlabel="ms")
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(workloads)), workloads, parse_math=False)
    panels[0].invert_yaxis()
    legend = figure.legend(panels[0].lines, list(times), loc="outside lower center", ncols=min(len(times), 4))
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="FILE")
    parser.add_argument(
        "--plot", type=Path, default=Path("comparison.png"), metavar="FILE", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    distinct_stems = len({path.stem for path in options.results}) == len(options.results)
    try:
        runs = {path.stem if distinct_stems else str(path): Run.load(path) for path in options.results}
        times = times_of(runs)
        if not times:
            raise ValueError("the files hold no results")
        print(
            *(f"- {label}: {run.describe()}" for label, run in runs.items()),
            "",
            "Median times in ms.",
            "",
            table(times),
            sep="\n",
        )
        plot(times, options.plot)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
