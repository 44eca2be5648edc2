import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kmlip
from support.asserts import assert_all_close
from support.inputs import random_arrays, random_indices
from support.sums_reference import SUMS, inputs_of, our_sums, plain_sums

channels = st.integers(0, 9) | st.sampled_from([16, 18, 20, 33, 50, 80, 131])


@given(st.integers(1, 30), st.integers(0, 300), channels, channels, st.sampled_from([torch.int32, torch.int64]))
def test_any_list_and_size(device, dtype, n_atoms, n_pairs, n_sensitivities, n_features, index_type):
    first, second = random_indices(n_atoms, n_pairs, device)
    arrays = random_arrays(n_atoms, n_pairs, n_sensitivities, n_features, dtype, device)
    pairs = kmlip.Pairs(first.to(index_type), second.to(index_type), n_atoms)
    assert_all_close(our_sums(arrays, pairs), plain_sums(arrays, first, second))


@pytest.mark.parametrize(
    "sizes", [(0, 0, 3, 4), (2, 7000, 5, 12), (5, 90, 320, 128), (3, 60, 321, 515), (4, 9, 1, 4099), (4, 9, 4099, 1)]
)
def test_extreme_sizes_from_bare_indices(device, dtype, sizes):
    indices = random_indices(*sizes[:2], device)
    arrays = random_arrays(*sizes, dtype, device)
    assert_all_close(our_sums(arrays, *indices), plain_sums(arrays, *indices))


def test_one_crowded_atom_among_isolated_ones(device, dtype):
    first, second = random_indices(3000, 4000, device)
    first[:2500], second[1500:] = 7, 11
    arrays = random_arrays(3000, 4000, 20, 24, dtype, device)
    assert_all_close(our_sums(arrays, first, second), plain_sums(arrays, first, second))


def test_forward_mode_raises(device):
    _, sense, features = random_arrays(2, 3, 4, 5, device=device)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        kmlip.envsum(torch.autograd.forward_ad.make_dual(sense, sense), features, *random_indices(2, 3, device))


def test_ghosts_send_but_do_not_receive(device, dtype):
    first, second = random_indices(4, 50, device)[0], random_indices(9, 50, device)[0]
    arrays = random_arrays(9, 50, 5, 6, dtype, device, n_centers=4)
    assert_all_close(our_sums(arrays, kmlip.Pairs(first, second, 9, n_centers=4)), plain_sums(arrays, first, second))


@pytest.mark.parametrize("count", [0, 17, 40])
def test_padding_adds_nothing_and_gets_zeros(device, dtype, count):
    first, second = random_indices(6, 40, device)
    env, sense, features = random_arrays(6, 40, 5, 8, dtype, device)
    first[count:], sense[count:] = 99, torch.nan
    pairs = kmlip.Pairs(first, second, 6, count=torch.tensor(count, device=device))
    expected = plain_sums([env, sense[:count], features], first[:count], second[:count])
    expected[1] = torch.cat([expected[1], torch.zeros(40 - count, 5)])
    assert_all_close(our_sums([env, sense, features], pairs), expected)


@pytest.mark.parametrize("offset", [1, 2])
def test_strided_and_misaligned_arrays(device, dtype, offset):
    indices = random_indices(7, 60, device)
    arrays = random_arrays(7, 60, 8, 16, dtype, device)
    misaligned = [torch.cat([a.new_zeros(offset), a.flatten()])[offset:].view_as(a) for a in arrays]
    strided = [array.transpose(0, -1).contiguous().transpose(0, -1) for array in arrays]
    for variant in (misaligned, strided):
        assert_all_close(our_sums(variant, *torch.stack(indices, 1).unbind(1)), plain_sums(arrays, *indices))


@pytest.mark.parametrize("name", SUMS)
def test_derivatives_to_third_order(device, name):
    pairs = kmlip.Pairs(*random_indices(4, 9, device), 4)
    inputs = [array.requires_grad_() for array in inputs_of(name, random_arrays(4, 9, 2, 3, device=device))]

    def function(*arrays):
        return getattr(kmlip, name)(*arrays, pairs)

    def gradient(*arrays):
        return torch.autograd.grad(function(*arrays).sin().sum(), arrays, create_graph=True)

    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(gradient, inputs, fast_mode=True)


@pytest.mark.parametrize("copies", [1, 5000])
def test_double_backward_with_a_repeated_pair_and_broadcast_gradients(device, dtype, copies):
    def tiled(values):
        return torch.tensor(values, dtype=dtype, device=device).repeat(copies).unsqueeze(1)

    starts = 2 * torch.arange(copies).unsqueeze(1)
    first, second = ((starts + torch.tensor(ends)).flatten().to(device) for ends in ([0, 0, 1], [1, 1, 0]))
    sense, features = tiled([1, 2, 5]).requires_grad_(), tiled([10, 20]).requires_grad_()
    env = kmlip.envsum(sense, features, first, second)
    by_sense, by_features = torch.autograd.grad(env.sum(), [sense, features], create_graph=True)
    assert torch.equal(env[:, 0], tiled([60, 50]))
    assert torch.equal(by_sense, tiled([20, 20, 10]))
    assert torch.equal(by_features, tiled([5, 3]))
    assert torch.equal(torch.autograd.grad(by_features.square().sum(), sense)[0], tiled([6, 6, 10]))


@pytest.mark.parametrize("sizes", [(5, 7), (18, 50), (20, 80)])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_nan_stays_in_its_system(device, dtype, sizes, poison):
    system_of_pair = torch.randint(3, (300,), device=device)
    first, second = (ids + 6 * system_of_pair for ids in random_indices(6, 300, device))
    arrays = random_arrays(18, 300, *sizes, dtype, device)
    clean = our_sums(arrays, first, second)
    in_middle = torch.arange(18, device=device) // 6 == 1
    masks = [in_middle, system_of_pair == 1, in_middle]
    for array, mask in zip(arrays, masks, strict=True):
        array[mask] = poison
    for before, after, mask in zip(clean, our_sums(arrays, first, second), masks, strict=True):
        assert torch.equal(after[~mask], before[~mask])
        assert not after[mask].isfinite().any()
