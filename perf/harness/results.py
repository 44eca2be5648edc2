"""The stored form of benchmark results, which the C++ benchmark writes too, and their tables."""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

FORMAT = "kmlip-benchmark"
VERSION = 1
SUMS = ("envsum", "sensesum", "featsum")


@dataclass
class Result:
    workload: str
    dtype: str
    kernel: str
    implementation: str
    atoms: int
    pairs: int
    sensitivities: int
    features: int
    median_ms: float
    spread_ms: float
    floor_ms: float
    peak_mib: float | None
    launches: int | None
    error: float

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) for text in (self.workload, self.dtype, self.kernel, self.implementation)):
            raise TypeError("workload, dtype, kernel and implementation must be text")
        for name in ("median_ms", "floor_ms"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise TypeError(f"{name} must be a positive number; got {value!r}")
        if not isinstance(self.spread_ms, int | float) or not 0 <= self.spread_ms < math.inf:
            raise TypeError(f"spread_ms must be a number that is not negative; got {self.spread_ms!r}")

    @property
    def over_floor(self) -> float:
        return self.median_ms / self.floor_ms


@dataclass
class Run:
    harness: str
    build: dict[str, Any]
    hardware: dict[str, Any]
    results: list[Result]

    @property
    def on_gpu(self) -> bool:
        return self.hardware["threads"] is None

    def by_workload(self) -> dict[str, dict[str, dict[str, Result]]]:
        """The results by workload, implementation and kernel."""
        found: dict[str, dict[str, dict[str, Result]]] = {}
        for result in self.results:
            found.setdefault(result.workload, {}).setdefault(result.implementation, {})[result.kernel] = result
        return found

    def describe(self) -> str:
        count = self.hardware["threads"]
        threads = "" if self.on_gpu else f", {count} thread{'s' * (count != 1)}"
        return f"{self.build['backend']} on {self.hardware['device']}{threads} ({self.harness} harness)"

    def save(self, path: Path) -> None:
        from kmlip._base.storage import write_whole  # Here, so that perf/compare.py needs no kmlip.

        text = json.dumps({"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}, indent=1)
        write_whole(path, f"{text}\n".encode())

    @classmethod
    def load(cls, path: Path) -> "Run":
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not JSON: {error}") from None
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise ValueError(f"{path} is not a kmlip benchmark result")
        if stored.get("version") != VERSION:
            raise ValueError(f"{path} has format {stored.get('version')!r}, and this kmlip reads format {VERSION}")
        try:
            run = cls(
                stored["harness"], stored["build"], stored["hardware"], [Result(**row) for row in stored["results"]]
            )
            run.describe()
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} has a missing or malformed field: {error}") from None
        if not run.results:
            raise ValueError(f"{path} holds no results")
        return run


class Verdict(NamedTuple):
    """A row of the report: a target, and whether the run met it."""

    workload: str
    measure: str
    target: str
    measured: str
    met: bool


def at_least(workload: str, measure: str, target: float, measured: float) -> Verdict:
    return Verdict(workload, measure, f"≥ {target:.3g}×", f"{measured:.2f}×", measured >= target)


def at_most(workload: str, measure: str, target: float, measured: float, unit: str = "×") -> Verdict:
    return Verdict(workload, measure, f"≤ {target:.3g}{unit}", f"{measured:.3g}{unit}", measured <= target)


def total_ms(results: Iterable[Result], field: str = "median_ms") -> float | None:
    """The total of `field` over the three sums, or None if one of them is missing."""
    times = {result.kernel: getattr(result, field) for result in results}
    if all(kernel in times for kernel in SUMS):
        return float(sum(times[kernel] for kernel in SUMS))
    return times.get("all")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def text_of(cell: object) -> str:
        if isinstance(cell, float):
            return f"{cell:.{4 if cell < 0.1 else 3 if cell < 10 else 1}f}"
        return "" if cell is None else " ".join(str(cell).split()).replace("|", "\\|")

    cells = [[text_of(cell) for cell in row] for row in [header, *rows]]
    widths = [max(len(cell) for cell in column) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
