"""Times envsum, sensesum and featsum through the Python operators, beside the peers that are installed."""

import argparse
import dataclasses
import functools
from collections.abc import Iterator

import torch

from harness import driver, measure
from harness.results import SUMS
from message_passing.peers import KMLIP, Implementation, installed_peers
from message_passing.targets import verdicts
from message_passing.workloads import CASES, CPU_CASES, GPU_CASES, Case, Workload

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-10}


def shuffled_copies(work: Workload, count: int) -> list[Workload]:
    orders = (torch.randperm(len(work.first), device=work.first.device) for _ in range(count))
    return [dataclasses.replace(work, first=work.first[order], second=work.second[order]) for order in orders]


def calls_of(implementation: Implementation, work: Workload) -> dict[str, functools.partial[torch.Tensor]]:
    index = implementation.index_arguments(work.first, work.second, len(work.env))
    return {
        kernel: functools.partial(getattr(implementation.kernels, kernel), *work.inputs(kernel), *index)
        for kernel in SUMS
    }


def checked_calls(
    implementation: Implementation, work: Workload, case: Case
) -> Iterator[tuple[str, measure.Call, float]]:
    """Yields each kernel's name, its call and its error, and raises for a wrong result."""
    lists = shuffled_copies(work, measure.WARM_UP + measure.MOST_REPEATS + 2) if case.shuffled else [work]
    checked = lists.pop()
    calls = calls_of(implementation, checked)
    errors = {kernel: checked.error_of(kernel, call()) for kernel, call in calls.items()}
    if not all(error <= TOLERANCES[work.env.dtype] for error in errors.values()):
        raise RuntimeError(f"{implementation.name} is wrong: the relative errors are {errors}")
    if case.shuffled:
        yield "all", lambda: [call() for call in calls_of(implementation, lists.pop()).values()], max(errors.values())
    elif case.captured and work.env.is_cuda:
        yield "all", measure.replayed(lambda: [call() for call in calls.values()]), max(errors.values())
    else:
        yield from ((kernel, calls[kernel], errors[kernel]) for kernel in SUMS)


def trials(name: str, options: argparse.Namespace) -> Iterator[driver.Trial]:
    peers = [] if options.no_peers else installed_peers(options.device)
    case = CASES[name]
    work = Workload.of(case, options.data and options.data / "water.xyz", options.device)
    atoms, sensitivities, features = work.env.shape
    sizes = (atoms, len(work.first), sensitivities, features)
    least = work.least_work(len(SUMS) if case.shuffled or (case.captured and work.env.is_cuda) else 1)
    if case.one_thread:
        driver.set_threads(1)
    for implementation in [KMLIP] if case.one_thread or case.captured else [KMLIP, *peers]:
        for kernel, call, error in checked_calls(implementation, work, case):
            check = functools.partial(float, error)
            yield driver.Trial(name, kernel, implementation.name, case.dtype, sizes, *least, call, check)


BENCHMARK = driver.Benchmark(
    __doc__,
    {"cuda": GPU_CASES, "cpu": CPU_CASES},
    [name for name, case in CASES.items() if not case.n_molecules],
    trials,
    verdicts,
)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
