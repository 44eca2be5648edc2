"""The speed and memory that a training step aims for, and how a run compares."""

from collections.abc import Iterator

from harness.results import Result, Run, Verdict, at_least

# The target speed-up of a step over hippynn.
_GPU_SPEEDUPS = {
    "eager": {"order0": 1.5, "order1": 2.3, "order2": 4, "hop": 2},
    "captured": {"order0": 1.7, "order1": 3.2, "order2": 5.5},
}
_CPU_SPEEDUPS = {"eager": {"order0": 2.0, "order1": 3, "order2": 5}}
_MEMORY_SAVINGS = {"molecules-order0": 1, "molecules-order1": 2, "molecules-order2": 4}


def _compared(ours: Result, theirs: Result, on_gpu: bool) -> Iterator[Verdict]:
    name, over = ours.workload, f"over {theirs.implementation}"
    if target := (_GPU_SPEEDUPS if on_gpu else _CPU_SPEEDUPS).get(ours.kernel, {}).get(name.rsplit("-", 1)[1]):
        yield at_least(name, f"{ours.kernel}, {over}", target, theirs.median_ms / ours.median_ms)
    if on_gpu and ours.kernel == "eager" and name in _MEMORY_SAVINGS and ours.peak_mib and theirs.peak_mib:
        yield at_least(name, f"peak memory saved, {over}", _MEMORY_SAVINGS[name], theirs.peak_mib / ours.peak_mib)


def verdicts(run: Run) -> list[Verdict]:
    ours = {(result.workload, result.kernel): result for result in run.results if result.implementation == "kmlip"}
    return [
        verdict
        for theirs in run.results
        if theirs.implementation != "kmlip"
        for verdict in _compared(ours[theirs.workload, theirs.kernel], theirs, run.on_gpu)
    ]
