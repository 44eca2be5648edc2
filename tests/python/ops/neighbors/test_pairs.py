import copy
import io
import pickle

import pytest
import torch
from torch.utils import _pytree as pytree

import kmlip
from support.asserts import assert_same_bits, rows_of
from support.inputs import random_arrays, random_crystals, random_indices
from support.sums_reference import our_sums


def fields_of(pairs):
    tensors = [pairs.batch, pairs.count, pairs.status]
    for segments in (pairs.by_first, pairs.by_second):
        tensors += [segments.ids, segments.offsets, segments.order]
    facts = (pairs.n_atoms, pairs.n_centers, pairs.n_systems, pairs.half, pairs.cutoff, pairs.periodic)
    return rows_of(pairs), [tensor.tolist() for tensor in tensors], facts


def searched(device):
    positions, cell, batch = random_crystals([3, 0, 5], device=device)
    return kmlip.neighbor_list(positions, 3.0, cell, batch=batch)


def test_every_field(device):
    first, second, batch = torch.tensor([[1, 0, 1, 7], [2, 3, 0, 7], [0, 0, 1, 1]], dtype=torch.int32, device=device)
    shifts = torch.arange(12, device=device).view(4, 3)
    count = torch.tensor(3, device=device)
    pairs = kmlip.Pairs(
        first, second, 4, shifts=shifts, n_centers=2, batch=batch, n_systems=3, count=count, half=True, cutoff=2
    )
    first.zero_()
    assert (pairs.first.dtype, pairs.second.dtype, pairs.shifts.dtype) == (torch.int64, torch.int64, torch.int32)
    assert fields_of(pairs) == (
        [(1, 2, 0, 1, 2), (0, 3, 3, 4, 5), (1, 0, 6, 7, 8), (-1, -1, 9, 10, 11)],
        [[0, 0, 1, 1], 3, 0, [1, 0, 1, -1], [0, 1, 3], [1, 0, 2, 3], [2, 3, 0, -1], [0, 1, 1, 2, 3], [2, 0, 1, 3]],
        (4, 2, 3, True, 2.0, True),
    )


def through_torch_save(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "copied",
    [
        lambda pairs: pickle.loads(pickle.dumps(pairs)),
        through_torch_save,
        copy.deepcopy,
        lambda pairs: pytree.tree_map(torch.clone, pairs),
        lambda pairs: pairs.to("cpu").to(pairs.device),
    ],
)
def test_copies_are_whole(device, copied):
    pairs = searched(device)
    assert fields_of(copied(pairs)) == fields_of(pairs)
    assert torch.equal(copied(pairs.by_second).order, pairs.by_second.order)


def test_format_1_stays_readable():
    def narrow(values):
        return torch.tensor(values, dtype=torch.int32)

    tensors = {"first": torch.tensor([1, 0]), "second": torch.tensor([0, 1]), "status": narrow(0)}
    tensors |= {"first_offsets": narrow([0, 1, 2]), "first_order": narrow([1, 0]), "second_offsets": narrow([0, 1, 2])}
    state = {"version": 1, "tensors": tensors, "facts": {"half": False, "cutoff": None, "periodic": False}}
    pairs = object.__new__(kmlip.Pairs)
    pairs.__setstate__(state)
    assert kmlip.envsum(torch.tensor([[2.0], [3]]), torch.tensor([[5.0], [7]]), pairs).flatten().tolist() == [21, 10]
    with pytest.raises(ValueError, match="stored in format 2"):
        pairs.__setstate__(state | {"version": 2})


def test_joined_searches_equal_the_search_of_the_batch(device):
    positions, cell, batch = random_crystals([4, 0, 1, 6], device=device)
    parts = [kmlip.neighbor_list(positions[batch == k], 3.0, cell[k]) for k in range(4)]
    assert fields_of(kmlip.Pairs.cat(parts)) == fields_of(kmlip.neighbor_list(positions, 3.0, cell, batch=batch))


def test_joined_unsorted_lists(device):
    one, other = random_indices(3, 8, device), random_indices(5, 20, device)
    joined = kmlip.Pairs.cat([kmlip.Pairs(*one, 3), kmlip.Pairs(*other, 5)])
    arrays = random_arrays(8, 28, 3, 4, device=device)
    indices = [torch.cat([low, high + 3]) for low, high in zip(one, other, strict=True)]
    assert_same_bits(our_sums(arrays, joined), our_sums(arrays, *indices))


@pytest.mark.parametrize("name", ["first", "second"])
@pytest.mark.parametrize("bad", [-1, 5, 2**32 + 1])
def test_an_index_out_of_range(device, name, bad):
    indices = dict(zip(["first", "second"], random_indices(5, 12, device), strict=True))
    indices[name][4] = bad
    message = rf"{name} must hold indices in \[0, 5\); got {bad} at position 4"
    with pytest.raises(IndexError, match=message):
        kmlip.Pairs(**indices, n_atoms=5)
    pairs = kmlip.Pairs(**indices, n_atoms=5, check=False)
    results = [*our_sums(random_arrays(5, 12, 3, 4, device=device), pairs)]
    results.append(kmlip.pair_vectors(torch.rand(5, 3, device=device), pairs))
    assert all(result.isnan().all() for result in results)
    with pytest.raises(IndexError, match=message):
        pairs.check()
    with pytest.raises(IndexError):
        kmlip.Pairs.cat([kmlip.Pairs(*random_indices(9, 4, device), 9), pairs]).check()


@pytest.mark.parametrize("count", [-1, 4])
def test_a_count_out_of_range(device, count):
    with pytest.raises(ValueError, match=f"count must be from 0 to the length of first, 3; got {count}"):
        kmlip.Pairs(*random_indices(2, 3, device), 2, count=torch.tensor(count, device=device))


def test_a_shift_past_int32_is_a_fault_unless_it_is_padding(device):
    indices, shifts = random_indices(2, 2, device), torch.tensor([[0, 1, 0], [2**40, 0, 0]], device=device)
    pairs = kmlip.Pairs(*indices, 2, shifts=shifts, count=torch.tensor(1, device=device))
    assert (pairs.status.item(), pairs.shifts[0].tolist()) == (0, [0, 1, 0])
    with pytest.raises(IndexError, match="int32 shift"):
        kmlip.Pairs(*indices, 2, shifts=shifts, count=torch.tensor(2, device=device))


def test_without_by_second_what_needs_it_raises(device):
    positions = torch.rand(5, 3, device=device, requires_grad=True)
    pairs = kmlip.neighbor_list(positions, 2.0, by_second=False)
    env, sense, features = random_arrays(5, 20, 3, 4, device=device)
    full = kmlip.neighbor_list(positions, 2.0)
    assert torch.equal(kmlip.envsum(sense, features, pairs), kmlip.envsum(sense, features, full))
    for action in (
        lambda: pairs.by_second,
        lambda: kmlip.featsum(env, sense, pairs),
        lambda: kmlip.tensor_interaction(sense, sense, env, pairs),
        lambda: kmlip.pair_vectors(positions, pairs).sum().backward(),
    ):
        with pytest.raises(ValueError, match="by_second=False"):
            action()
