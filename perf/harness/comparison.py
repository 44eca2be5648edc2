"""Arranges the results of several runs in the same rows."""

from collections.abc import Iterable
from typing import NamedTuple

from harness.results import Result, Run, total_ms

TOTAL = "three sums"


class Time(NamedTuple):
    ms: float
    spread_ms: float
    floor_ms: float

    @property
    def over_floor(self) -> float:
        return self.ms / self.floor_ms


Row = tuple[str, str]  # The workload, and a kernel or TOTAL.
Times = dict[str, dict[Row, Time]]  # By implementation.


def times_of(run: Run) -> Times:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in run.results:
        named = run.harness == "python" or result.dtype == "float32"
        workload = result.workload if named else f"{result.workload}-{result.dtype}"
        groups.setdefault((result.implementation, workload), []).append(result)
    times: Times = {}
    for (implementation, workload), results in groups.items():
        rows = times.setdefault(implementation, {})
        for one in results:
            if one.kernel != "all":
                rows[workload, one.kernel] = Time(one.median_ms, one.spread_ms, one.floor_ms)
        if (total := total_ms(results)) and (floor := total_ms(results, "floor_ms")):
            rows[workload, TOTAL] = Time(total, total_ms(results, "spread_ms") or 0.0, floor)
    return times


def rows_of(runs: Iterable[Times]) -> list[Row]:
    """All rows of the runs, in order of first appearance, with each workload's rows together."""
    present = {row: None for times in runs for rows in times.values() for row in rows}
    workloads = dict.fromkeys(workload for workload, _ in present)
    return [row for workload in workloads for row in present if row[0] == workload]
