"""Times envsum, sensesum and featsum through the Python operators, beside the peers that are installed."""

import argparse
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

import kmlip
from harness import measure
from harness.implementations import KMLIP, Implementation, installed_peers, peer_versions, set_threads
from harness.results import SUMS, Result, Run, markdown_table
from harness.targets import verdicts
from harness.workloads import CASES, CPU_CASES, GPU_CASES, Workload

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-10}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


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
    implementation: Implementation, work: Workload, shuffled: bool
) -> Iterator[tuple[str, measure.Call, float]]:
    """Yields each kernel's name, its call and its error, and raises for a wrong result."""
    lists = shuffled_copies(work, measure.WARM_UP + measure.MOST_REPEATS + 2) if shuffled else [work]
    checked = lists.pop()
    calls = calls_of(implementation, checked)
    errors = {kernel: checked.error_of(kernel, call()) for kernel, call in calls.items()}
    if not all(error <= TOLERANCES[work.env.dtype] for error in errors.values()):
        raise RuntimeError(f"{implementation.name} is wrong: the relative errors are {errors}")
    if shuffled:
        yield "all", lambda: [call() for call in calls_of(implementation, lists.pop()).values()], max(errors.values())
    else:
        yield from ((kernel, calls[kernel], errors[kernel]) for kernel in SUMS)


def each_call(options: argparse.Namespace) -> Iterator[tuple[str, Workload, str, str, measure.Call, float]]:
    peers = [] if options.no_peers else installed_peers(options.device)
    for name in options.workloads:
        case = CASES[name]
        work = Workload.of(case, options.water, options.device)
        set_threads(1 if case.one_thread else options.threads)
        for implementation in [KMLIP] if case.one_thread else [KMLIP, *peers]:
            for kernel, call, error in checked_calls(implementation, work, case.shuffled):
                yield name, work, implementation.name, kernel, call, error
        set_threads(options.threads)


def run(options: argparse.Namespace) -> Run:
    device = options.device
    set_threads(options.threads)
    bandwidth = measure.copy_bandwidth(device)
    rates = {
        name_of(dtype): measure.arithmetic_rate(device, dtype)
        for dtype in {CASES[name].dtype for name in options.workloads}
    }
    results = []
    for name, work, implementation, kernel, call, error in each_call(options):
        print(f"{name}: {implementation} {kernel}", file=sys.stderr, flush=True)
        dtype, (atoms, sensitivities, features) = name_of(work.env.dtype), work.env.shape
        floor = work.floor_ms(bandwidth, rates[dtype]) * (len(SUMS) if kernel == "all" else 1)
        median, spread = measure.time_of(call, device)
        sizes = (atoms, len(work.first), sensitivities, features)
        results.append(
            Result(
                name,
                dtype,
                kernel,
                implementation,
                *sizes,
                median,
                spread,
                floor,
                measure.peak_mib(call, device),
                None,
                error,
            )
        )
    # Only now, because a profiler leaves launches slower for the rest of the process.
    for result, (*_, call, _) in zip(results, each_call(options), strict=True):
        result.launches = measure.launches(call, device)

    info, on_gpu = kmlip.build_info(), device.type == "cuda"
    build = {**info, "backend": info["device_backend"] if on_gpu else info["host_backend"], "peers": peer_versions()}
    hardware = {
        "device": measure.device_name(device),
        "threads": None if on_gpu else options.threads,
        "bandwidth_gb_s": bandwidth,
        "gflop_s": rates,
    }
    return Run("python", build, hardware, results)


def report(finished: Run) -> str:
    rates = ", ".join(f"{rate:.0f} GFLOP/s in {dtype}" for dtype, rate in finished.hardware["gflop_s"].items())
    columns = ["workload", "kernel", "implementation", "median_ms", "spread_ms", "floor_ms", "peak_mib", "launches"]
    parts = [
        f"{finished.describe()}: {finished.hardware['bandwidth_gb_s']:.0f} GB/s, {rates}",
        markdown_table(columns, ([getattr(result, column) for column in columns] for result in finished.results)),
    ]
    if rows := [(*verdict[:-1], "yes" if verdict.met else "NO") for verdict in verdicts(finished)]:
        parts.append(markdown_table(["workload", "measure", "target", "measured", "met"], rows))
    return "\n\n".join(parts)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"any of {', '.join(CASES)}; by default all that suit the device",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default the GPU, where kmlip can use one")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for kmlip and its peers alike")
    parser.add_argument("--water", type=Path, metavar="FILE", help="a periodic frame for the water workloads")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to store the results")
    parser.add_argument("--no-peers", action="store_true", help="time kmlip alone")
    options = parser.parse_args(arguments)

    has_gpu = bool(kmlip.build_info()["device_backend"]) and torch.cuda.is_available()
    options.device = torch.device(options.device or ("cuda" if has_gpu else "cpu"))
    if options.device.type == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU, and kmlip built for it")
    if not 1 <= options.threads <= (cores := len(os.sched_getaffinity(0))):
        parser.error(f"--threads must be from 1 to {cores}; got {options.threads}")
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        parser.error(f"cannot write {options.json}")
    if options.water and not options.water.is_file():
        parser.error(f"{options.water} is not a file")
    for name in options.workloads:
        if name not in CASES:
            parser.error(f"there is no workload {name}; choose from {', '.join(CASES)}")
        if not CASES[name].n_molecules and not options.water:
            parser.error(f"{name} needs --water FILE")
    defaults = GPU_CASES if options.device.type == "cuda" else CPU_CASES
    options.workloads = options.workloads or [
        name for name, case in defaults.items() if case.n_molecules or options.water
    ]
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        finished = run(options)
    print(report(finished))
    if options.json:
        finished.save(options.json)


if __name__ == "__main__":
    main()
