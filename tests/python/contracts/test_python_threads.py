"""Several Python threads may call at once, from the first call on."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from cases import CASES, Scene, results_of
from support.asserts import assert_same_bits
from support.processes import in_new_process

N_THREADS = 4


def race(device):
    cases = [kind(reads).to(device) for kind in CASES for reads in (True, False)]
    scenes = [Scene.random(device, 2, 10 + k) for k in range(N_THREADS)]
    start = Barrier(N_THREADS)

    def run(scene):
        return [result for case in cases for result in results_of(case, scene)]

    def run_together(scene):
        start.wait()
        return run(scene)

    with ThreadPoolExecutor(N_THREADS) as pool:
        together = list(pool.map(run_together, scenes * 3))
    for results, scene in zip(together, scenes * 3, strict=True):
        assert_same_bits(results, run(scene))
    return len(together)


def test_threads_that_share_modules_and_start_kokkos_together(device):
    assert in_new_process(race, device.type) == 3 * N_THREADS
