import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kmlip
from support.asserts import rows_of
from support.inputs import batch_of, random_crystals
from support.structures import random_structures

capacities = pytest.mark.parametrize("max_pairs", [None, 30_000])


def rows_within(cutoff, pairs, positions, cell):
    pairs.check()
    near = kmlip.pair_vectors(positions, pairs, cell).norm(dim=1) < cutoff
    return sorted(map(tuple, torch.column_stack([pairs.first, pairs.second, pairs.shifts])[near].tolist()))


def two_atoms(x, device):
    return torch.tensor([[0, 0, 0], [x, 0, 0]], dtype=torch.float64, device=device)


@capacities
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 0.01, 0.04]))
def test_the_pairs_within_the_cutoff_equal_a_fresh_search(device, max_pairs, seed, half, strain):
    torch.manual_seed(seed)
    positions, cell, pbc, batch = batch_of(random_structures(seed, 2), device=device)
    verlet = kmlip.VerletList(2.0, 0.6, half=half, max_pairs=max_pairs)
    velocities, rates = 0.05 * torch.randn_like(positions), strain * torch.randn_like(cell)
    for _ in range(8):
        pairs = verlet(positions, cell, pbc, batch)
        fresh = kmlip.neighbor_list(positions, 2.0, cell, pbc, batch, half=half)
        assert rows_within(2.0, pairs, positions, cell) == sorted(rows_of(fresh))
        positions += velocities + torch.einsum("na,nab->nb", positions, rates[batch])
        cell += cell @ rates


@capacities
def test_it_searches_again_only_once_an_atom_has_gone_half_the_skin(device, max_pairs):
    verlet = kmlip.VerletList(2.0, 1.0, max_pairs=max_pairs)
    history = []
    for x in (3.1, 2.8, 2.61, 2.59, 2.1, 2.08):
        history.append((int(verlet(two_atoms(x, device)).count), bool(verlet.rebuilt)))
    assert history == [(0, True), (0, False), (0, False), (2, True), (2, False), (2, True)]


@capacities
def test_a_cell_may_turn_or_swell_for_free_but_not_shrink(device, max_pairs):
    positions, cell, _ = random_crystals([9], device=device)
    turn = torch.tensor([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]]).to(cell)
    verlet = kmlip.VerletList(2.0, 0.5, max_pairs=max_pairs)
    verlet(positions, cell)
    for deformation, rebuilt in ((turn, False), (1.5 * turn, False), (0.81 * turn, False), (0.79 * turn, True)):
        verlet(positions @ deformation, cell @ deformation)
        assert verlet.rebuilt == rebuilt


@capacities
@pytest.mark.parametrize("change", ["batch", "mask", "pbc", "axes", "n_centers", "atoms", "cell alone"])
def test_any_other_change_is_noticed(device, max_pairs, change):
    positions, cell, batch = random_crystals([4, 4], device=device)
    pbc, mask = torch.ones(2, 3, dtype=torch.bool, device=device), torch.ones(8, dtype=torch.bool, device=device)
    arguments = {"cell": cell, "pbc": pbc, "batch": batch, "mask": mask}
    verlet = kmlip.VerletList(3.0, 0.5, max_pairs=max_pairs)
    before = rows_within(3.0, verlet(positions, **arguments), positions, cell)
    if change == "atoms":
        positions, arguments["batch"], arguments["mask"] = positions[1:], batch[1:], mask[1:]
    elif change == "cell alone":
        cell *= 0.8
    elif change in arguments:
        arguments[change][4 if change != "pbc" else 1] = 0
    else:
        arguments |= {"pbc": False} if change == "axes" else {"n_centers": 3}
    after = rows_within(3.0, verlet(positions, **arguments), positions, cell)
    assert before != after == sorted(rows_of(kmlip.neighbor_list(positions, 3.0, **arguments)))


def test_a_bad_step_raises_and_leaves_the_list_usable(device):
    verlet = kmlip.VerletList(2.0, 1.0)
    pairs = verlet(two_atoms(1, device))
    with pytest.raises(ValueError, match="positions must be finite"):
        verlet(two_atoms(torch.nan, device))
    assert verlet(two_atoms(1.1, device)) is pairs


@pytest.mark.parametrize(
    ("x", "message"), [(torch.nan, "positions must be finite"), (1, "max_pairs must be at least 2")]
)
def test_a_fixed_list_holds_a_fault_for_as_long_as_it_lasts(device, x, message):
    verlet = kmlip.VerletList(2.0, 1.0, max_pairs=1)
    verlet(two_atoms(9, device)).check()
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            verlet(two_atoms(x, device)).check()
    verlet(two_atoms(9, device)).check()


def test_a_backward_through_an_overwritten_list_raises(device):
    positions = two_atoms(1, device).requires_grad_()
    verlet = kmlip.VerletList(2.0, 1.0, max_pairs=4)
    vectors = kmlip.pair_vectors(positions, verlet(positions))
    verlet(two_atoms(9, device))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        vectors.sum().backward()


def test_captured_dynamics_needs_no_host(gpu):
    start, cell, batch = random_crystals([12, 10], device=gpu)
    kick = torch.randn_like(start)

    def step(positions, velocities, search):
        moving = positions.detach().requires_grad_()
        lengths = kmlip.pair_vectors(moving, search(positions), cell).norm(dim=1)
        velocities -= 0.02 * torch.autograd.grad((2 - lengths).relu().square().sum(), moving)[0]
        positions += 0.02 * velocities

    verlet = kmlip.VerletList(2.0, 0.4, max_pairs=2000)
    ours = [start.clone(), kick.clone(), lambda positions: verlet(positions, cell, batch=batch)]
    plain = [start.clone(), kick.clone(), lambda positions: kmlip.neighbor_list(positions, 2.0, cell, batch=batch)]
    for state in (ours, plain):
        step(*state)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(*ours)
    rebuilds = 0
    for _ in range(50):
        graph.replay()
        step(*plain)
        rebuilds += int(verlet.rebuilt)
    assert 2 < rebuilds < 30
    torch.testing.assert_close(ours[0], plain[0], rtol=0, atol=1e-9)
