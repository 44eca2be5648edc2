"""Turns stored benchmark results, from the Python or C++ benchmarks, into one table and one plot."""

import argparse
from pathlib import Path

from harness.comparison import Row, Times, rows_of, times_of
from harness.plot import plot
from harness.results import Run, markdown_table

_CAPTION = "Median times in ms. A spread is the range between the quartiles; for the three sums, the spreads are added."


def table(times: dict[str, Times]) -> str:
    columns: dict[str, dict[Row, float]] = {}
    for label, sides in times.items():
        for side, side_times in sides.items():
            columns[f"{label}: {side}"] = {row: time.ms for row, time in side_times.items()}
            columns[f"{label}: {side} spread"] = {row: time.spread_ms for row, time in side_times.items()}
        ours = sides.get("kmlip", {})
        columns[f"{label}: floor"] = {row: time.floor_ms for row, time in ours.items()}
        columns[f"{label}: kmlip over floor"] = {row: time.over_floor for row, time in ours.items()}
    rows = ([*row, *(column.get(row) for column in columns.values())] for row in rows_of(times.values()))
    return markdown_table(["workload", "kernel", *columns], rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="FILE", help="each gets a panel, under the file's name")
    add("--plot", type=Path, default=Path("comparison.png"), metavar="FILE", help="default: %(default)s")
    options = parser.parse_args(arguments)
    distinct_stems = len({path.stem for path in options.results}) == len(options.results)
    try:
        runs = {path.stem if distinct_stems else str(path): Run.load(path) for path in options.results}
        times = {label: times_of(run) for label, run in runs.items()}
        print(*(f"- {label}: {run.describe()}" for label, run in runs.items()), sep="\n")
        print("", _CAPTION, "", table(times), sep="\n")
        plot(runs, options.plot)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
