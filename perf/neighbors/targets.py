"""The speed that the neighbour search and the row operators aim for, and how a run compares."""

from collections.abc import Iterator

from harness.results import Result, Run, Verdict, at_least, at_most

# The target speed-up over the fastest peer. On a CPU, every list has the same target, also with by_second.
_GPU_SPEEDUPS = {
    **{(name, "list"): 2.0 for name in ("fcc", "water-box")},
    **{(name, "list"): 1.3 for name in ("fcc-float64", "water-box-float64")},
    **{(name, "list"): 1.5 for name in ("1C17", "6W8H")},
    ("1C17-rows", "gather_rows"): 1,
    ("1C17-rows", "gather_rows backward"): 2,
    ("one-segment", "segment_sum"): 1,
}
_CPU_SPEEDUP = 2
_H100_MILLISECONDS = {("fcc-256x500", "list"): 0.40, ("fcc-256x108", "captured list"): 0.10}
_H100_REPLAY_OF_FCC = 0.75
_TIME_PER_ATOM_OVER_FCC = {"fcc-10M": 1.3, "fcc-shuffled": 2}
_TIME_OVER_FULL_LIST = {"half list": 1, "64 nearest": 2, "Verlet step": 1 / 3}
_BY_SECOND, _BY_SECOND_ALLOWANCE = " with by_second", 1.5

_Ours = dict[tuple[str, str], Result]


def _with_allowances(ours: _Ours, workload: str, kernel: str) -> Iterator[tuple[Result, float]]:
    for suffix, allowance in (("", 1), (_BY_SECOND, _BY_SECOND_ALLOWANCE)):
        if result := ours.get((workload, kernel + suffix)):
            yield result, allowance


def _against_peers(run: Run, ours: _Ours, targets: dict[tuple[str, str], float]) -> Iterator[Verdict]:
    for key, target in targets.items():
        peers = [peer for peer in run.results if (peer.workload, peer.kernel) == key and peer.implementation != "kmlip"]
        if fastest := min(peers, key=lambda peer: peer.median_ms, default=None):
            for result, allowance in _with_allowances(ours, *key):
                measure = f"{result.kernel}, over {fastest.implementation}"
                least = target / allowance if run.on_gpu else target
                yield at_least(key[0], measure, least, fastest.median_ms / result.median_ms)


def _without_peers(ours: _Ours) -> Iterator[Verdict]:
    for key, target in _H100_MILLISECONDS.items():
        for result, allowance in _with_allowances(ours, *key):
            yield at_most(key[0], f"{result.kernel}, on an H100", target * allowance, result.median_ms, " ms")
    if replay := ours.get(("fcc", f"captured list{_BY_SECOND}")):
        yield at_most("fcc", f"{replay.kernel}, on an H100", _H100_REPLAY_OF_FCC, replay.median_ms, " ms")
    if base := ours.get(("fcc", "list")):
        for workload, target in _TIME_PER_ATOM_OVER_FCC.items():
            for result, allowance in _with_allowances(ours, workload, "list"):
                ratio = result.median_ms / result.atoms / (base.median_ms / base.atoms)
                yield at_most(workload, f"{result.kernel}, time per atom over fcc's list", target * allowance, ratio)
    parts = [ours.get((workload, "list")) for workload in ("1C17", "conformers-13")]
    if all(parts):
        apart = sum(part.median_ms for part in parts if part)
        for result, allowance in _with_allowances(ours, "1C17+conformers-13", "list"):
            measure = f"{result.kernel}, time over the two lists apart"
            yield at_most(result.workload, measure, allowance, result.median_ms / apart)
    for kernel, target in _TIME_OVER_FULL_LIST.items():
        if (form := ours.get(("water-box", kernel))) and (full := ours.get(("water-box", "list"))):
            yield at_most("water-box", f"{kernel}, time over the full list's", target, form.median_ms / full.median_ms)


def verdicts(run: Run) -> list[Verdict]:
    ours = {(result.workload, result.kernel): result for result in run.results if result.implementation == "kmlip"}
    if not run.on_gpu:
        return list(_against_peers(run, ours, {key: _CPU_SPEEDUP for key in ours if key[1] == "list"}))
    return [*_against_peers(run, ours, _GPU_SPEEDUPS), *_without_peers(ours)]
