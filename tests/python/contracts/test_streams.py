"""Work runs on torch's current stream and device."""

import pytest
import torch

from cases import Scene, results_of
from support.asserts import assert_same_bits


@pytest.mark.parametrize("reads", [True, False])
def test_a_side_stream_orders_the_work(gpu, kind, reads):
    case, scene, later = kind(reads).to(gpu), Scene.random(gpu), Scene.random(gpu)
    expected = results_of(case, later)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        results_of(case, scene)  # The first use of a stream waits for the device, which would hide a fault.
        torch.cuda._sleep(200_000_000)
        scene.copy_(later)
        results = results_of(case, scene)
    torch.cuda.synchronize()
    assert_same_bits(results, expected)


def test_a_second_gpu_leaves_the_current_device_alone(gpu, kind):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    case, scene = kind().to(gpu), Scene.random(gpu)
    expected = results_of(case, scene)
    results = results_of(case.to("cuda:1"), Scene(*(tensor.to("cuda:1") for tensor in scene)))
    assert (torch.cuda.current_device(), results[0].device.index) == (0, 1)
    assert_same_bits([result.to(gpu) for result in results], expected)
