import pytest
import torch
from e3nn import o3
from hypothesis import given, settings
from hypothesis import strategies as st

import kmlip
from kmlip.nn import ConvolutionPath, EquivariantConvolution
from support.asserts import assert_all_close, assert_close, with_derivatives
from support.equivariant_reference import TRIPLES, plain_convolution
from support.processes import default_dtype


def inputs_for(layer, n_atoms, n_pairs, n_harmonics=16):
    shapes = (n_atoms, layer.n_features), (n_pairs, n_harmonics), (n_pairs, layer.n_weights)
    return [torch.randn(shape) for shape in shapes]


def assert_equals_the_reference(layer, device, dtype, n_atoms=6, n_centers=4, n_pairs=19):
    first, second = torch.randint(n_centers, (n_pairs,)), torch.randint(n_atoms, (n_pairs,))
    pairs = kmlip.Pairs(first.to(device), second.to(device), n_atoms, n_centers=n_centers)
    inputs = inputs_for(layer, n_atoms, n_pairs)
    ours = with_derivatives(lambda *given: layer(*given, pairs), *(tensor.to(device, dtype) for tensor in inputs))
    rest = layer.blocks, layer.paths, first, second, n_centers
    plain = with_derivatives(lambda *given: plain_convolution(*given, *rest), *(tensor.double() for tensor in inputs))
    assert_all_close(ours, plain)


def test_every_path_and_two_derivatives_equal_e3nns(device, dtype):
    assert len(TRIPLES) == 34
    layer = EquivariantConvolution([(19, 0), (32, 1), (3, 2), (17, 3)], TRIPLES)
    assert_equals_the_reference(layer, device, dtype)


@st.composite
def layers(draw):
    blocks = draw(st.lists(st.tuples(st.sampled_from([1, 5, 16, 40, 150]), st.integers(0, 3)), min_size=1, max_size=3))
    choices = [(k, b, c) for k, (_, degree) in enumerate(blocks) for a, b, c in TRIPLES if a == degree]
    chosen = draw(st.lists(st.sampled_from(choices), min_size=1, max_size=16))
    places = draw(st.permutations(range(len(chosen))))
    paths = [ConvolutionPath(*path, 1 - place / 3, place) for path, place in zip(chosen, places, strict=True)]
    return EquivariantConvolution(blocks, paths)


@settings(max_examples=25)
@given(layers(), st.integers(0, 12))
def test_any_paths_channels_factors_and_places(device, layer, n_pairs):
    assert_equals_the_reference(layer, device, torch.float64, n_pairs=n_pairs)


def test_more_paths_than_one_launch_takes(device):
    assert_equals_the_reference(EquivariantConvolution([(9, 1)], [(0, 1, 1), (0, 2, 1)] * 14), device, torch.float64)


def test_e3nns_layout_gives_its_tensor_product(device):
    with default_dtype(torch.float64):
        steps = [(0, 1, 1, "uvu", True), (1, 0, 2, "uvu", True), (1, 1, 0, "uvu", True)]
        product = o3.TensorProduct("4x0e+3x1o", "0e+1o", "3x0e+4x1o+3x1o", steps, shared_weights=False)
    paths = [(0, 1, 1, 1.0, 1), (1, 0, 1, 1.0, 2), (1, 1, 0, 1.0, 0)]
    layer = EquivariantConvolution([(4, 0), (3, 1)], paths, e3nn_layout=True)
    assert layer.result_blocks == [(3, 0), (7, 1)]
    inputs, atoms = [tensor.double() for tensor in inputs_for(layer, 5, 5, 4)], torch.arange(5, device=device)
    assert_close(layer(*(tensor.to(device) for tensor in inputs), kmlip.Pairs(atoms, atoms, 5)), product(*inputs))


@pytest.mark.parametrize("max_pairs", [None, 900])
def test_a_half_list_gives_the_results_of_the_full_one(device, max_pairs):
    layer, basis = EquivariantConvolution([(18, d) for d in range(4)], TRIPLES), kmlip.nn.BesselBasis(4, 3.0)
    cell = 2.8 * torch.eye(3, dtype=torch.float64, device=device)  # Atoms meet their own images.

    def results(half, **options):
        def convolved(positions, features, matrix):
            pairs = kmlip.neighbor_list(positions, 3.0, cell, half=half, **options)
            vectors = kmlip.pair_vectors(positions, pairs, cell)
            return layer(features, kmlip.spherical_harmonics(vectors, 3), basis(lengths_of(vectors)) @ matrix, pairs)

        return with_derivatives(convolved, *inputs)

    def lengths_of(vectors):
        return (vectors.square().sum(1) + 1e-30).sqrt()

    inputs = [torch.randn(shape).to(cell) for shape in ((5, 3), (5, layer.n_features), (4, layer.n_weights))]
    assert_all_close(results(True, max_pairs=max_pairs), results(False))


