"""The speed and memory that the three sums aim for, and how a run compares."""

from collections.abc import Iterator

from harness.results import SUMS, Result, Run, Verdict, at_least, at_most, total_ms

# The target speed-up over the fastest peer, for the total time of the three sums.
_GPU_SPEEDUPS = {
    **dict.fromkeys(["small", "medium"], 4),
    **dict.fromkeys(["large", "water"], 5),
    **dict.fromkeys(["mega", "ultra", "giga"], 3),
    **dict.fromkeys(["large-float64", "mega-float64", "large-18x50", "mega-18x50", "large-shuffled"], 2),
}
_CPU_SPEEDUPS = {
    **dict.fromkeys(["medium", "large", "mega", "water"], 4),
    **dict.fromkeys(["medium-sparse", "large-sparse", "mega-sparse", "water-sparse"], 1),
}
_GPU_SPEEDUP_OF_EACH_KERNEL = 2
_H100_REPLAY_OF_WATER = 0.42
_ALLOCATOR_SLACK_MIB = 4  # Torch may hand out a block up to 2 MiB larger than each of two requests.


def _results_of(run: Run, workload: str) -> dict[str, list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for result in run.results:
        if result.workload == workload:
            grouped.setdefault(result.implementation, []).append(result)
    return grouped


def _against_peers(run: Run, workload: str, target: float, each_kernel: bool) -> Iterator[Verdict]:
    peers = _results_of(run, workload)
    ours = peers.pop("kmlip", [])
    totals = {name: total for name, results in peers.items() if (total := total_ms(results))}
    if not totals or not (our_total := total_ms(ours)):
        return
    fastest = min(totals, key=totals.__getitem__)
    yield at_least(workload, f"three sums, over {fastest}", target, totals[fastest] / our_total)
    if each_kernel:
        speedups = {
            mine.kernel: theirs.median_ms / mine.median_ms for mine, theirs in zip(ours, peers[fastest], strict=True)
        }
        weakest = min(speedups, key=speedups.__getitem__)
        yield at_least(
            workload, f"weakest sum ({weakest}), over {fastest}", _GPU_SPEEDUP_OF_EACH_KERNEL, speedups[weakest]
        )


def _scaling(run: Run) -> Iterator[Verdict]:
    results = _results_of(run, "large").get("kmlip", [])
    threaded, alone = total_ms(results), total_ms(_results_of(run, "large-one-thread").get("kmlip", []))
    if threaded and alone and not run.on_gpu:
        shape, threads = results[0], run.hardware["threads"]
        elements = shape.atoms * (shape.sensitivities + 1) * shape.features + shape.pairs * shape.sensitivities
        share = len(SUMS) * 4 * elements / threaded / 1e6 / run.hardware["bandwidth_gb_s"]
        met = alone / threaded >= threads / 2 or share >= 0.7
        yield Verdict(
            "large",
            f"{threads} threads over one, or share of bandwidth",
            f"{threads / 2:g}× or 70%",
            f"{alone / threaded:.2f}×, {share:.0%}",
            met,
        )


def _workspace(run: Run) -> Iterator[Verdict]:
    excess = []
    for result in run.results:
        if result.implementation == "kmlip" and result.kernel in SUMS and result.peak_mib is not None:
            rows = {
                "envsum": result.atoms * result.sensitivities * result.features,
                "sensesum": result.pairs * result.sensitivities,
            }
            output = rows.get(result.kernel, result.atoms * result.features)
            mib = (4 if result.dtype == "float32" else 8) / 2**20
            excess.append(result.peak_mib - (output + result.pairs * result.features) * mib)
    if excess:
        worst = max(excess)
        yield Verdict(
            "all",
            "peak memory beyond the result and one pairs × features buffer",
            "allocator rounding",
            f"{worst:.1f} MiB",
            worst <= _ALLOCATOR_SLACK_MIB,
        )


def verdicts(run: Run) -> list[Verdict]:
    found = [
        verdict
        for workload, target in (_GPU_SPEEDUPS if run.on_gpu else _CPU_SPEEDUPS).items()
        for verdict in _against_peers(run, workload, target, each_kernel=run.on_gpu and "-" not in workload)
    ]
    if run.on_gpu and (replay := total_ms(_results_of(run, "water-captured").get("kmlip", []))):
        found.append(at_most("water-captured", "three sums, on an H100", _H100_REPLAY_OF_WATER, replay, " ms"))
    return [*found, *_scaling(run), *_workspace(run)]
