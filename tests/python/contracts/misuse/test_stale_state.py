"""After a write to a tensor that kmlip has kept or returned, later results are still correct, or the call raises."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_map
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import kmlip
from support.asserts import assert_close, assert_same_bits, with_derivatives
from support.env_mat_reference import random_frames, random_statistics
from support.inputs import random_crystals

FIELDS = {
    "first": lambda pairs: pairs.first,
    "second": lambda pairs: pairs.second,
    "shifts": lambda pairs: pairs.shifts,
    "batch": lambda pairs: pairs.batch,
    "count": lambda pairs: pairs.count,
    "ids": lambda pairs: pairs.by_second.ids,
    "offsets": lambda pairs: pairs.by_first.offsets,
    "order": lambda pairs: pairs.by_second.order,
}


@pytest.fixture
def crystals(device):
    positions, cell, batch = random_crystals([5, 4], device=device)
    pairs = kmlip.neighbor_list(positions, 3.0, cell, batch=batch, max_pairs=200)

    def results():
        return with_derivatives(lambda x, h: kmlip.pair_vectors(x, pairs, h).square(), positions, cell)

    return pairs, results


@pytest.mark.parametrize("name", FIELDS)
def test_an_edit_of_a_field_raises(crystals, name):
    pairs, results = crystals
    field = FIELDS[name](pairs)
    FIELDS[name](pairs)
    results()
    field.zero_()
    for use in (results, pairs.check, lambda: pairs.to("cpu")):
        with pytest.raises(RuntimeError, match=f"The field {name} was changed in place"):
            use()


@pytest.mark.parametrize("name", FIELDS)
def test_a_write_that_torch_does_not_count_reaches_nothing(crystals, name):
    pairs, results = crystals
    expected = [FIELDS[name](pairs).clone(), *results()]
    FIELDS[name](pairs).data.zero_()
    assert_same_bits([FIELDS[name](pairs), *results()], expected)


def test_segments_keep_their_own_ids(device):
    ids, values = torch.tensor([2, 0, 2], device=device), torch.tensor([1.0, 2, 4], device=device)
    segments = kmlip.Segments(ids, 3)
    ids.zero_()
    segments.ids.data.zero_()
    assert kmlip.gather_rows(values, segments).tolist() == [4, 1, 4]
    segments.ids[0] = 1
    with pytest.raises(RuntimeError, match="field ids was changed"):
        kmlip.segment_sum(values, segments)


@pytest.mark.parametrize("name", ["types", "nlist", "dstd"])
@pytest.mark.parametrize("with_table", [False, True])
def test_forces_do_not_follow_a_refilled_argument(device, name, with_table):
    positions, types, _ = random_frames(2, 8, 2, 1.5, device=device)
    given = {"types": types, "rcut": 4.0, "rcut_smth": 0.5, "sel": [8, 8], **random_statistics(2, 16, positions)}
    table = kmlip.env_mat(positions, **given).nlist
    env = kmlip.env_mat(positions.requires_grad_(), **given, nlist=table if with_table else None)
    weights = torch.randn_like(env.em)
    (gradient,) = torch.autograd.grad(env.em, positions, weights)
    virial = kmlip.prod_virial(weights, env)
    written = given.get(name, table if with_table else env.nlist)
    written.data.copy_(written.roll(1, 1))
    assert_close(kmlip.prod_force(weights, env), -gradient)
    assert_same_bits(kmlip.prod_virial(weights, env), virial)


@pytest.mark.parametrize("name", ["rij", "nlist"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_edit_of_a_matrixs_field_raises(device, name, requires_grad):
    positions, types, _ = random_frames(1, 8, 2, 1.5, device=device)
    env = kmlip.env_mat(positions.requires_grad_(requires_grad), types, rcut=4.0, rcut_smth=0.5, sel=8)
    getattr(env, name).mul_(2)
    with pytest.raises(RuntimeError, match=f"field {name} was changed"):
        kmlip.prod_force(env.em, env)


def offloaded(function, *arguments):
    with torch.autograd.graph.save_on_cpu():
        return function(*arguments)


DEFERRED = {
    "checkpoint": lambda function, *arguments: checkpoint(function, *arguments, use_reentrant=False),
    "reentrant": lambda function, *arguments: checkpoint(function, *arguments, use_reentrant=True),
    "selective": lambda function, *arguments: checkpoint(
        function, *arguments, use_reentrant=False, context_fn=lambda: create_selective_checkpoint_contexts([])
    ),
    "save_on_cpu": offloaded,
}
ROUTES = {
    "plain": lambda energy, pairs: (energy, pairs),
    "copied": lambda energy, pairs: (energy, copy.copy(pairs)),
    "mapped": lambda energy, pairs: (energy, tree_map(torch.detach, pairs)),
    "compiled": lambda energy, pairs: (torch.compile(energy, backend="aot_eager"), pairs),
}


class Dynamics:
    """Two frames that are too far apart for one Verlet list."""

    def __init__(self, device):
        positions, self.cell, _ = random_crystals([9], device=device)
        self.frames = positions, positions.roll(1, 0)
        self.model = kmlip.nn.Hipnn([1], cutoff=3.0, n_features=4, n_sensitivities=3).to(device, torch.float64)
        self.aev, self.zeros = kmlip.nn.AEV.ani1x(1).to(positions), positions.new_zeros(9, dtype=torch.int64)

    def hipnn(self, positions, pairs):
        return self.model(self.zeros + 1, positions, self.cell, pairs=pairs, forces=False).energy.sum()

    def ani(self, positions, pairs):
        return self.aev.from_pairs(self.zeros, kmlip.pair_vectors(positions, pairs, self.cell), pairs).square().sum()

    def plain_torch(self, positions, pairs):
        vectors = positions[pairs.second] - positions[pairs.first] + pairs.shifts.double() @ self.cell[0]
        return (9 - vectors.square().sum(1)).relu().square()[pairs.first >= 0].sum()

    def gradient(self, energy, max_pairs, defer, calls_again, route="plain"):
        verlet, positions = kmlip.VerletList(5.2, 0.1, max_pairs=max_pairs), self.frames[0].clone().requires_grad_()
        function, pairs = ROUTES[route](getattr(self, energy), verlet(positions, self.cell))
        total = defer(function, positions, pairs)
        if calls_again:
            verlet(self.frames[1], self.cell)
        total.backward()
        return positions.grad


@pytest.mark.parametrize("how", DEFERRED)
@pytest.mark.parametrize("energy", ["hipnn", "ani", "plain_torch"])
def test_a_deferred_backward_through_a_fixed_list(device, how, energy):
    dynamics = Dynamics(device)
    right = dynamics.gradient(energy, None, lambda function, *arguments: function(*arguments), calls_again=True)
    assert_close(dynamics.gradient(energy, 2000, DEFERRED[how], calls_again=False), right, 1e-12)
    if how == "save_on_cpu":
        assert_close(dynamics.gradient(energy, 2000, DEFERRED[how], calls_again=True), right, 1e-12)
    else:
        with pytest.raises(RuntimeError, match="A later call of the VerletList has overwritten"):
            dynamics.gradient(energy, 2000, DEFERRED[how], calls_again=True)


@pytest.mark.parametrize("route", ["copied", "mapped", "compiled"])
@pytest.mark.parametrize("energy", ["ani", "plain_torch"])
def test_a_deferred_backward_by_another_route(device, route, energy):
    torch.compiler.reset()
    dynamics = Dynamics(device)
    right = dynamics.gradient(energy, None, lambda function, *arguments: function(*arguments), calls_again=True)
    assert_close(dynamics.gradient(energy, 2000, offloaded, True, route), right, 1e-12)
    assert_close(dynamics.gradient(energy, 2000, DEFERRED["checkpoint"], False, route), right, 1e-12)
    with pytest.raises(RuntimeError, match="A later call of the VerletList has overwritten"):
        dynamics.gradient(energy, 2000, DEFERRED["checkpoint"], True, route)


def test_kept_pairs_show_the_newest_search_to_compiled_code(device):
    dynamics, verlet = Dynamics(device), kmlip.VerletList(5.2, 0.1, max_pairs=2000)
    energy, kept = torch.compile(dynamics.ani, backend="aot_eager", fullgraph=True), None
    for positions in dynamics.frames * 2:
        pairs = verlet(positions, dynamics.cell)
        kept = kept or pairs
        fresh = kmlip.neighbor_list(positions, 5.2, dynamics.cell)
        assert_close(offloaded(energy, positions, kept), dynamics.ani(positions, fresh))


def test_an_edit_in_inference_mode_raises(device):
    with torch.inference_mode():
        positions = torch.rand(4, 3, device=device)
        pairs = kmlip.neighbor_list(positions, 2.0)
        pairs.second[:] = 0
        with pytest.raises(RuntimeError, match="The field second was changed in place"):
            kmlip.pair_vectors(positions, pairs)


def test_the_first_pairs_of_a_fixed_list_show_the_newest_search(device):
    dynamics, verlet = Dynamics(device), kmlip.VerletList(3.0, 0.1, max_pairs=500)
    kept, _ = (verlet(positions, dynamics.cell) for positions in dynamics.frames)
    fresh = kmlip.neighbor_list(dynamics.frames[1], 3.0, dynamics.cell)
    assert_close(*(dynamics.hipnn(dynamics.frames[1], pairs) for pairs in (kept, fresh)))


@pytest.mark.parametrize("max_pairs", [None, 500])
def test_a_list_that_was_first_called_in_inference_mode(device, max_pairs):
    dynamics, verlet = Dynamics(device), kmlip.VerletList(3.0, 0.1, max_pairs=max_pairs)
    with torch.inference_mode():
        verlet(dynamics.frames[0].clone(), dynamics.cell)
    for positions in dynamics.frames:
        given = (dynamics.zeros + 1, positions, dynamics.cell)
        assert_close(dynamics.model(*given, pairs=verlet(*given[1:])).forces, dynamics.model(*given).forces)
