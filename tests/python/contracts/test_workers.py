"""DataLoader workers run every operator, also after the parent has."""

import pytest
import torch

import kmlip
from cases import CASES, Scene, results_of
from dense_layers import dense_layers_on_one_thread
from support.asserts import assert_same_bits, rows_of
from support.processes import thread_count


def run(job):
    case, scene = job
    with dense_layers_on_one_thread(case, scene):
        # Autograd refuses a forked child of a parent that has used a GPU.
        results = results_of(case, scene, order=0 if torch.cuda.is_available() else 2)
    return results, kmlip.neighbor_list(scene.positions, 2.0, scene.cell)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_what_the_parent_does(device, start):
    results_of(CASES[0]().to(device), Scene.random(device))
    jobs = [(kind(), Scene.random("cpu")) for kind in CASES]
    with thread_count(2):
        expected = [run(job) for job in jobs]
        loader = torch.utils.data.DataLoader(
            jobs, batch_size=None, collate_fn=run, num_workers=2, multiprocessing_context=start, timeout=120
        )
        for (results, pairs), (right_results, right_pairs) in zip(loader, expected, strict=True):
            assert_same_bits(results, right_results)
            assert rows_of(pairs) == rows_of(right_pairs)
