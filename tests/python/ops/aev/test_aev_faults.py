"""The derivatives that the AEV has, and how it refuses bad input, also when compiled or captured."""

import math

import pytest
import torch

import kmlip
from support.aev_reference import random_molecules
from support.asserts import assert_close, assert_same_bits, launches_of, with_derivatives

ROUTES = ["molecules", "periodic"]


class Work:
    def __init__(self, device, route="molecules", sizes=(9, 4, 12), dtype=torch.float32):
        self.aev = kmlip.nn.AEV.ani1x().to(device, dtype)
        self.species, positions = random_molecules(sizes, 4, device=device)
        self.positions = positions.to(dtype)
        self.cell = 6 * torch.eye(3, dtype=dtype, device=device) if route == "periodic" else None

    def features(self, positions, **options):
        return self.aev(self.species, positions, self.cell, **options)


def test_a_term_that_is_not_asked_for_is_not_computed(device):
    work = Work(device)
    positions = work.positions.requires_grad_()
    features = work.features(positions)
    weights = torch.ones_like(features, requires_grad=True)
    (gradient,) = torch.autograd.grad(features, positions, weights, create_graph=True)
    one, other, both = (
        launches_of(lambda inputs=inputs: torch.autograd.grad(gradient.sum(), inputs, retain_graph=True), device)
        for inputs in ([weights], [positions], [weights, positions])
    )
    assert 0 < one < both == one + other


def test_a_third_derivative_and_trainable_constants_raise(device):
    work = Work(device)
    result = work.features(work.positions.requires_grad_())
    for _ in range(2):
        (result,) = torch.autograd.grad(result.square().sum(), work.positions, create_graph=True)
    with pytest.raises(RuntimeError, match="a third was asked for"):
        result.sum().backward()
    work.aev.zeta.requires_grad_()
    with pytest.raises(RuntimeError, match="no derivative for zeta"):
        work.features(work.positions)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("route", ROUTES)
def test_inductor_keeps_the_gradient_and_the_status(device, route):
    torch.compiler.reset()
    work = Work(device, route)
    positions = work.positions.requires_grad_()
    compiled = torch.compile(work.features, fullgraph=True)
    results = [function(positions, max_pairs=3000) for function in (compiled, work.features)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.square().sum(), positions)[0] for result in results))
    work.species[2, 0] = 4
    compiled(positions, max_pairs=3000)
    with pytest.raises(ValueError, match="species"):
        work.aev.check()


@pytest.mark.parametrize("route", ROUTES)
def test_compiled_code_raises_for_a_bad_species(device, route):
    torch.compiler.reset()
    work = Work(device, route)
    compiled = torch.compile(work.features, backend="aot_eager")
    assert_close(compiled(work.positions), work.features(work.positions))
    work.species[1, 2] = 4
    with pytest.raises(ValueError, match="species"):
        compiled(work.positions)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("wrong", [4, -2, 2**40])
def test_a_species_out_of_range_raises(device, route, wrong):
    work = Work(device, route)
    expected = work.features(work.positions)
    work.species[2, 5] = wrong
    with pytest.raises(ValueError, match=rf"species must be from 0 to 3, or -1 for padding; got {wrong} at \[2, 5\]"):
        work.features(work.positions)
    features = work.features(work.positions, max_pairs=3000)
    assert features[2, 5].isnan().all()
    assert torch.equal(features[:2], expected[:2])
    with pytest.raises(ValueError, match="species"):
        work.aev.check()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("wrong", [math.nan, math.inf])
def test_a_position_that_is_not_finite_raises(device, route, wrong):
    work = Work(device, route)
    work.positions[2, 5, 1] = wrong
    with pytest.raises(ValueError, match=r"positions must be finite; got .* at \[2, 5\]"):
        work.features(work.positions)
    assert work.features(work.positions, max_pairs=3000)[2, 5].isnan().all()
    with pytest.raises(ValueError, match="finite"):
        work.aev.check()


def test_an_overflow_is_nan_and_tells_the_size_needed(device):
    work = Work(device, "periodic")
    needed = len(kmlip.neighbor_list(work.positions, 5.2, work.cell, species=work.species).first)
    assert torch.equal(work.features(work.positions, max_pairs=needed), work.features(work.positions))
    results = with_derivatives(lambda x: work.features(x, max_pairs=needed - 1), work.positions)
    assert all(result[work.species >= 0].isnan().all() for result in results)
    with pytest.raises(ValueError, match=f"at least {needed}"):
        work.aev.check()


