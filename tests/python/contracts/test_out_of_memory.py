"""Running out of memory raises, and a smaller call then works."""

import contextlib
import resource

import pytest
import torch

from cases import CASES, Scene, results_of
from harness.measure import host_bytes
from support.asserts import assert_same_bits
from support.processes import in_new_process

MIB = 1 << 20


@contextlib.contextmanager
def memory_to_spare(device, n_bytes):
    if device == "cpu":
        used = host_bytes("VmSize")
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + n_bytes, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)
    else:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + n_bytes) / torch.cuda.mem_get_info()[1]
        )
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)


def failures_of_every_case(device):
    """Each limit stops the large call at another allocation."""
    small, large, n_failures = Scene.random(device), Scene.random(device, 15_000, 20), 0
    for kind in CASES:
        for reads in (True, False):
            case = kind(reads).to(device)
            expected = results_of(case, small)
            for spare in (4, 12, 28):
                with memory_to_spare(device, spare * MIB), pytest.raises(RuntimeError, match="memory"):
                    results_of(case, large)
                assert_same_bits(results_of(case, small), expected)
                n_failures += 1
    return n_failures


def test_a_smaller_retry_gives_the_same_bits(device):
    # With these, glibc gives freed memory back, so what is left to spare does not grow.
    settings = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}
    assert in_new_process(failures_of_every_case, device.type, **settings) == 6 * len(CASES)
