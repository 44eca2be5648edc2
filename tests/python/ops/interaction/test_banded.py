"""The sums that work out their Gaussian sensitivities as they go, against plain torch."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

import kmlip
from kmlip._ops.interaction import Gaussians, Geometry, pair_geometry, tensor_messages
from support.asserts import assert_all_close, assert_same_bits, with_derivatives
from support.inputs import random_indices
from support.interaction_reference import CUTOFF, assert_same_function, plain_geometry, plain_interaction
from support.processes import thread_count

both_sums = pytest.mark.parametrize("kind", ["messages", "environments"])
NO_DERIVATIVE = [*[None] * 6, [False] * 5 + [True]]


def operator_of(kind):
    return getattr(torch.ops.kmlip, f"_banded_{kind}").default


def banded(kind, pairs, geometry, harmonics, mu, sigma, rows):
    return operator_of(kind)(geometry, harmonics, mu, sigma, rows, *NO_DERIVATIVE, CUTOFF, *pairs._arguments())[5]


def plain_banded(kind, first, second, n_centers, vectors, harmonics, mu, sigma, rows):
    (sense,) = plain_geometry(vectors, mu, sigma, 0)
    if kind == "messages":
        return plain_interaction(harmonics, sense, rows, first, second, n_centers)
    terms = torch.einsum("pt,pi,pv->ptiv", harmonics, rows[second], sense)
    return terms.new_zeros(n_centers, *terms.shape[1:]).index_add(0, first, terms)


def random_vectors(n_pairs):
    """Lengths on both sides of the cutoff."""
    return torch.nn.functional.normalize(torch.randn(n_pairs, 3)) * (0.6 + 2.6 * torch.rand(n_pairs, 1))


def random_inputs(kind, n_atoms, n_pairs, n_components=2, n_sensitivities=3, width=2, sharpness=1.0):
    mu = 1 / torch.linspace(1 / 2.6, 1 / 0.75, n_sensitivities)
    sigma = sharpness * n_sensitivities * (1 + torch.rand(n_sensitivities) / 4)
    rows = torch.randn(n_atoms, n_sensitivities, width) if kind == "messages" else torch.randn(n_atoms, width)
    return [random_vectors(n_pairs), torch.randn(n_pairs, n_components), mu, sigma, rows]


def small_case(kind, device):
    inputs = [tensor.to(device, torch.float64).requires_grad_() for tensor in random_inputs(kind, 3, 5)]
    return inputs, kmlip.Pairs(*random_indices(3, 5, device), 3)


def self_pairs(device):
    return kmlip.Pairs(torch.arange(2, device=device), torch.arange(2, device=device), 2)


@both_sums
@given(
    n_atoms=st.integers(1, 9),
    n_pairs=st.sampled_from([0, 1, 30, 300]),
    n_components=st.sampled_from([1, 4, 7, 9, 16]),
    n_sensitivities=st.sampled_from([1, 3, 10, 20, 41]),
    width=st.sampled_from([1, 5, 64, 251, 260]),
    sharpness=st.sampled_from([0.1, 1.5]),
    with_lengths=st.booleans(),
    constant=st.sampled_from([(), (0, 1), (2, 3), (4,), (0, 2, 4)]),
)
def test_any_shape_and_any_gradients(
    device, dtype, kind, n_atoms, n_pairs, n_components, n_sensitivities, width, sharpness, with_lengths, constant
):
    torch.manual_seed(0)
    first, second = torch.randint(n_atoms, (n_pairs,)), torch.randint(n_atoms + 2, (n_pairs,))
    pairs = kmlip.Pairs(first.to(device), second.to(device), n_atoms + 2, n_centers=n_atoms)
    width = width if kind == "messages" else width % 19
    inputs = random_inputs(kind, n_atoms + 2, n_pairs, n_components, n_sensitivities, width, sharpness)
    if kind == "environments":
        inputs[4] *= torch.rand(inputs[4].shape) < 0.5

    def of_variables(function):
        def call(*variables):
            left = iter(variables)
            return function(*(each.to(variables[0]) if k in constant else next(left) for k, each in enumerate(inputs)))

        return call

    def ours(vectors, *rest):
        return banded(kind, pairs, vectors.norm(dim=1) if with_lengths else vectors, *rest)

    plain = functools.partial(plain_banded, kind, first, second, n_atoms)
    variables = [each for k, each in enumerate(inputs) if k not in constant]
    assert_same_function(of_variables(ours), of_variables(plain), variables, dtype, device)


@both_sums
def test_no_harmonics_stand_for_one_component_of_1(device, kind):
    (vectors, harmonics, *rest), pairs = small_case(kind, device)
    ones = torch.ones_like(harmonics[:, :1])
    without = with_derivatives(lambda vectors, *rest: banded(kind, pairs, vectors, None, *rest), vectors, *rest)
    given = with_derivatives(lambda vectors, *rest: banded(kind, pairs, vectors, ones, *rest)[:, 0], vectors, *rest)
    assert_same_bits(without, given)


PEAKS = 1 / torch.linspace(1 / 2.6, 1 / 0.75, 20).unsqueeze(0)
SHAPES = {
    "as they start": (PEAKS, torch.full((1, 20), 30.0)),
    "in any order": (PEAKS[:, torch.arange(20) * 7 % 20], torch.full((1, 20), -30.0)),
    "wide and narrow": (PEAKS, torch.logspace(-1, 2, 20).unsqueeze(0)),
    "with gaps": (PEAKS[:, ::9], torch.full((1, 3), 40.0)),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("n_in", "n_out"), [(9, 64), (9, 70), (3, 64)])
def test_what_is_left_out_is_below_rounding(device, dtype, name, n_in, n_out):
    """The general sums take every sensitivity. They get the same lengths, whose rounding counts for much."""
    mu, sigma = SHAPES[name]
    first, second = random_indices(6, 200)
    pairs = kmlip.Pairs(first.to(device), second.to(device), 6)
    vectors = random_vectors(200)

    def ours(vectors, mu, sigma, features, weights, is_banded=True):
        lengths = vectors.norm(dim=1)
        geometry = pair_geometry(lengths, vectors, mu, sigma, CUTOFF, 2)
        terms = Gaussians(lengths, geometry.harmonics, mu, sigma, CUTOFF) if is_banded else geometry
        return tensor_messages(features, weights, terms, pairs)

    def plain(vectors, mu, sigma, features, weights):
        sense, harmonics = plain_geometry(vectors, mu, sigma, 2)
        return plain_interaction(harmonics, sense, torch.einsum("voi,ai->avo", weights, features), first, second, 6)

    inputs = [vectors, mu, sigma, torch.randn(6, n_in), torch.randn(mu.shape[1], n_out, n_in)]
    assert_same_function(ours, plain, inputs, dtype, device)
    inputs = [tensor.to(device, dtype) for tensor in inputs]
    general = with_derivatives(functools.partial(ours, is_banded=False), *inputs)
    assert_all_close(with_derivatives(ours, *inputs), general, 30 * torch.finfo(dtype).eps)


def test_only_the_band_is_read(device):
    lengths, mu = torch.tensor([1.0, 2 * CUTOFF], device=device), torch.tensor([0.5, 0.9, 1, 2], device=device)
    weighted = torch.ones(2, 4, 8, device=device)
    weighted[0, [0, 3]] = torch.nan
    tensors = banded("messages", self_pairs(device), lengths, None, mu, torch.full_like(mu, 18), weighted)
    torch.testing.assert_close(tensors[:, 0].cpu(), torch.tensor([0.75 * (1 + torch.e**-2), 0]))


@both_sums
def test_all_is_finite_at_the_cutoff_and_far_from_every_peak(device, dtype, kind):
    vectors = torch.tensor([[CUTOFF, 0, 0], [0, CUTOFF * (1 - 1e-7), 0], [0, 0, 0.05], [1e3, 0, 0], [0, 0, 0]])
    _, harmonics, _, _, rows = random_inputs(kind, 3, 5)
    inputs = [vectors, harmonics, torch.tensor([1.0, 2.9, 1e-3]), torch.full((3,), 30.0), rows]
    function = functools.partial(banded, kind, kmlip.Pairs(*random_indices(3, 5, device), 3))
    results = with_derivatives(function, *(tensor.to(device, dtype) for tensor in inputs))
    assert all(result.isfinite().all() for result in results)


def test_other_sensitivities_get_a_gradient_where_they_are_zero(device):
    pairs, sense = kmlip.Pairs(*random_indices(3, 5, device), 3), torch.zeros(5, 4, device=device, requires_grad=True)
    ones = functools.partial(torch.ones, device=device)
    tensors = tensor_messages(ones(3, 64), ones(4, 64, 64), Geometry(sense, ones(5, 4)), pairs)
    assert torch.autograd.grad(tensors.sum(), sense)[0].eq(4 * 64 * 64).all()


@both_sums
@pytest.mark.parametrize("which", range(5))
def test_a_nan_reaches_the_receivers_that_depend_on_it(device, kind, which):
    inputs = [torch.ones_like(tensor, device=device) for tensor in random_inputs(kind, 2, 2)]
    inputs[which].view(-1)[1] = torch.nan
    tensors = banded(kind, self_pairs(device), *inputs)
    assert tensors.isnan().flatten(1).any(1).tolist() == [True, which in (2, 3)]


@both_sums
def test_a_fault_makes_every_result_nan(device, kind):
    inputs, _ = small_case(kind, device)
    pairs = kmlip.Pairs(*torch.tensor([[0, 1, 2, 9, -4], [7, 1, 0, 1, 2]], device=device), 3, check=False)
    assert all(result.isnan().all() for result in with_derivatives(functools.partial(banded, kind, pairs), *inputs))


@both_sums
def test_two_derivatives_are_right_and_a_third_raises(device, kind):
    inputs, pairs = small_case(kind, device)
    function = functools.partial(banded, kind, pairs)
    assert gradcheck(function, inputs, check_batched_grad=True)
    assert gradgradcheck(function, inputs, check_batched_grad=True)
    product = lambda *given: function(*given).sin().sum(), tuple(inputs), tuple(map(torch.randn_like, inputs))
    assert_all_close(torch.autograd.functional.hvp(*product)[1], torch.autograd.functional.vhp(*product)[1], 1e-11)
    total = function(*inputs).sum()
    for _ in range(2):
        total = sum(each.square().sum() for each in torch.autograd.grad(total, inputs, create_graph=True))
    with pytest.raises(RuntimeError, match="a third was asked for"):
        total.backward()


@both_sums
def test_opcheck(device, kind):
    inputs, pairs = small_case(kind, device)
    arguments = *inputs, *NO_DERIVATIVE, CUTOFF, *pairs._arguments()
    assert set(torch.library.opcheck(operator_of(kind), arguments).values()) == {"SUCCESS"}


@both_sums
def test_the_same_bits_for_any_thread_count(kind):
    function = functools.partial(banded, kind, kmlip.Pairs(*random_indices(50, 3000), 50))
    inputs, results = random_inputs(kind, 50, 3000, 9, 20, 90 if kind == "messages" else 5), []
    for n_threads in (1, 3):
        with thread_count(n_threads):
            results.append(with_derivatives(function, *inputs))
    assert_same_bits(*results)
