"""The command line, the timing loop and the report that the benchmarks share."""

import argparse
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

import kmlip
from harness import measure
from harness.results import Result, Run, Verdict, markdown_table

_PEERS = ("hippynn", "numba", "triton", "vesin", "matscipy", "torchani", "deepmd", "e3nn")


class Trial(NamedTuple):
    """One call to check and time."""

    workload: str
    kernel: str
    implementation: str
    dtype: torch.dtype
    sizes: tuple[int, int, int, int]  # Atoms, pairs, sensitivities and features.
    n_bytes: float  # The least memory traffic and arithmetic that the call needs, which set its floor.
    n_operations: float
    call: measure.Call
    check: Callable[[], float]  # Returns the error, and raises for a wrong result.
    kept_bytes: int = 0  # The memory that the call keeps from its earlier runs, which counts toward its peak.


class Benchmark(NamedTuple):
    description: str | None
    defaults: dict[str, Collection[str]]  # The workloads for "cpu" and for "cuda".
    needs_data: Collection[str]
    trials: Callable[[str, argparse.Namespace], Iterator[Trial]]  # Takes the name of one workload.
    verdicts: Callable[[Run], list[Verdict]]


def set_threads(n_threads: int) -> None:
    if find_spec("numba") is not None:
        import numba

        numba.set_num_threads(n_threads)
    torch.set_num_threads(n_threads)


def _empty_run(options: argparse.Namespace) -> Run:
    device = options.device
    set_threads(options.threads)
    bandwidth = measure.copy_bandwidth(device)
    rates = {name: measure.arithmetic_rate(device, getattr(torch, name)) for name in ("float32", "float64")}
    info, on_gpu = kmlip.build_info(), device.type == "cuda"
    peers = {
        name: metadata.version(name.replace("deepmd", "deepmd-kit")) for name in _PEERS if find_spec(name) is not None
    }
    build = {**info, "backend": info["device_backend"] if on_gpu else info["host_backend"], "peers": peers}
    hardware = {
        "device": measure.device_name(device),
        "threads": None if on_gpu else options.threads,
        "bandwidth_gb_s": bandwidth,
        "gflop_s": rates,
    }
    return Run("python", build, hardware, [])


def _timed(trial: Trial, run: Run, device: torch.device) -> Result:
    print(f"{trial.workload}: {trial.implementation} {trial.kernel}", end=" ", file=sys.stderr, flush=True)
    dtype, error = str(trial.dtype).removeprefix("torch."), trial.check()
    bandwidth, rate = run.hardware["bandwidth_gb_s"], run.hardware["gflop_s"][dtype]
    floor = max(trial.n_bytes / bandwidth, trial.n_operations / rate) / 1e6
    timing, peak = measure.time_of(trial.call, device), measure.peak_mib(trial.call, device)
    peak = None if peak is None else peak + trial.kept_bytes / 2**20
    print(f"{timing.median_ms:.4g} ms, {peak or 0:.0f} MiB", file=sys.stderr)
    names = (trial.workload, dtype, trial.kernel, trial.implementation)
    return Result(*names, *trial.sizes, *timing, floor, peak, None, error)


def _measure(benchmark: Benchmark, options: argparse.Namespace) -> tuple[Run, dict[str, str]]:
    """Returns the run, and the error message of each workload that failed.

    The results are saved after each workload, so neither a failure nor a batch job's time limit loses finished work.
    """
    run, faults = _empty_run(options), {}

    def add_times(name: str) -> None:
        run.results += [_timed(trial, run, options.device) for trial in benchmark.trials(name, options)]

    def add_launches(name: str) -> None:
        results = [result for result in run.results if result.workload == name]
        for result, trial in zip(results, benchmark.trials(name, options), strict=True):
            if run.on_gpu or trial.implementation == "kmlip":
                trial.call()
                result.launches = measure.launches(trial.call, options.device)

    # All the times come first, because a profiler leaves launches slower for the rest of the process.
    for stage, name in itertools.product((add_times, add_launches), dict.fromkeys(options.workloads)):
        if name in faults:
            continue
        set_threads(options.threads)  # A workload may have changed them.
        try:
            stage(name)
        except Exception as error:
            traceback.print_exc()
            faults[name] = str(error) or repr(error)
        if options.json and run.results:
            run.save(options.json)
    return run, faults


def report(finished: Run, verdicts: list[Verdict]) -> str:
    rates = ", ".join(f"{rate:.0f} GFLOP/s in {dtype}" for dtype, rate in finished.hardware["gflop_s"].items())
    columns = ["workload", "kernel", "implementation", "median_ms", "spread_ms", "floor_ms", "over_floor"]
    columns += ["peak_mib", "launches"]
    parts = [
        f"{finished.describe()}: {finished.hardware['bandwidth_gb_s']:.0f} GB/s, {rates}",
        markdown_table(columns, ([getattr(result, column) for column in columns] for result in finished.results)),
    ]
    if rows := [(*verdict[:-1], "yes" if verdict.met else "NO") for verdict in verdicts]:
        parts.append(markdown_table(["workload", "measure", "target", "measured", "met"], rows))
    return "\n\n".join(parts)


def parse(benchmark: Benchmark, arguments: list[str] | None) -> argparse.Namespace:
    known = list(dict.fromkeys(name for names in benchmark.defaults.values() for name in names))
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=benchmark.description)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(known)}; by default all for the device")
    add("--device", choices=["cpu", "cuda"], help="by default the GPU, where kmlip can use one")
    add("--threads", type=int, default=min(torch.get_num_threads(), cores), help="for kmlip and its peers alike")
    add("--data", type=Path, default=os.environ.get("KMLIP_DATA"), metavar="FOLDER", help="the real inputs")
    add("--json", type=Path, metavar="FILE", help="where to store the results")
    add("--no-peers", action="store_true", help="time kmlip alone")
    options = parser.parse_args(arguments)

    has_gpu = measure.gpu_library() is not None
    options.device = torch.device(options.device or ("cuda" if has_gpu else "cpu"))
    if options.device.type == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU, and kmlip built for it")
    if not 1 <= options.threads <= cores:
        parser.error(f"--threads must be from 1 to {cores}; got {options.threads}")
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        parser.error(f"cannot write {options.json}")
    if options.data and not (options.data / "water.xyz").is_file():
        parser.error(f"{options.data} does not hold the inputs that docs/building.md lists")
    for name in options.workloads:
        if name not in known:
            parser.error(f"there is no workload {name}; choose from {', '.join(known)}")
        if name in benchmark.needs_data and not options.data:
            parser.error(f"{name} needs --data FOLDER")
    options.workloads = options.workloads or [
        name for name in benchmark.defaults[options.device.type] if options.data or name not in benchmark.needs_data
    ]
    if not options.workloads:
        parser.error("every workload needs --data FOLDER or KMLIP_DATA; docs/building.md lists the inputs")
    return options


def main(benchmark: Benchmark, arguments: list[str] | None) -> None:
    options = parse(benchmark, arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        finished, faults = _measure(benchmark, options)
    print(report(finished, benchmark.verdicts(finished)))
    if faults:
        sys.exit("\n".join(f"error: {name}: {fault}" for name, fault in faults.items()))
