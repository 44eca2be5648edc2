from collections import Counter

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

import kmlip
from support.asserts import assert_close, rows_of
from support.inputs import batch_of, random_crystals
from support.structures import ase_rows, random_structures


def search(structures, cutoff, device, dtype=torch.float64):
    positions, cell, pbc, batch = batch_of(structures, dtype, device)
    pairs = kmlip.neighbor_list(positions, cutoff, cell, pbc, batch)
    return pairs, kmlip.pair_vectors(positions, pairs, cell)


@given(st.integers(0, 10**6), st.integers(1, 4), st.floats(0.5, 4.5))
def test_ragged_batches_equal_ase(device, seed, n_systems, cutoff):
    structures = random_structures(seed, n_systems)
    pairs, vectors = search(structures, cutoff, device)
    assert sorted(rows_of(pairs)) == ase_rows(structures, cutoff)
    assert (vectors.norm(dim=1) < cutoff).all()
    assert (pairs.first.diff() >= 0).all()
    order = pairs.by_second.order.long()
    assert torch.equal(pairs.second[order], pairs.first)
    assert order.sort().values.tolist() == list(range(len(order)))


@pytest.mark.parametrize(
    "name",
    [
        "water.xyz",
        "structures/benzene.xyz",
        "structures/6W8H.xyz",
        "conformers/13.xyz",
        "conformers/28.xyz",
        "conformers/50.xyz",
    ],
)
def test_real_structures_equal_ase(device, data, name):
    structures = ase.io.read(data / name, ":3")
    assert sorted(rows_of(search(structures, 5.0, device)[0])) == ase_rows(structures, 5.0)


def test_a_protein_equals_a_kd_tree(device, data):
    positions = ase.io.read(data / "structures/1C17.pdb").positions
    pairs = kmlip.neighbor_list(torch.tensor(positions, device=device), 5.0, half=True)
    near = KDTree(positions).query_pairs(5.001, output_type="ndarray")
    near = near[np.linalg.norm(positions[near[:, 0]] - positions[near[:, 1]], axis=1) < 5]
    assert sorted(row[:2] for row in rows_of(pairs)) == sorted(map(tuple, near.tolist()))


@pytest.mark.parametrize("origin", [0, -777.7, 3e4, 1e8])
@pytest.mark.parametrize("periodic", [False, True])
def test_float64_decides_pairs_that_float32_cannot(device, origin, periodic):
    lengths = 2 + torch.tensor([1e-3, 1e-5, 1e-7]).double().outer(torch.tensor([-1, 1])).flatten().repeat(100)
    directions = torch.nn.functional.normalize(torch.randn(600, 3, dtype=torch.float64))
    starts = origin + 40 * torch.rand(600, 3, dtype=torch.float64)
    positions = torch.stack([starts, starts + lengths[:, None] * directions], 1).to(device)
    cell = (40 * torch.eye(3) + torch.rand(3, 3)).to(positions) if periodic else None
    pairs = kmlip.neighbor_list(positions, 2.0, cell, half=True)
    assert pairs.first.tolist() == (2 * (lengths < 2).nonzero()[:, 0]).tolist()


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("periodic", [False, True])
def test_a_long_chain_in_a_vast_cell(device, axis, periodic):
    positions = torch.zeros(3000, 3, dtype=torch.float64, device=device)
    positions[:, axis] = 0.75 * torch.arange(-1500, 1500)
    cell = torch.tensor([2250.0, 1e7, 1e7]).roll(axis).diag().to(positions)
    pairs = kmlip.neighbor_list(positions, 1.0, cell, periodic, half=True)
    assert sorted(row[:2] for row in rows_of(pairs)) == sorted(
        [(k, k + 1) for k in range(2999)] + [(0, 2999)] * periodic
    )


def test_a_large_crystal_equals_its_cell_repeated(device):
    atoms = Atoms(
        positions=np.random.default_rng(0).uniform(0, 7, (20, 3)), cell=[(7, 0, 0), (2, 7, 0), (1, -3, 7)], pbc=True
    )
    pairs, vectors = search([atoms.repeat(16)], 4.0, device)
    own_pairs, own_vectors = search([atoms], 4.0, device)
    expected = kmlip.segment_sum(own_vectors.sin(), own_pairs.by_second).repeat(16**3, 1)
    assert len(pairs.first) == 16**3 * len(ase_rows([atoms], 4.0))
    assert_close(kmlip.segment_sum(vectors.sin(), pairs.by_second), expected, 1e-11)


