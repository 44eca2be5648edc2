"""Turns stored benchmark results, from either harness, into one table and one plot."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from harness.results import Result, Run, markdown_table, total_ms

Row = tuple[str, str]  # The workload, and a kernel or TOTAL.
Times = dict[str, dict[Row, float]]  # By column.
TOTAL = "three sums"


def times_of(runs: dict[str, Run]) -> Times:
    """A column for each implementation of each run, and one for the run's floor."""
    times: Times = {}
    for label, run in runs.items():
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in run.results:
            named = run.harness == "python" or result.dtype == "float32"
            workload = result.workload if named else f"{result.workload}-{result.dtype}"
            groups.setdefault((result.implementation, workload), []).append(result)
        for field in ("median_ms", "floor_ms"):
            for (implementation, workload), results in groups.items():
                column = times.setdefault(f"{label}: {implementation if field == 'median_ms' else 'floor'}", {})
                column |= {
                    (workload, result.kernel): getattr(result, field) for result in results if result.kernel != "all"
                }
                if total := total_ms(results, field):
                    column[workload, TOTAL] = total
    return times


def rows_of(times: Times) -> list[Row]:
    present = {row: None for column in times.values() for row in column}
    workloads = dict.fromkeys(workload for workload, _ in present)
    return [row for workload in workloads for row in present if row[0] == workload]


def table(times: Times) -> str:
    rows = ([*row, *(column.get(row) for column in times.values())] for row in rows_of(times))
    return markdown_table(["workload", "kernel", *times], rows)


def plot(times: Times, path: Path) -> None:
    rows = rows_of(times)
    figure = Figure(figsize=(10, 1.5 + 0.25 * len(rows) + 0.1 * len(times)), layout="constrained")
    panel = figure.add_subplot(xscale="log", xlabel="ms")
    for index, (label, column) in enumerate(times.items()):
        marker = "|" if label.endswith(": floor") else "osD^"[index // 10 % 4]
        panel.plot(list(column.values()), list(map(rows.index, column)), marker, color=f"C{index % 10}", markersize=8)
    panel.grid(alpha=0.3)
    panel.set_yticks(range(len(rows)), [": ".join(row) for row in rows], parse_math=False)
    panel.invert_yaxis()
    legend = figure.legend(panel.lines, list(times), loc="outside lower center", ncols=min(len(times), 3))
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
