"""Times ANI-2x's AEV and its derivatives, search included, and TorchANI's whole model, beside TorchANI alone."""

import argparse
import functools
from collections.abc import Iterator

import torch
from torchani import AEVComputer, csrc

import kmlip
from aev.targets import PASSES, REPLAY, verdicts
from aev.whole_model import WholeModel
from aev.workloads import FILES, Molecules, Passes, molecules_for
from harness import driver
from harness.driver import Trial

_TRAINED = [f"{name}-step" for name in FILES if name.startswith("conformers")]
_ENSEMBLES = [f"{name}-ensemble" for name in ("one-molecule", "1C17", "water-box")]
_N_MEMBERS = 8
_FEATURES = 1008
# Counting a transcendental function as one operation.
_OPERATIONS_PER_PAIR, _OPERATIONS_PER_TRIPLE = 100, 170


def _peers(work: Molecules, options: argparse.Namespace) -> list[tuple[str, str]]:
    """TorchANI's strategies, each with its search."""
    if options.no_peers:
        return []
    if options.device.type != "cuda":
        return [("pyaev", "cell_list" if work.is_large else "all_pairs")]
    if not (csrc.CUAEV_IS_INSTALLED and csrc.CLIST_IS_INSTALLED):
        raise SystemExit("error: cuAEV is not built. Run `ani build-extensions`, or pass --no-peers.")
    return [("cuaev-fused", "all_pairs")] * (not work.box) + [("cuaev-interface", "fast_cell_list")] * work.is_large


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    work = molecules_for(name.removesuffix("-step").removesuffix("-ensemble"), options.data, options.device)
    n_atoms, (n_pairs, n_triples) = work.species.numel(), work.counts()
    n_operations = n_pairs * _OPERATIONS_PER_PAIR + n_triples * _OPERATIONS_PER_TRIPLE

    def trial(kernel: str, side: str, n_passes: int) -> functools.partial[Trial]:
        work_done = (n_passes * 4 * n_atoms * _FEATURES, n_passes * n_operations)
        return functools.partial(Trial, name, kernel, side, torch.float32, (n_atoms, n_pairs, 0, _FEATURES), *work_done)

    for side, search in [("kmlip", ""), *_peers(work, options)]:
        if name in _TRAINED:
            model = WholeModel(work, side, search, 1, trains=True)
            yield trial("training step", side, 3)(model.training_step, model.error)
            continue
        if name in _ENSEMBLES:
            model = WholeModel(work, side, search, _N_MEMBERS, trains=False)
            yield trial("energy and forces", side, 2)(model.gradient, model.error)
            continue
        torch.manual_seed(0)
        computer = AEVComputer.like_2x(strategy=side, neighborlist=search) if search else kmlip.nn.AEV.ani2x()
        passes = Passes(computer.to(options.device), work)
        calls = {kernel: (1, getattr(passes, kernel.replace(" ", "_")), kernel.replace(" ", "_")) for kernel in PASSES}
        if options.device.type == "cuda":
            calls["all three"] = (3, passes.all_three, "double_backward")
        if options.device.type == "cuda" and name == "one-molecule":
            both = passes.captured(n_pairs) if side == "kmlip" else passes.forward_and_backward
            calls["forward and backward"] = (2, both, "backward")
        if options.device.type == "cuda" and name == "water-box" and side == "kmlip":
            calls[REPLAY] = (3, passes.captured(n_pairs, all_three=True), "double_backward")
        for kernel, (n_passes, call, like) in calls.items():
            yield trial(kernel, side, n_passes)(call, functools.partial(passes.error_of, call, like))


BENCHMARK = driver.Benchmark(
    __doc__,
    {"cuda": [*FILES, *_TRAINED, *_ENSEMBLES], "cpu": [name for name in FILES if name != "one-molecule"]},
    [*FILES, *_TRAINED, *_ENSEMBLES],
    trials,
    verdicts,
)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
