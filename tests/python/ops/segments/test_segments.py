import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kmlip
from support.asserts import assert_close


@given(
    st.sampled_from([1, 2, 255, 256, 257, 70_000]), st.integers(0, 5000), st.sampled_from([torch.int32, torch.int64])
)
def test_grouping_is_a_stable_sort(device, n, n_items, index_type):
    ids = torch.randint(n, (n_items,))
    segments = kmlip.Segments(ids.to(device, index_type), n)
    assert segments.n == n
    assert segments.ids.tolist() == ids.tolist()
    assert segments.order.tolist() == ids.argsort(stable=True).tolist()
    assert segments.offsets.tolist() == [0, *ids.bincount(minlength=n).cumsum(0).tolist()]


@given(st.integers(1, 9), st.integers(0, 3000), st.sampled_from([(), (0,), (1,), (3,), (8,), (3, 3), (130,)]))
def test_gather_and_sum(device, dtype, n, n_items, row):
    ids = torch.randint(n, (n_items,))
    segments = kmlip.Segments(ids.to(device), n)
    per_segment, per_item = torch.randn(n, *row, dtype=dtype), torch.rand(n_items, *row, dtype=dtype)
    assert torch.equal(kmlip.gather_rows(per_segment.to(device), segments).cpu(), per_segment[ids])
    expected = torch.zeros(n, *row, dtype=torch.float64).index_add(0, ids, per_item.double())
    assert_close(kmlip.segment_sum(per_item.to(device), segments), expected)


def test_a_long_sum_does_not_depend_on_the_rest_of_the_batch(device):
    values = torch.randn(3001, 3, device=device)
    ids = (torch.arange(3001, device=device) >= 77).long()
    together = kmlip.segment_sum(values, kmlip.Segments(ids, 2))
    assert torch.equal(together[1:], kmlip.segment_sum(values[77:], kmlip.Segments(ids[77:] - 1, 1)))


@pytest.mark.parametrize(("function", "n_rows"), [(kmlip.gather_rows, 4), (kmlip.segment_sum, 6)])
def test_derivatives(device, function, n_rows):
    segments = kmlip.Segments(torch.tensor([3, 0, 3, 1, 0, 3], device=device), 4)
    values = torch.randn(n_rows, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: function(x, segments), values)
    assert torch.autograd.gradgradcheck(lambda x: function(x, segments), values)


@pytest.mark.parametrize("bad", [-1, 3, 2**32, -(2**63)])
def test_an_id_out_of_range(device, bad):
    ids = torch.tensor([0, bad, 2], device=device)
    message = rf"ids must hold indices in \[0, 3\); got {bad} at position 1"
    with pytest.raises(IndexError, match=message):
        kmlip.Segments(ids, 3)
    unchecked = kmlip.Segments(ids, 3, check=False)
    for function in (kmlip.gather_rows, kmlip.segment_sum):
        assert function(torch.ones(3, 4, device=device), unchecked).isnan().all()
    with pytest.raises(IndexError, match=message):
        unchecked.check()


@pytest.mark.parametrize("kind", [torch.int64, torch.int32, torch.uint8, torch.bool])
def test_integers_are_gathered_too(device, kind):
    values = torch.tensor([[2**62 + 1, 0], [0, 3], [5, 7]], device=device).to(kind)
    ends = torch.tensor([2, 0, 2, 1], device=device)
    padded = kmlip.Pairs(ends, ends, 3, count=ends.new_tensor(3)).by_first
    assert torch.equal(kmlip.gather_rows(values, padded), torch.cat([values[ends[:3]], torch.zeros_like(values[:1])]))
    assert not kmlip.gather_rows(values, kmlip.Segments(ends + 2**40, 3, check=False)).any()
    with pytest.raises(ValueError, match="values must have shape"):
        kmlip.gather_rows(values[1:], padded)