@pytest.mark.parametrize(
    ("cell", "pbc", "positions", "cutoff", "half"),
    [
        ([10, 10, 10], True, [(0.5, 1, 1), (39.5, -19, 1)], 2, [(0, 1, -4, 2, 0)]),
        ([(6, 8, 0), (-8, 6, 0), (0, 0, 10)], True, [(0, 0, 0), (5.4, 7.2, 0)], 2, [(0, 1, -1, 0, 0)]),
        (
            [(3, 0, 0), (15, 3, 0), (0, 0, 3)],
            True,
            [(0, 0, 0)],
            3.1,
            [(0, 0, 1, 0, 0), (0, 0, 0, 0, 1), (0, 0, -5, 1, 0)],
        ),
        ([5, 5, -5], True, [(1, 1, -0.3), (1, 1, -4.7)], 1, [(0, 1, 0, 0, -1)]),
        ([0, 0, 0], False, [(0, 0, 0), (0, 0, 1.2)], 2, [(0, 1, 0, 0, 0)]),
        ([0, 0, 1.5], (False, False, True), [(0, 0, 0)], 2, [(0, 0, 0, 0, 1)]),
    ],
    ids=["unwrapped", "rotated", "skewed", "left-handed", "zero cell", "wire"],
)
def test_awkward_cells(device, dtype, cell, pbc, positions, cutoff, half):
    pairs, _ = search([Atoms(positions=positions, cell=cell, pbc=pbc)], cutoff, device, dtype)
    assert sorted(rows_of(pairs)) == sorted(half + [(j, i, -a, -b, -c) for i, j, a, b, c in half])


@pytest.mark.parametrize(
    ("cell", "cutoff", "squares"),
    [
        ([2, 2, 2], 4.1, {4: 6, 8: 12, 12: 8, 16: 6}),
        ([2, 2, 2], 4, {4: 6, 8: 12, 12: 8}),
        ([(0, 2, 2), (2, 0, 2), (2, 2, 0)], 3, {8: 12}),
    ],
)
def test_an_atom_meets_its_own_images_strictly_within_the_cutoff(device, dtype, cell, cutoff, squares):
    _, vectors = search([Atoms("H", cell=cell, pbc=True)], cutoff, device, dtype)
    assert Counter(vectors.square().sum(1).tolist()) == squares


def test_more_candidate_pairs_than_an_int32_holds(device):
    index = torch.arange(70_000, device=device)
    positions = 4.0 * torch.stack([index % 50, index // 50 % 50, index // 2500], 1)
    positions[-1] = positions[-2] + positions.new_tensor([1, 0, 0])
    assert rows_of(kmlip.neighbor_list(positions, 2)) == [(69998, 69999, 0, 0, 0), (69999, 69998, 0, 0, 0)]


def test_strided_positions_and_cell(device):
    cell = torch.tensor([[6.0, -8, 0], [8, 6, 0], [0, 0, 10]], device=device).T
    positions = torch.tensor([[0, 0, 0, 9, 9, 9], [5.4, 7.2, 0, 9, 9, 9]], device=device)[:, :3]
    pairs = kmlip.neighbor_list(positions, 2, cell)
    assert rows_of(pairs) == [(0, 1, -1, 0, 0), (1, 0, 1, 0, 0)]
    assert_close(kmlip.pair_vectors(positions, pairs, cell), [[-0.6, -0.8, 0], [0.6, 0.8, 0]])


def test_gradients_across_a_cell_boundary(device, dtype):
    positions = torch.tensor([[0.5, 1, 1], [11.5, 1, 1]], dtype=dtype, device=device, requires_grad=True)
    cell = (12 * torch.eye(3, dtype=dtype, device=device)).requires_grad_()
    energy = kmlip.pair_vectors(positions, kmlip.neighbor_list(positions, 2, cell), cell).square().sum() / 2
    energy.backward()
    assert energy.item() == 1
    assert positions.grad.tolist() == [[2, 0, 0], [-2, 0, 0]]
    assert cell.grad.tolist() == [[2, 0, 0], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("cells", ["none", "shared", "per system"])
def test_pair_vectors_and_their_derivatives(device, cells):
    positions, cell, batch = random_crystals([3, 0, 2], device=device)
    cell = {"none": None, "shared": cell[0], "per system": cell}[cells]
    pairs = kmlip.neighbor_list(positions, 4.0, cell, batch=batch)
    expected = positions[pairs.second] - positions[pairs.first]
    if cell is not None:
        expected += torch.einsum("pa,pab->pb", pairs.shifts.double(), cell.expand(3, 3, 3)[batch[pairs.first]])
    assert_close(kmlip.pair_vectors(positions, pairs, cell), expected)

    def function(positions, cell=None):
        return kmlip.pair_vectors(positions, pairs, cell)

    inputs = [tensor.clone().requires_grad_() for tensor in (positions, cell) if tensor is not None]
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_padding_gets_a_constant_vector_beyond_the_cutoff(device):
    first, second = torch.tensor([[0, -1], [1, -1]], device=device)
    pairs = kmlip.Pairs(first, second, 2, count=torch.tensor(1, device=device), cutoff=3.0)
    positions = torch.rand(2, 3, device=device, requires_grad=True)
    vectors = kmlip.pair_vectors(positions, pairs)
    assert 3 < vectors[1].norm() < torch.inf
    assert torch.autograd.grad(vectors.sum(), positions)[0].tolist() == [[-1] * 3, [1] * 3]


def test_no_atoms(device):
    positions = torch.empty(0, 3, device=device)
    pairs = kmlip.neighbor_list(positions, 2.0)
    assert kmlip.pair_vectors(positions, pairs).shape == (0, 3)
