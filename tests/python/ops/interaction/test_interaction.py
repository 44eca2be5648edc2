"""The kernels of an interaction, and the layer that they make, against plain torch."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

import kmlip
from kmlip._ops.interaction import pair_geometry, tensor_invariants, tensor_norms
from support.asserts import assert_all_close, assert_same_bits, with_derivatives
from support.inputs import random_crystals, random_indices
from support.interaction_reference import CUTOFF, assert_same_function, plain_geometry, plain_interaction, plain_norms
from support.processes import thread_count

ops = torch.ops.kmlip


def geometry_inputs(n_pairs, n_sensitivities):
    """Lengths on both sides of the cutoff."""
    vectors = torch.nn.functional.normalize(torch.randn(n_pairs, 3)) * (0.7 + 3 * torch.rand(n_pairs, 1))
    return [vectors, 0.8 + 2 * torch.rand(1, n_sensitivities), 1 + 5 * torch.rand(1, n_sensitivities)]


@given(
    n_atoms=st.integers(1, 9),
    n_pairs=st.sampled_from([0, 1, 30, 700]),
    n_components=st.sampled_from([1, 4, 7, 9, 16]),
    n_sensitivities=st.sampled_from([1, 3, 20]),
    n_out=st.sampled_from([1, 5, 32, 130]),
)
def test_the_tensor_interaction(device, dtype, n_atoms, n_pairs, n_components, n_sensitivities, n_out):
    torch.manual_seed(0)
    first, second = torch.randint(n_atoms, (n_pairs,)), torch.randint(n_atoms + 2, (n_pairs,))
    pairs = kmlip.Pairs(first.to(device), second.to(device), n_atoms + 2, n_centers=n_atoms)
    shapes = [(n_pairs, n_components), (n_pairs, n_sensitivities), (n_atoms + 2, n_sensitivities, n_out)]
    plain = functools.partial(plain_interaction, first=first, second=second, n_centers=n_atoms)
    ours = functools.partial(kmlip.tensor_interaction, pairs=pairs)
    assert_same_function(ours, plain, [torch.randn(shape) for shape in shapes], dtype, device)


def test_the_tensor_interaction_has_a_third_derivative(device):
    pairs = kmlip.Pairs(*random_indices(3, 5, device), 3)
    inputs = [torch.randn(shape).to(device, torch.float64).requires_grad_() for shape in [(5, 2), (5, 3), (3, 3, 2)]]

    def gradients(*inputs):
        return torch.autograd.grad(kmlip.tensor_interaction(*inputs, pairs).sin().sum(), inputs, create_graph=True)

    assert gradgradcheck(gradients, inputs)


def test_the_tensor_interaction_names_a_bad_argument():
    pairs = kmlip.Pairs(*random_indices(3, 5), 3)
    good = {"harmonics": torch.ones(5, 4), "sense": torch.ones(5, 2), "weighted": torch.ones(3, 2, 6)}
    for name, tensor in good.items():
        for bad in (tensor[:-1], tensor[0]):
            with pytest.raises(ValueError, match=f"{name} must have"):
                kmlip.tensor_interaction(**good | {name: bad}, pairs=pairs)
        with pytest.raises(TypeError, match=name):
            kmlip.tensor_interaction(**good | {name: tensor.double()}, pairs=pairs)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(("n_pairs", "n_sensitivities"), [(0, 3), (9, 1), (333, 20), (70, 37)])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_the_geometry(device, dtype, order, n_pairs, n_sensitivities, with_lengths):
    def ours(vectors, mu, sigma):
        geometry = pair_geometry(vectors.norm(dim=1) if with_lengths else None, vectors, mu, sigma, CUTOFF, order)
        return [result for result in geometry if result is not None]

    plain = functools.partial(plain_geometry, order=order)
    assert_same_function(ours, plain, geometry_inputs(n_pairs, n_sensitivities), dtype, device)


def test_the_geometry_is_finite_at_the_cutoff_and_far_from_every_peak(device, dtype):
    vectors = torch.tensor([[CUTOFF, 0, 0], [0, CUTOFF * (1 - 1e-7), 0], [0, 0, 0.05], [1e3, 0, 0]])
    inputs = [vectors, torch.tensor([[1.0, 2.9]]), torch.tensor([[30.0, 30.0]])]
    inputs = [tensor.to(device, dtype) for tensor in inputs]
    results = with_derivatives(lambda *inputs: pair_geometry(None, *inputs, CUTOFF, 2), *inputs)
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(0, 3), (1, 1), (301, 19), (6, 77)])
def test_the_norms(device, dtype, order, n_rows, n_columns):
    inputs = [torch.randn(n_rows, (order + 1) ** 2, n_columns), *torch.randn(order, n_columns)]
    ours, plain = (lambda t, *scales, f=f: f(t, list(scales), 1e-3) for f in (tensor_norms, plain_norms))
    assert_same_function(ours, plain, inputs, dtype, device)


def pointwise_cases(device):
    def ready(tensors):
        return [tensor.to(device, torch.float64).requires_grad_() for tensor in tensors]

    return [
        (lambda *inputs: pair_geometry(None, *inputs, CUTOFF, 2), ready(geometry_inputs(5, 3))),
        (lambda t, *scales: tensor_norms(t, list(scales), 1e-3), ready([torch.randn(3, 9, 2), *torch.randn(2, 2)])),
        (lambda t: tensor_invariants(t, 4), ready([torch.randn(1, 16, 2)])),
    ]


@pytest.mark.parametrize("case", range(3), ids=["geometry", "norms", "invariants"])
def test_two_derivatives_are_right_and_a_third_raises(device, case):
    function, inputs = pointwise_cases(device)[case]
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)
    total = function(*inputs)[0].sum()
    for _ in range(2):
        total = torch.autograd.grad(total, inputs[0], create_graph=True)[0].square().sum()
    with pytest.raises(RuntimeError, match="a third was asked for"):
        total.backward()


@pytest.mark.parametrize("case", range(3), ids=["geometry", "norms", "invariants"])
def test_a_hessian_vector_product_is_the_same_from_either_side(device, case):
    function, inputs = pointwise_cases(device)[case]

    def total(*given):
        outputs = function(*given)
        return sum(output.sin().sum() for output in (outputs if isinstance(outputs, tuple) else [outputs]))

    given = total, tuple(inputs), tuple(map(torch.randn_like, inputs))
    assert_all_close(torch.autograd.functional.hvp(*given)[1], torch.autograd.functional.vhp(*given)[1], 1e-11)


@pytest.mark.parametrize(
    ("case", "operator", "rest"),
    [
        (0, "_pair_geometry", (0b1110, 3 << 4, 0, CUTOFF, 2)),
        (1, "_tensor_norms", (0b111, 1 << 4, 0, 1e-3, 0)),
        (2, "_tensor_invariants", (1, 1 << 4, 0, 0.0, 4)),
    ],
)
def test_opcheck(device, case, operator, rest):
    outcome = torch.library.opcheck(getattr(ops, operator).default, (pointwise_cases(device)[case][1], *rest))
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("present", "wanted", "derivative"),
    [(0b11, 1 << 4, 0), (1, 1 << 5, 0), (1, 1, 0), (1, 1 << 4, 1), (1, 1 << 4, 3), (1 | 1 << 12, 1 << 4, 0)],
)
def test_masks_that_do_not_suit_the_function_are_refused(present, wanted, derivative):
    tensors = [torch.ones(1, 4, 2)] * (present & 0xFF).bit_count()
    with pytest.raises(ValueError, match="must suit the function"):
        ops._tensor_invariants(tensors, present, wanted, derivative, 0.0, 4)


@pytest.mark.parametrize("n_in", [3, 64])
def test_a_layer_of_order_0_needs_no_by_second_for_forces(device, n_in):
    positions, cell, _ = random_crystals([9], torch.float64, device)
    layer, features = layer_of(0, n_in, 64).to(positions), torch.randn(9, n_in).to(positions)
    lists = [kmlip.neighbor_list(positions, CUTOFF, cell, by_second=by_second) for by_second in (False, True)]
    vectors = kmlip.pair_vectors(positions, lists[1], cell)
    found = [with_derivatives(functools.partial(layer, features, pairs=pairs), vectors) for pairs in lists]
    assert_all_close(*found, 1e-12)


def layer_of(order, n_in, n_out):
    return kmlip.nn.HipnnInteraction(n_in, n_out, cutoff=CUTOFF, n_sensitivities=5, tensor_order=order)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(("n_in", "n_out"), [(2, 40), (12, 7), (20, 30), (64, 64), (70, 66)])
@pytest.mark.parametrize("max_pairs", [None, 500])
def test_the_layer_with_ghosts_and_padding(device, dtype, order, n_in, n_out, max_pairs):
    positions, cell, _ = random_crystals([9], dtype, device)
    pairs = kmlip.neighbor_list(positions, CUTOFF, cell, n_centers=7, max_pairs=max_pairs)
    count, layer = int(pairs.count), layer_of(order, n_in, n_out)
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def ours(features, vectors, *values):
        return torch.func.functional_call(layer, dict(zip(names, values, strict=True)), (features, vectors, pairs))

    def plain(features, vectors, *values):
        named = dict(zip(names, values, strict=True))
        sense, harmonics = plain_geometry(vectors[:count], named["sensitivity.mu"], named["sensitivity.sigma"], 2)
        weighted = torch.einsum("voi,ai->avo", named["int_weights"], features)
        tensors = plain_interaction(
            harmonics, sense, weighted, pairs.first[:count].cpu(), pairs.second[:count].cpu(), 7
        )
        scales = [named[name] for name in ("vecscales", "quadscales")[:order]]
        own = features[:7] @ named["selfint.weight"].T + named["selfint.bias"]
        return own + (plain_norms(tensors, scales, layer.smoothing) if order else tensors[:, 0])

    inputs = [torch.randn(9, n_in), kmlip.pair_vectors(positions, pairs, cell).float().cpu(), *parameters]
    assert_same_function(ours, plain, inputs, dtype, device)


def test_the_same_bits_for_any_thread_count():
    def everything(vectors, mu, sigma, tensors, *scales):
        return [*pair_geometry(None, vectors, mu, sigma, CUTOFF, 2), tensor_norms(tensors, list(scales), 1e-6)]

    inputs = [*geometry_inputs(5000, 7), torch.randn(900, 9, 11), *torch.randn(2, 11)]
    results = []
    for n_threads in (1, 3):
        with thread_count(n_threads):
            results.append(with_derivatives(everything, *inputs))
    assert_same_bits(*results)
