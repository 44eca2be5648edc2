"""Unmodified hippynn on our kernels."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kmlip
from kmlip.interop._pairs_cache import PairsCache
from support.asserts import assert_all_close, assert_close
from support.inputs import random_arrays, random_indices
from support.sums_reference import plain_sums

hippynn = pytest.importorskip("hippynn")
kernels = hippynn.custom_kernels


@pytest.fixture(autouse=True)
def _enabled():
    kmlip.interop.hippynn.enable()


def test_its_own_kernel_tester_passes(device):
    from hippynn.custom_kernels.test_env import EnvOpsTester

    np.random.seed(0)
    before = torch.ops.kmlip._launch_count(device)
    EnvOpsTester("kmlip").check_correctness(device=device, n_small=10, n_large=1)
    assert torch.ops.kmlip._launch_count(device) > before


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("network", ["Hipnn", "HipnnVec", "HipnnQuad"])
def test_force_loss_gradients_of_its_networks(device, network):
    net = getattr(hippynn.networks.hipnn, network)(6, 5, 0.75, 3.0, 4.0, 1, 2, [0, 1, 8]).to(device, torch.float64)
    positions = (4 * torch.rand(12, 3, dtype=torch.float64, device=device)).requires_grad_()
    one_hot = torch.eye(2, dtype=torch.float64, device=device).repeat(6, 1)
    pairs = kmlip.neighbor_list(positions, 4.0)

    def gradients():
        vectors = positions[pairs.second] - positions[pairs.first]
        output = net(one_hot, pairs.first, pairs.second, vectors.norm(dim=1), *[vectors] * (network != "Hipnn"))[-1]
        (forces,) = torch.autograd.grad(output.sum(), positions, create_graph=True)
        loss = forces.square().sum() + output.square().sum()
        return torch.autograd.grad(loss, [parameter for parameter in net.parameters() if parameter.requires_grad])

    before = torch.ops.kmlip._launch_count(device)
    ours = gradients()
    assert torch.ops.kmlip._launch_count(device) > before
    kernels.set_custom_kernels("_pytorch_raw")
    for actual, expected in zip(ours, gradients(), strict=True):
        assert_close(actual, expected, 1e-11)


def test_equal_indices_are_grouped_once(device):
    cache, (first, second) = PairsCache(), random_indices(5, 9, device)
    status = cache.apply(lambda pairs: pairs.status, first, second, 5)
    assert cache.apply(lambda pairs: pairs.status, first.clone(), second.int(), 5) is status
    assert cache.apply(lambda pairs: pairs.status, second, first, 5) is not status


def assert_follows(first, second, change):
    """A call after `change` sees the indices that it returns."""
    env, sense, features = arrays = random_arrays(5, len(first), 3, 4, device=first.device)
    kernels.envsum(sense, features, first, second)
    first = change(first)
    results = [
        kernels.envsum(sense, features, first, second),
        kernels.sensesum(env, features, first, second),
        kernels.featsum(env, sense, first, second),
    ]
    assert_all_close(results, plain_sums(arrays, first, second))


def test_a_change_in_place_or_another_view_is_seen(device):
    first, second = random_indices(5, 18, device)
    assert_follows(first, second, lambda ids: ids.fill_(2))
    assert_follows(second[:9], first[:9], lambda _: second[::2])
    assert_follows(second[:9], first[:9], lambda _: second[9:])


def test_a_change_that_torch_does_not_count_is_seen(device):
    assert_follows(*random_indices(5, 9, device), lambda ids: (ids.data.fill_(2), ids)[1])
    assert_follows(*random_indices(5, 9, device), lambda ids: (torch.from_dlpack(ids).fill_(2), ids)[1])


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}, {"tracing_mode": "fake"}], ids=str)
def test_a_trace_follows_its_indices_after_an_eager_call(device, options):
    _, sense, features = arrays = random_arrays(5, 9, 3, 4, device=device)
    before, after = (tuple(ids.clone() for ids in random_indices(5, 9, device)) for _ in range(2))
    kernels.envsum(sense, features, *before)
    traced = make_fx(lambda *given: kernels.envsum(*given), **options)(sense, features, *before)
    assert_close(traced(sense, features, *after), plain_sums(arrays, *after)[0])


def test_a_change_to_an_inference_tensor_is_seen(device):
    with torch.inference_mode():
        assert_follows(*random_indices(5, 9, device), lambda ids: ids.fill_(2))


@pytest.mark.parametrize("lend", [torch.from_numpy, torch.from_dlpack])
def test_a_change_to_lent_memory_is_seen(lend):
    array = np.arange(9) % 5
    assert_follows(lend(array), torch.arange(9) % 4, lambda ids: array.fill(2) or ids)


def test_a_change_through_numpy_of_torchs_own_memory_is_seen():
    assert_follows(*random_indices(5, 9), lambda ids: ids.numpy().fill(2) or ids)


def test_a_replayed_graph_sees_new_indices(gpu):
    first, second = random_indices(5, 9, gpu)
    _, sense, features = arrays = random_arrays(5, 9, 3, 4, device=gpu)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        kernels.envsum(sense, features, first, second)
    with torch.cuda.graph(graph, stream=stream):
        env = kernels.envsum(sense, features, first, second)
    first.fill_(2)
    graph.replay()
    assert_close(env, plain_sums(arrays, first, second)[0])


@pytest.mark.parametrize(
    "dtypes", [(torch.float64, torch.float32), (torch.float32, torch.float64), [torch.bfloat16] * 2]
)
def test_the_sums_take_the_dtypes_that_hippynns_do(device, dtypes):
    first, second = random_indices(5, 18, device)
    _, sense, features = (array.bfloat16().double() for array in random_arrays(5, 18, 3, 4, device=device))
    actual = kernels.envsum(sense.to(dtypes[0]), features.to(dtypes[1]), first, second)
    assert actual.dtype == dtypes[1]
    expected = kmlip.envsum(sense, features, first, second)
    torch.testing.assert_close(actual, expected.to(dtypes[1]))