def test_a_bad_index_of_a_padded_list_is_named_with_the_number_of_atoms(device):
    first, second = torch.tensor([[0, 5, 0], [1, 0, 0]], device=device)
    pairs = kmlip.Pairs(first, second, 2, count=torch.tensor(2, device=device), check=False)
    aev = kmlip.nn.AEV.ani1x().to(device)
    aev.from_pairs(second[:2], torch.ones(3, 3, device=device), pairs)
    with pytest.raises(IndexError, match=r"first must hold indices in \[0, 2\); got 5 at position 1"):
        aev.check()


def test_bad_arguments_are_named(device):
    work = Work(device)
    aev, species, positions = work.aev, work.species, work.positions
    pairs = kmlip.neighbor_list(positions, 5.2)
    vectors = kmlip.pair_vectors(positions, pairs)
    one_way = kmlip.neighbor_list(positions, 5.2, half=True, by_second=False)
    for call, message in [
        (lambda: aev(species.float(), positions), "species must be int32 or int64"),
        (lambda: aev(species[:, 1:], positions), "species and positions must have shapes"),
        (lambda: aev(species.tolist(), positions), "species must be a Tensor"),
        (lambda: aev(species, positions.double()), "radial_eta must have the dtype"),
        (lambda: aev.from_pairs(species, vectors, kmlip.neighbor_list(positions, 5.0)), "must reach the AEV's cutoff"),
        (lambda: aev.from_pairs(species[1:], vectors, pairs), "species must hold the 36 atoms"),
        (lambda: aev.from_pairs(species, vectors[1:], pairs), "vectors must have shape"),
        (lambda: aev.from_pairs(species, vectors[: len(one_way.first)], one_way), "by_second"),
        (lambda: kmlip.nn.AEV.ani1x(0), "n_species must be"),
        (lambda: kmlip.nn.AEV.ani1x(cutoff_function="cos"), "cutoff_function must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("route", ROUTES)
def test_a_side_stream_and_a_graph_follow_the_atoms(gpu, route):
    aev = kmlip.nn.AEV.ani1x().to(gpu)
    species, positions = torch.zeros(1, 2, dtype=torch.int64, device=gpu), torch.zeros(1, 2, 3, device=gpu)
    cell = 30 * torch.eye(3, device=gpu) if route == "periodic" else None

    def step():
        moving = positions.detach().requires_grad_()
        features = aev(species, moving, cell, max_pairs=4)
        (gradient,) = torch.autograd.grad(features.square().sum(), moving, create_graph=True)
        return features.detach(), gradient.detach(), *torch.autograd.grad(gradient.square().sum(), moving)

    positions[0, 1, 0] = 9
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
        torch.cuda._sleep(200_000_000)
        positions /= 9
        features = step()[0]
    torch.cuda.synchronize()
    assert features.sum(2)[0].tolist() == pytest.approx([0.349399] * 2, abs=1e-6)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    positions *= 4
    graph.replay()
    assert results[0].sum(2)[0].tolist() == pytest.approx([0.051812] * 2, abs=1e-6)
    aev.check()
    species[0, 1] = 9
    graph.replay()
    with pytest.raises(ValueError, match="species"):
        aev.check()
    species[0, 1] = 0
    graph.replay()
    assert_same_bits(results, step())


@pytest.mark.parametrize("periodic", [False, True])
def test_a_hessian_vector_product_by_either_route(device, periodic):
    aev = kmlip.nn.AEV.ani1x().to(device, torch.float64)
    species, positions = torch.tensor([[0, 1, 1, 3]], device=device), 3 * torch.rand(1, 4, 3).to(device, torch.float64)
    cell = 6 * torch.eye(3).to(positions) if periodic else None
    arguments = (lambda x: aev(species, x, cell).square().sum(), positions, torch.randn_like(positions))
    torch.testing.assert_close(torch.autograd.functional.hvp(*arguments), torch.autograd.functional.vhp(*arguments))


@pytest.mark.parametrize("wrong", [-2, 9])
def test_an_unknown_species_spoils_its_neighbours_where_nothing_is_read(device, wrong):
    aev, species = kmlip.nn.AEV.ani1x().to(device), torch.tensor([wrong, 0, 1], device=device)
    assert aev(species, torch.rand(3, 3, device=device), max_pairs=9).isnan().any(1).all()
    with pytest.raises(ValueError, match="max_pairs must be from 0"):
        aev(species[None], torch.rand(1, 3, 3, device=device), max_pairs=-1)


def test_constants_keep_the_precision_of_their_dtype():
    radial = {"radial_cutoff": 5, "radial_eta": 19.7, "radial_shifts": [0.1]}
    angular = {"angular_cutoff": 3, "angular_eta": 1, "zeta": 1, "angular_shifts": [1], "sections": [1]}
    aev = kmlip.nn.AEV(1, **radial, **angular, dtype=torch.float64)
    assert (aev.radial_eta.item(), aev.radial_shifts.item()) == (19.7, 0.1)
