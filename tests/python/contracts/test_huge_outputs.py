"""Arrays of more than 2³¹ elements. Each is copies of one small system, so its last copy must equal its first."""

import pytest
import torch

import kmlip
from harness.measure import host_bytes
from support.asserts import assert_close

pytestmark = pytest.mark.slow

HUGE = 2**31


def expect_room(device, gib):
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
    else:
        free = host_bytes("MemAvailable", "/proc/meminfo")
    if free < gib * 2**30:
        pytest.skip(f"needs {gib} GiB")


def copies(tensor, count):
    return tensor.expand(count, *tensor.shape[1:]).contiguous()


def assert_every_copy_is_right(function, n_copies):
    """`function(n)` gives tensors with a row for each of n copies, of which the first tensor is the huge one."""
    expected, results = function(1), function(n_copies)
    assert results[0].numel() > HUGE
    for result, single in zip(results, expected, strict=True):
        assert single.any()
        assert_close(result[-1], single[0])
        assert all(torch.equal(part, result[-1:].expand_as(part)) for part in result.split(n_copies // 50))


def own_pairs(n, device):
    return kmlip.Pairs(*[torch.arange(n, device=device)] * 2, n)


def test_the_three_sums(device):
    expect_room(device, 11)
    one_sense, one_feature = torch.randn(1, 256, device=device), torch.randn(1, 128, device=device)

    def sums(n):
        sense, features, pairs = copies(one_sense, n), copies(one_feature, n), own_pairs(n, device)
        env = kmlip.envsum(sense, features, pairs)
        return env, kmlip.sensesum(env, features, pairs), kmlip.featsum(env, sense, pairs)

    assert_every_copy_is_right(sums, 70_000)


def test_rows(device):
    expect_room(device, 19)
    row = torch.randn(1, 32_768, device=device)

    def gathered_and_summed(n):
        rows = kmlip.gather_rows(row, kmlip.Segments(torch.zeros(n, dtype=torch.int64, device=device), 1))
        return rows, kmlip.segment_sum(rows, own_pairs(n, device).by_first)

    assert_every_copy_is_right(gathered_and_summed, 66_000)


def test_the_tensor_interaction(device):
    expect_room(device, 13)
    inputs = [torch.randn(1, *shape, device=device) for shape in [(16,), (1,), (1, 2048)]]

    def interaction(n):
        return [kmlip.tensor_interaction(*(copies(tensor, n) for tensor in inputs), own_pairs(n, device))]

    assert_every_copy_is_right(interaction, 66_000)


def with_its_gradient(function, positions):
    values = function(positions.requires_grad_())
    return values.detach(), *torch.autograd.grad(values, positions, values.detach())


@pytest.mark.parametrize("edge", [None, 20.0], ids=["molecules", "periodic"])
def test_the_aev(device, edge):
    expect_room(device, 12)
    aev, positions = kmlip.nn.AEV.ani2x().to(device), 2 * torch.rand(1, 3, 3, device=device)
    species, cell = torch.tensor([[0, 6, 6]], device=device), edge and edge * torch.eye(3, device=device)
    assert_every_copy_is_right(
        lambda n: with_its_gradient(lambda x: aev(copies(species, n), x, cell), copies(positions, n)), 720_000
    )


def test_the_environment_matrix(device):
    expect_room(device, 19)
    positions, types = 2 * torch.rand(1, 3, 3, device=device), torch.ones(1, 3, dtype=torch.int64, device=device)

    def matrix(n):
        env = kmlip.env_mat(copies(positions, n), copies(types, n), rcut=4, rcut_smth=1, sel=[998, 2], deriv=True)
        return env.em_deriv, env.em, env.rij

    assert_every_copy_is_right(matrix, 60_000)


def test_a_neighbour_list_and_its_vectors(gpu):
    expect_room(gpu, 60)
    cell, positions = 1.5 * torch.eye(3, device=gpu), torch.rand(1, 1, 3, device=gpu)

    def search(n):
        pairs = kmlip.neighbor_list(copies(positions, n), 9.1, cell)
        return pairs.shifts.view(n, -1).float(), kmlip.pair_vectors(copies(positions, n), pairs, cell).view(n, -1)

    assert_every_copy_is_right(search, 780_000)
