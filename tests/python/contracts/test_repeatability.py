"""The same input gives the same bits, in any run and on any number of threads."""

import hashlib

import pytest
import torch

from cases import CASES, Scene, results_of
from dense_layers import dense_layers_on_one_thread
from support.asserts import assert_same_bits
from support.processes import in_new_process, thread_count


def test_any_repeat_and_thread_count(case, device, dtype):
    case, scene = case.to(dtype), Scene.random(device, 3, 90, dtype)
    with dense_layers_on_one_thread(case, scene):
        expected = results_of(case, scene)
        for n_threads in (1, 2, 3, 7):
            with thread_count(n_threads):
                assert_same_bits(results_of(case, scene), expected)


def digests_of_every_case(device):
    torch.manual_seed(0)
    digests = {}
    for kind in CASES:
        results = results_of(kind().to(device), Scene.random(device))
        digests[kind.__name__] = hashlib.sha256(b"".join(part.cpu().numpy().tobytes() for part in results)).hexdigest()
    return digests


def test_another_process(device):
    assert in_new_process(digests_of_every_case, device.type) == digests_of_every_case(device.type)


@pytest.mark.parametrize("kind", [kind for kind in CASES if not kind.has_dense_layers])
def test_the_form_that_reads_nothing_gives_the_same_bits(kind, scene, device):
    case = kind().to(device)
    expected = results_of(case, scene)
    case.reads = False
    assert_same_bits(results_of(case, scene), expected)
