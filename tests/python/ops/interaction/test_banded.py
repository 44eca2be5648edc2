"""The interaction's two sums in one pass, which wide layers take, against plain torch."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

import kmlip
from kmlip._ops.interaction import Geometry, banded_messages, pair_geometry, tensor_messages
from support.asserts import assert_all_close, assert_same_bits, with_derivatives
from support.inputs import random_indices
from support.interaction_reference import CUTOFF, assert_same_function, plain_geometry, plain_interaction
from support.processes import thread_count


def small_case(device):
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(5, 2), (5, 3), (3, 3, 2)]
    ]
    return inputs, kmlip.Pairs(*random_indices(3, 5, device), 3)


def self_pairs(device):
    return kmlip.Pairs(torch.arange(2, device=device), torch.arange(2, device=device), 2)


@given(
    n_atoms=st.integers(1, 9),
    n_pairs=st.sampled_from([0, 1, 30, 300]),
    n_components=st.sampled_from([1, 4, 9, 16]),
    n_sensitivities=st.sampled_from([1, 3, 10, 20]),
    n_out=st.sampled_from([1, 5, 64, 251, 260]),
)
def test_full_bands_of_any_shape(device, dtype, n_atoms, n_pairs, n_components, n_sensitivities, n_out):
    torch.manual_seed(0)
    first, second = torch.randint(n_atoms, (n_pairs,)), torch.randint(n_atoms + 2, (n_pairs,))
    pairs = kmlip.Pairs(first.to(device), second.to(device), n_atoms + 2, n_centers=n_atoms)
    shapes = [(n_pairs, n_components), (n_pairs, n_sensitivities), (n_atoms + 2, n_sensitivities, n_out)]
    plain = functools.partial(plain_interaction, first=first, second=second, n_centers=n_atoms)
    assert_same_function(
        functools.partial(banded_messages, pairs=pairs), plain, [*map(torch.randn, shapes)], dtype, device
    )


PEAKS = 1 / torch.linspace(1 / 2.6, 1 / 0.75, 20).unsqueeze(0)
SHAPES = {
    "as they start": (PEAKS, torch.full((1, 20), 30.0)),
    "in any order": (PEAKS[:, torch.arange(20) * 7 % 20], torch.full((1, 20), -30.0)),
    "wide and narrow": (PEAKS, torch.logspace(-1, 2, 20).unsqueeze(0)),
    "with gaps": (PEAKS[:, ::9], torch.full((1, 3), 40.0)),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("n_out", [64, 70])
def test_what_is_left_out_is_below_rounding(device, dtype, name, n_out):
    """The general sums on the same sensitivities differ only by the order of their terms."""
    mu, sigma = SHAPES[name]
    first, second = random_indices(6, 200)
    pairs = kmlip.Pairs(first.to(device), second.to(device), 6)
    vectors = torch.nn.functional.normalize(torch.randn(200, 3)) * (0.6 + 2.6 * torch.rand(200, 1))

    def ours(vectors, mu, sigma, features, weights, are_gaussians=True):
        geometry = pair_geometry(None, vectors, mu, sigma, CUTOFF, 2)._replace(are_gaussians=are_gaussians)
        return tensor_messages(features, weights, geometry, pairs)

    def plain(vectors, mu, sigma, features, weights):
        sense, harmonics = plain_geometry(vectors, mu, sigma, 2)
        return plain_interaction(harmonics, sense, torch.einsum("voi,ai->avo", weights, features), first, second, 6)

    inputs = [vectors, mu, sigma, torch.randn(6, 9), torch.randn(mu.shape[1], n_out, 9)]
    assert_same_function(ours, plain, inputs, dtype, device)
    inputs = [tensor.to(device, dtype) for tensor in inputs]
    general = with_derivatives(functools.partial(ours, are_gaussians=False), *inputs)
    assert_all_close(with_derivatives(ours, *inputs), general, 30 * torch.finfo(dtype).eps)


def test_only_the_band_is_read_and_gets_a_gradient(device):
    sense = torch.tensor([[1e-12, 1e-3, 0, 1, 1e-12], [0, 0, 0, 0, 0]], device=device, requires_grad=True)
    weighted = torch.ones(2, 5, 8, device=device)
    weighted[0, [0, 4]] = torch.nan
    tensors = banded_messages(sense.new_ones(2, 1), sense, weighted, pairs=self_pairs(device))
    torch.testing.assert_close(tensors[:, 0, 0].cpu(), torch.tensor([1.001, 0]))
    assert torch.autograd.grad(tensors.sum(), sense)[0][0].tolist() == [0, 8, 8, 8, 0]


def test_other_sensitivities_get_a_gradient_where_they_are_zero(device):
    pairs, sense = kmlip.Pairs(*random_indices(3, 5, device), 3), torch.zeros(5, 4, device=device, requires_grad=True)
    ones = functools.partial(torch.ones, device=device)
    tensors = tensor_messages(ones(3, 64), ones(4, 64, 64), Geometry(sense, ones(5, 4)), pairs)
    assert torch.autograd.grad(tensors.sum(), sense)[0].eq(4 * 64 * 64).all()


@pytest.mark.parametrize("which", range(3))
def test_a_nan_reaches_its_receiver_alone(device, which):
    inputs = [torch.ones(shape, device=device) for shape in [(2, 4), (2, 3), (2, 3, 8)]]
    inputs[which][0, 2] = torch.nan
    tensors = banded_messages(*inputs, pairs=self_pairs(device))
    assert tensors.isnan().flatten(1).any(1).tolist() == [True, False]


def test_a_fault_makes_every_result_nan(device):
    inputs, _ = small_case(device)
    pairs = kmlip.Pairs(*torch.tensor([[0, 1, 2, 9, -4], [7, 1, 0, 1, 2]], device=device), 3, check=False)
    assert all(
        result.isnan().all() for result in with_derivatives(functools.partial(banded_messages, pairs=pairs), *inputs)
    )


def test_two_derivatives_are_right_and_a_third_raises(device):
    inputs, pairs = small_case(device)
    function = functools.partial(banded_messages, pairs=pairs)
    assert gradcheck(function, inputs, check_batched_grad=True)
    assert gradgradcheck(function, inputs, check_batched_grad=True)
    product = lambda *given: function(*given).sin().sum(), tuple(inputs), tuple(map(torch.randn_like, inputs))
    assert_all_close(torch.autograd.functional.hvp(*product)[1], torch.autograd.functional.vhp(*product)[1], 1e-11)
    total = function(*inputs).sum()
    for _ in range(2):
        total = sum(each.square().sum() for each in torch.autograd.grad(total, inputs, create_graph=True))
    with pytest.raises(RuntimeError, match="a third was asked for"):
        total.backward()


def test_opcheck(device):
    inputs, pairs = small_case(device)
    arguments = *inputs, None, None, None, None, [False, False, False, True], *pairs._arguments()
    assert set(torch.library.opcheck(torch.ops.kmlip._banded_messages.default, arguments).values()) == {"SUCCESS"}


def test_the_same_bits_for_any_thread_count():
    function = functools.partial(banded_messages, pairs=kmlip.Pairs(*random_indices(50, 3000), 50))
    inputs, results = [torch.randn(3000, 9), torch.randn(3000, 7) ** 21, torch.randn(50, 7, 90)], []
    for n_threads in (1, 3):
        with thread_count(n_threads):
            results.append(with_derivatives(function, *inputs))
    assert_same_bits(*results)
