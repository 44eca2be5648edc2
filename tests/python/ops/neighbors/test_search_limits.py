"""A search far past the limit on pairs is refused at once, and a legal one takes time in proportion to its pairs."""

import time

import pytest
import torch

import kmlip
from support.processes import thread_count

N_ATOMS = 100
CELLS = {  # The edges, and how many of them are periodic.
    "crystal": ([0.02] * 3, 3),
    "slab": ([0.002] * 3, 2),
    "wire": ([1e-6] * 3, 1),
    "slab in vacuum": ([0.002, 0.002, 20], 3),
    "wire in vacuum": ([10, 10, 1e-6], 3),
}
HIPNN = {"cutoff": 5.0, "n_features": 4, "n_sensitivities": 3}


def seconds_of(action):
    """The CPU time that `action` takes, which a busy machine does not lengthen."""
    with thread_count(1):
        start = time.process_time()
        action()
        return time.process_time() - start


def searches_of(positions, cell, pbc):
    """Every way into the search, with its first atom as padding wherever it takes a mask."""
    species = torch.zeros(N_ATOMS, dtype=torch.int64, device=positions.device)
    species[0] = -1
    where = (positions, 5.0, cell, pbc)
    return {
        "mask": lambda: kmlip.neighbor_list(*where, species=species),
        "half": lambda: kmlip.neighbor_list(*where, species=species, half=True),
        "ghosts": lambda: kmlip.neighbor_list(*where, n_centers=N_ATOMS // 2),
        "capacity": lambda: kmlip.neighbor_list(*where, species=species, max_pairs=99).check(),
        "nearest": lambda: kmlip.nearest_neighbors(positions, 5.0, 4, cell, pbc, species=species),
        "verlet": lambda: kmlip.VerletList(5.0, 1.0)(positions, cell, pbc, species=species),
        "hipnn": lambda: kmlip.nn.Hipnn([0], **HIPNN).to(positions.device)(species, positions, cell, pbc),
        "aev": lambda: kmlip.nn.AEV.ani1x().to(positions.device)(species, positions, cell, pbc),
        "env_mat": lambda: kmlip.env_mat(positions[None], species[None], cell, pbc=pbc, rcut=5, rcut_smth=1, sel=4),
    }


def assert_refused_at_once(search):
    def refused():
        with pytest.raises(ValueError, match="cutoff must give at most"):
            search()

    refused()  # The first use of a GPU takes longer.
    assert seconds_of(refused) < 1


@pytest.mark.parametrize("name", searches_of(torch.zeros(0), None, None))
@pytest.mark.parametrize("shape", CELLS)
def test_a_cell_in_the_wrong_unit(device, name, shape):
    edges, n_periodic = CELLS[shape]
    positions, cell = torch.rand(N_ATOMS, 3, device=device) * 4, torch.tensor(edges, device=device).diag()
    assert_refused_at_once(searches_of(positions, cell, [axis < n_periodic for axis in range(3)])[name])


@pytest.mark.parametrize(("n_atoms", "periodic"), [(100_000, True), (200_000, False), (500_000, True)])
def test_water_in_nanometres(device, n_atoms, periodic):
    edge = (n_atoms / 100) ** (1 / 3)
    positions, cell = edge * torch.rand(n_atoms, 3, device=device), edge * torch.eye(3, device=device)
    assert_refused_at_once(lambda: kmlip.neighbor_list(positions, 5.0, cell, periodic, mask=positions[:, 0] > 0.1))


def test_a_search_just_within_the_limit_is_counted(device):
    pairs = kmlip.neighbor_list(torch.rand(46_341, 3, device=device), 5.0, max_pairs=9, by_second=False)
    assert 2**31 - 50_000 < int(pairs.count) == 46_341 * 46_340 < 2**31


def test_a_batch_whose_frames_are_past_the_limit_only_together(device):
    positions, cell = 0.2 * torch.rand(40, N_ATOMS, 3, device=device), 0.2 * torch.eye(3, device=device)
    assert_refused_at_once(lambda: kmlip.neighbor_list(positions, 5.0, cell, mask=positions[..., 0] > 0.01))


def test_a_clump_with_ghosts(device):
    positions = torch.rand(100_000, 3, device=device)
    assert_refused_at_once(lambda: kmlip.neighbor_list(positions, 5.0, n_centers=90_000))


def test_padding_does_not_count_towards_the_limit(device):
    positions, cell = torch.rand(20_000, 3, device=device), torch.eye(3, device=device)
    real = torch.arange(20_000, device=device) % 5000 == 0
    masked, alone = (
        kmlip.neighbor_list(positions, 5.0, cell, mask=real),
        kmlip.neighbor_list(positions[real], 5.0, cell),
    )
    assert int(masked.count) == int(alone.count) > 8000


@pytest.mark.parametrize("form", ["full", "half", "one way", "nearest"])
def test_a_million_ghosts_round_one_center(device, form):
    """This would take many minutes if the time grew with the square of the number of ghosts."""
    positions = 50 * torch.rand(1_000_000, 3, dtype=torch.float64, device=device)
    if form == "nearest":
        table = kmlip.nearest_neighbors(positions, 100.0, 3, n_centers=1, check=False)
        assert table.indices[0].tolist() == (positions - positions[0]).norm(dim=1).argsort()[1:4].tolist()
        return
    pairs = kmlip.neighbor_list(positions, 100.0, n_centers=1, half=form == "half", by_second=form != "one way")
    order = pairs.second.argsort() if form == "one way" else pairs.by_second.order
    assert torch.equal(pairs.second[order], torch.arange(1, len(positions), device=device))


@pytest.mark.parametrize("half", [False, True])
def test_many_images_among_many_atoms_are_grouped_by_second(device, half):
    # An image's number and an atom's no longer fit in one word together. All but three atoms are masked.
    positions = torch.rand(2**18, 3, device=device) / 10
    mask = torch.arange(len(positions), device=device) % 100_000 == 7
    cell = torch.eye(3, device=device) / 10
    pairs = kmlip.neighbor_list(positions, 1.05, cell, mask=mask, half=half)
    alone = kmlip.neighbor_list(positions[mask], 1.05, cell, half=half)
    order = pairs.by_second.order.long()
    assert len(order) == len(alone.first) > 20_000
    assert torch.equal(order.sort().values, torch.arange(len(order), device=device))
    assert torch.equal(pairs.second[order], pairs.second.sort().values)
    assert half or torch.equal(pairs.shifts[order], -pairs.shifts)
