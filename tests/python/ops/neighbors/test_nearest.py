import numpy as np
import pytest
import torch
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

import kmlip
from support.asserts import assert_close
from support.inputs import batch_of, random_crystals
from support.structures import ase_rows, random_structures


@given(st.integers(0, 10**6), st.floats(0.5, 4.5), st.sampled_from([0, 1, 7, 40]))
def test_rows_are_ases_nearest_pairs(device, seed, cutoff, k):
    structures = random_structures(seed, 3)
    positions, cell, pbc, batch = batch_of(structures)
    species = torch.arange(len(batch)) % 5 - 1
    found = [[] for _ in batch]
    x, cells = positions.numpy(), cell[batch].numpy()
    for i, j, *shift in ase_rows(structures, cutoff):
        if i % 5 and j % 5:
            vector = x[j] - x[i] + shift @ cells[i]
            found[i].append((round(np.linalg.norm(vector), 10), j, shift, vector.tolist(), j % 5 - 1))
    rows = [(sorted(row) + [(0, -1, [0] * 3, [0] * 3, -1)] * k)[:k] for row in found]

    arguments = [tensor.to(device) for tensor in (cell, pbc, batch)]
    table = kmlip.nearest_neighbors(
        positions.to(device), cutoff, k, *arguments, species=species.to(device), check=False
    )
    _, indices, shifts, vectors, kinds = ([[entry[field] for entry in row] for row in rows] for field in range(5))
    assert (table.indices.tolist(), table.shifts.tolist(), table.species.tolist()) == (indices, shifts, kinds)
    assert_close(table.vectors.flatten(), np.ravel(vectors), 1e-12)
    assert table.dropped.tolist() == [max(len(row) - k, 0) for row in found]


def test_ties_go_by_index_and_then_by_shift(device, dtype):
    positions, cell, *_ = batch_of([Atoms("H2", [(0, 0, 0), (2, 0, 0)], cell=[4, 2, 2], pbc=True)], dtype, device)
    table = kmlip.nearest_neighbors(positions, 2.1, 6, cell)
    assert table.indices[0].tolist() == [0, 0, 0, 0, 1, 1]
    assert table.shifts[0].tolist() == [[0, -1, 0], [0, 0, -1], [0, 0, 1], [0, 1, 0], [-1, 0, 0], [0, 0, 0]]
    assert table.species is None


def test_images_that_are_many_cells_away(device):
    positions, cell, pbc, _ = batch_of([Atoms("H", cell=[0, 0, 0.03], pbc=[0, 0, 1])], device=device)
    table = kmlip.nearest_neighbors(positions, 4, 266, cell, pbc)
    assert table.shifts[0, :, 2].tolist() == [sign * step for step in range(1, 134) for sign in (-1, 1)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [255, 256, 257, 4096, 4097])
def test_long_rows_say_when_they_are_cut(device, n):
    positions = torch.zeros(n + 1, 3, device=device)
    positions[1:, 0] = 1 + 0.0005 * torch.arange(1, n + 1)
    assert kmlip.nearest_neighbors(positions, 4, n, n_centers=1).indices.tolist() == [list(range(1, n + 1))]
    with pytest.warns(UserWarning, match=f"more than k={n - 1} neighbours"):
        table = kmlip.nearest_neighbors(positions, 4, n - 1, n_centers=1)
    assert (table.indices.tolist(), table.dropped.tolist()) == ([list(range(1, n))], [1])


@pytest.mark.parametrize("cells", ["none", "shared", "per system"])
def test_the_vectors_are_differentiable(device, cells):
    positions, cell, batch = random_crystals([3, 0, 2], device=device)
    cell = {"none": None, "shared": cell[0], "per system": cell}[cells]

    def vectors(positions, cell=None):
        return kmlip.nearest_neighbors(positions, 4.0, 5, cell, batch=batch, check=False).vectors.sin()

    # An atom's opposite images tie, and rounding cannot part them, so small steps keep the order.
    inputs = [tensor.clone().requires_grad_() for tensor in (positions, cell) if tensor is not None]
    assert_close(vectors(*inputs), vectors(positions, cell))
    assert torch.autograd.gradcheck(vectors, inputs)
    assert torch.autograd.gradgradcheck(vectors, inputs)


def test_forward_mode_raises(device):
    with device, torch.autograd.forward_ad.dual_level():
        positions = torch.autograd.forward_ad.make_dual(torch.rand(3, 3), torch.ones(3, 3))
        with pytest.raises(RuntimeError, match="no derivative"):
            kmlip.nearest_neighbors(positions, 2.0, 2)