def test_padding_adds_nothing_and_gets_zeros(device):
    layer, ends = EquivariantConvolution([(2, 1)], [(0, 1, 0)]), torch.tensor([0, 1, 7], device=device)
    features, harmonics, weights = (tensor.to(device) for tensor in inputs_for(layer, 2, 3))
    harmonics[2] = weights[2] = torch.nan
    pairs = kmlip.Pairs(ends, ends, 2, count=ends.new_tensor(2))
    results = with_derivatives(lambda *given: layer(*given, pairs), features, harmonics, weights)
    assert all(result.isfinite().all() and not result[2:].any() for result in results)


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_fault_turns_every_result_to_nan(device, both_ways):
    layer, ends = EquivariantConvolution([(2, 1), (3, 0)], [(0, 1, 0)]), torch.tensor([0, 1, 7], device=device)
    pairs, inputs = kmlip.Pairs(ends, ends, 2, check=False), [tensor.to(device) for tensor in inputs_for(layer, 2, 3)]
    results = with_derivatives(lambda *given: layer(*given, pairs, both_ways=both_ways), *inputs)
    assert all(result.isnan().all() for result in results)


def test_no_atoms(device):
    layer, none = EquivariantConvolution([(2, 1)], [(0, 1, 0)]), torch.arange(0, device=device)
    inputs = [tensor.to(device) for tensor in inputs_for(layer, 0, 0)]
    assert with_derivatives(lambda *given: layer(*given, kmlip.Pairs(none, none, 0)), *inputs)[0].shape == (0, 2)


def test_a_third_derivative_is_refused():
    layer, atoms = EquivariantConvolution([(1, 0)], [(0, 0, 0)]), torch.arange(1)
    found = x = torch.ones(1, 1, requires_grad=True)
    found = layer(x, x, x, kmlip.Pairs(atoms, atoms, 1))
    for _ in range(2):
        (found,) = torch.autograd.grad(found, x, create_graph=True)
    with pytest.raises(RuntimeError, match="equivariant_convolution has two derivatives"):
        torch.autograd.grad(found, x)


@pytest.mark.parametrize(
    ("blocks", "paths", "words"),
    [
        ([(4, 4)], [(0, 0, 4)], "a block's degree must be from 0 to 3; got 4"),
        ([(0, 1)], [(0, 0, 1)], "a block's channels must be from 1"),
        ([(2**30, 3)], [(0, 0, 3)], "the number of features must be from 1"),
        ([(4, 1)], [], "the number of paths must be from 1"),
        ([(4, 1)], [(1, 0, 1)], "a path's block must be from 0 to 0; got 1"),
        ([(4, 1)], [(0, 4, 3)], "a path's harmonic degree must be from 0 to 3; got 4"),
        ([(4, 1)], [(0, 3, 1)], "a path's degree must be from 2 to 3; got 1"),
        ([(4, 1)], [(0, 0, 1, 1, 1), (0, 1, 1)], "places must differ; got 1 twice"),
    ],
)
def test_a_bad_layer_is_refused(blocks, paths, words):
    with pytest.raises(ValueError, match=words):
        EquivariantConvolution(blocks, paths)


def test_bad_arrays_are_named():
    layer, atoms = EquivariantConvolution([(2, 1)], [(0, 2, 1)]), torch.arange(2)
    (features, harmonics, weights), pairs = inputs_for(layer, 3, 2), kmlip.Pairs(atoms, atoms, 3, n_centers=2)
    faults = {
        "features must have shape": (features[:, 1:], harmonics, weights),
        "for an L from 2 to 3; got 4": (features, harmonics[:, :4], weights),
        "weights must have shape": (features, harmonics, weights[1:]),
    }
    for words, inputs in faults.items():
        with pytest.raises(ValueError, match=words):
            layer(*inputs, pairs)
    with pytest.raises(ValueError, match="both_ways needs a list with no ghosts"):
        layer(features, harmonics, weights, pairs, both_ways=True)
