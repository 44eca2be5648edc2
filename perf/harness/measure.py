"""Measures time, memory and launches of a call, and the hardware's bandwidth and arithmetic rate."""

import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

import kmlip

WARM_UP = 3
MOST_REPEATS = 501

Call = Callable[[], object]
_Result = TypeVar("_Result")


class Timing(NamedTuple):
    median_ms: float
    spread_ms: float  # The upper quartile minus the lower.


def checked_error(what: str, actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> float:
    error = float((actual.detach() - expected.detach()).norm() / expected.detach().norm())
    if not error < tolerance:
        raise RuntimeError(f"{what} is wrong: its relative error is {error}")
    return error


def gpu_library() -> str | None:
    """The name of kmlip's GPU library, where it has one and a GPU is visible."""
    return kmlip.build_info()["device_backend"] if torch.cuda.is_available() else None


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def replayed(call: Callable[[], _Result]) -> Callable[[], _Result]:
    """Records a call as a GPU graph, whose replay leaves out the host's time."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()

    def replay() -> _Result:
        graph.replay()
        return result

    return replay


def time_of(call: Call, device: torch.device, budget_ms: float = 500) -> Timing:
    """Wall time to the end of the work, after warm-up. Slow calls are repeated less often."""
    for _ in range(WARM_UP):
        call()
    times: list[float] = []
    while len(times) < (5 if sum(times) < 3000 else 3) or (len(times) < MOST_REPEATS and sum(times) < budget_ms):
        synchronize(device)
        start = time.perf_counter()
        call()
        synchronize(device)
        times.append(1e3 * (time.perf_counter() - start))
    low, median, high = statistics.quantiles(times, n=4)
    return Timing(median, high - low)


def host_bytes(field: str, file: str = "/proc/self/status") -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path(file).read_text())[0])


def peak_mib(call: Call, device: torch.device) -> float | None:
    """The peak memory of a call, result included. On a CPU that is the growth of the resident set."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    resident = host_bytes("VmRSS")
    call()
    return max(host_bytes("VmHWM") - resident, 0) / 2**20


def launches(call: Call, device: torch.device) -> int | None:
    """Counts the launches of a call. On a CPU, only kmlip's kernels are counted.

    On a GPU, torch's profiler counts every kernel and copy. It makes all later launches of the process slower.
    """
    if device.type != "cuda":
        before = torch.ops.kmlip._launch_count(device)
        call()
        return int(torch.ops.kmlip._launch_count(device) - before) or None
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        synchronize(device)
    return sum(event.device_type.name == "CUDA" for event in profile.events()) or None


def copy_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written by a copy far larger than any cache, in GB/s."""
    source = torch.rand(2**28 if device.type == "cuda" else 2**27, device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / time_of(lambda: target.copy_(source), device).median_ms / 1e6


def arithmetic_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The speed of a large matrix product at full precision, in GFLOP/s."""
    size = 4096 if device.type == "cuda" else 2048
    left, right, product = torch.randn(3, size, size, dtype=dtype, device=device)
    return 2 * size**3 / time_of(lambda: torch.mm(left, right, out=product), device).median_ms / 1e6


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    names = re.findall(r"model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()
