"""The speed and memory that the AEV aims for, and how a run compares."""

from collections.abc import Iterator

from harness.results import Result, Run, Verdict, at_least, at_most

PASSES = ("forward", "backward", "double backward")
REPLAY, _H100_REPLAY_MS = "all three, captured", 1.6

# The target speed-up over TorchANI's fastest strategy, for the total time of the three passes.
_GPU_SPEEDUPS = {"conformers-13": 3, "conformers-28": 3, "conformers-50": 3, "1C17": 3, "water-box": 5}
_EACH_PASS, _CAPTURED, _CPU_SPEEDUP, _ENSEMBLE = 2, 10, 15, 3

_Side = dict[str, Result]


def _added(side: _Side) -> float:
    return sum(side[kernel].median_ms for kernel in PASSES)


def _compared(name: str, ours: _Side, peers: list[_Side], on_gpu: bool) -> Iterator[Verdict]:
    theirs = min(peers, key=_added)
    over = f"over {theirs['forward'].implementation}"

    def speedup(kernel: str) -> float:
        return min(peer[kernel].median_ms for peer in peers) / ours[kernel].median_ms

    if name in _GPU_SPEEDUPS:
        target = _GPU_SPEEDUPS[name] if on_gpu else _CPU_SPEEDUP
        yield at_least(name, f"three passes, {over}", target, _added(theirs) / _added(ours))
    if not on_gpu:
        return
    if name == "one-molecule":
        yield at_least(name, f"captured forward and backward, {over}", _CAPTURED, speedup("forward and backward"))
    elif name != "water-box":
        yield at_least(name, "the pass that gains least, over the fastest peer", _EACH_PASS, min(map(speedup, PASSES)))
    peaks = [max(result.peak_mib or 0 for result in side.values()) for side in (theirs, ours)]
    yield at_least(name, f"peak memory saved, {over}", 1, peaks[0] / peaks[1])


def verdicts(run: Run) -> list[Verdict]:
    found: list[Verdict] = []
    for name, sides in run.by_workload().items():
        ours = sides.pop("kmlip")
        if REPLAY in ours:
            found.append(at_most(name, f"{REPLAY}, on an H100", _H100_REPLAY_MS, ours[REPLAY].median_ms, " ms"))
        if sides and "forward" in ours:
            found += _compared(name, ours, list(sides.values()), run.on_gpu)
        elif sides and name == "water-box-ensemble" and run.on_gpu:
            mine, *theirs = (side["energy and forces"].median_ms for side in (ours, *sides.values()))
            found.append(at_least(name, "eight networks, over cuAEV", _ENSEMBLE, min(theirs) / mine))
    return found
