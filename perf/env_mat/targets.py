"""The speed that the environment matrix aims for, and how a run compares."""

from collections.abc import Iterator

from harness.results import Result, Run, Verdict, at_least, at_most

WITH_SEARCH, GIVEN_TABLE, WITH_DERIV = "search, matrix and gradient", "matrix and gradient", "search and deriv"
FEWEST_FRAMES = 16

_SPEEDUPS = {(WITH_SEARCH, True): 10, (GIVEN_TABLE, True): 3, (WITH_SEARCH, False): 20, (GIVEN_TABLE, False): 3}
_MAX_TIME_OVER_FLOOR = 4


def _judged(ours: Result, results: list[Result], on_gpu: bool) -> Iterator[Verdict]:
    alike = [result for result in results if (result.kernel, result.dtype) == (ours.kernel, ours.dtype)]
    peers = [result for result in alike if result.workload == ours.workload and result is not ours]
    if peers and (ours.kernel, on_gpu) in _SPEEDUPS:
        theirs = min(peers, key=lambda result: result.median_ms)
        measure = f"{ours.kernel}, over {theirs.implementation}"
        yield at_least(ours.workload, measure, _SPEEDUPS[ours.kernel, on_gpu], theirs.median_ms / ours.median_ms)
    if ours.kernel != WITH_DERIV or not on_gpu or ours.workload.startswith(f"water-{FEWEST_FRAMES}"):
        return
    yield at_most(ours.workload, "over the time to write", _MAX_TIME_OVER_FLOOR, ours.over_floor)
    for few in alike:
        if few.workload.startswith(f"water-{FEWEST_FRAMES}") and few.launches and ours.launches:
            yield at_most(ours.workload, "launches", few.launches, ours.launches, unit="")


def verdicts(run: Run) -> list[Verdict]:
    ours = [result for result in run.results if result.implementation == "kmlip"]
    return [verdict for result in ours for verdict in _judged(result, run.results, run.on_gpu)]
