"""Work runs on as many threads as torch has, in torch's own OpenMP runtime."""

import ctypes
import re
from pathlib import Path

import pytest
import torch

import kmlip
from cases import CASES, Scene, results_of
from dense_layers import dense_layers_on_one_thread
from support.processes import in_new_process, poisoned_memory

pytestmark = pytest.mark.skipif(kmlip.build_info()["host_backend"] != "openmp", reason="needs the OpenMP backend")


def n_running():
    return len(list(Path("/proc/self/task").iterdir()))


def threads_as_torch_changes(counts):
    """For each thread count: the size of the pool after a search and after all cases, and torch.get_num_threads()."""
    torch.set_num_threads(1)
    jobs = [(kind(), Scene.random("cpu")) for kind in CASES]
    results_of(*jobs[0])  # Autograd starts a thread for each GPU.
    seen, in_pool = [], 1
    for count in counts:
        torch.set_num_threads(count)
        others = n_running() - in_pool
        kmlip.neighbor_list(torch.zeros(2, 3), 1.0)
        after_search = n_running() - others
        for job in jobs:
            results_of(*job)
        in_pool = n_running() - others
        seen.append([after_search, in_pool, torch.get_num_threads()])
    return seen


def test_set_num_threads_is_followed_and_left_as_it_is():
    assert in_new_process(threads_as_torch_changes, [1, 2]) == [[1, 1, 1], [2, 2, 2]]


def threads_of_a_first_call(count):
    torch.set_num_threads(count)
    before = n_running()
    kmlip.neighbor_list(torch.zeros(2, 3), 1.0)
    return [n_running() - before + 1, torch.get_num_threads()]


def test_starting_kokkos_keeps_the_count():
    assert in_new_process(threads_of_a_first_call, 5, KOKKOS_NUM_THREADS="3") == [5, 5]


def openmp_runtimes():
    kmlip.neighbor_list(torch.zeros(2, 3), 1.0)
    return sorted(set(re.findall(r"\S*/lib[gi]?omp\S*", Path("/proc/self/maps").read_text())))


def test_one_openmp_runtime_is_loaded():
    assert len(in_new_process(openmp_runtimes)) == 1  # Here, other libraries have loaded their own runtimes.


def mismatches_with_four_threads():
    wrong = []
    for kind in CASES:
        torch.set_num_threads(1)
        job = kind(), Scene.random("cpu")
        with poisoned_memory(), dense_layers_on_one_thread(*job):
            expected = results_of(*job)
            torch.set_num_threads(4)
            wrong += [kind.__name__] * (not all(map(torch.equal, results_of(*job), expected)))
    return wrong


@pytest.mark.parametrize("setting", ["OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"])
def test_results_are_the_same_however_many_threads_openmp_grants(setting):
    assert in_new_process(mismatches_with_four_threads, **dict([setting.split("=")])) == []


def pairs_found_in_a_region(n_threads):
    """As from a C++ program's own parallel loop, with kmlip's first call among them."""
    counts = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def body(_):
        torch.set_num_threads(2)
        counts.append(int(kmlip.neighbor_list(torch.eye(3), 2.0).count))

    (runtime,) = set(re.findall(r"\S*/libgomp\S*", Path("/proc/self/maps").read_text()))
    ctypes.CDLL(runtime).GOMP_parallel(body, None, n_threads, 0)
    return counts


@pytest.mark.parametrize("n_threads", [1, 2])
def test_a_call_in_a_parallel_region(n_threads):
    assert in_new_process(pairs_found_in_a_region, n_threads) == [6] * n_threads
