"""The speed and memory that the equivariant operators aim for, and how a run compares."""

from collections.abc import Iterator

from equivariant.layers import PASSES
from harness.results import Result, Run, Verdict, at_least

# Each pair is for a CPU and for a GPU, beside the fastest peer.
_CONVOLUTION, _MACE = (15, 1.5), (5, 2)

_Side = dict[str, Result]


def _of_convolution(name: str, ours: _Side, peers: list[_Side], on_gpu: bool) -> Iterator[Verdict]:
    own_ms, *peer_ms = (sum(side[kernel].median_ms for kernel in PASSES) for side in (ours, *peers))
    yield at_least(name, "three passes, over the fastest peer", _CONVOLUTION[on_gpu], min(peer_ms) / own_ms)
    if on_gpu:
        least = min(peer[kernel].median_ms / ours[kernel].median_ms for peer in peers for kernel in PASSES)
        yield at_least(name, "the pass that gains least", 1, least)


def _of_mace(name: str, ours: _Side, theirs: _Side, on_gpu: bool) -> Iterator[Verdict]:
    for kernel, own in ours.items():
        over = f"{kernel}, over {theirs[kernel].implementation}"
        yield at_least(name, over, _MACE[on_gpu], theirs[kernel].median_ms / own.median_ms)
        if on_gpu:
            yield at_least(name, f"memory saved in {over}", 1, (theirs[kernel].peak_mib or 0) / (own.peak_mib or 1))


def verdicts(run: Run) -> list[Verdict]:
    found: list[Verdict] = []
    for name, sides in run.by_workload().items():
        ours, peers = sides.pop("kmlip"), list(sides.values())
        if peers and "forward" in ours:
            found += _of_convolution(name, ours, peers, run.on_gpu)
        elif peers and name == ("mace-5184" if run.on_gpu else "mace-192"):
            found += _of_mace(name, ours, peers[0], run.on_gpu)
    return found
