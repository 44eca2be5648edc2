"""Half lists, ghost atoms, padded batches and a fixed capacity."""

import pytest
import torch
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

import kmlip
from support.asserts import assert_all_close, assert_close, rows_of, with_derivatives
from support.inputs import Crystals, batch_of, random_crystals
from support.structures import ase_rows, random_structures


def grid_of_27(device):
    return 0.5 * torch.cartesian_prod(*[torch.arange(3.0, device=device)] * 3)


@given(
    st.integers(0, 10**6),
    st.floats(0.5, 4.5),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, 0, 9]),
)
def test_every_combination_equals_ase(device, dtype, seed, cutoff, half, ghosts, masked, spare):
    structures = random_structures(seed, 3)
    for atoms in structures:
        atoms.positions, atoms.cell = (
            torch.tensor(array).to(dtype).numpy() for array in (atoms.positions, atoms.cell[:])
        )
    positions, cell, pbc, batch = batch_of(structures, dtype, device)
    n_centers = len(batch) // 2 if ghosts else len(batch)
    real = [not masked or (seed + atom) % 3 > 0 for atom in range(len(batch))]
    mask = torch.tensor(real, dtype=torch.bool, device=device)
    expected = [
        (i, j, *shift)
        for i, j, *shift in ase_rows(structures, cutoff)
        if i < n_centers and real[i] and real[j] and not (half and (j, *shift) < (i, 0, 0, 0))
    ]
    max_pairs = None if spare is None else len(expected) + spare
    hidden = positions.where(mask[:, None], torch.nan)
    pairs = kmlip.neighbor_list(
        hidden, cutoff, cell, pbc, batch, half=half, n_centers=n_centers, mask=mask, max_pairs=max_pairs
    )

    pairs.check()
    assert (pairs.count, pairs.half, pairs.n_centers, pairs.n_atoms) == (len(expected), half, n_centers, len(batch))
    assert sorted(rows_of(pairs)) == [(-1, -1, 0, 0, 0)] * (spare or 0) + expected
    values = torch.rand(len(pairs.first), dtype=torch.float64, device=device)
    for segments in (pairs.by_first, pairs.by_second):
        plain = values.new_zeros(segments.n).index_add(0, segments.ids[: len(expected)], values[: len(expected)])
        assert_close(kmlip.segment_sum(values, segments), plain)


@pytest.mark.parametrize(("cutoff", "count"), [(4.1, 16), (4, 13)])
def test_a_half_list_has_one_of_each_two_images(device, cutoff, count):
    positions, cell, *_ = batch_of([Atoms("H", cell=[2, 2, 2], pbc=True)], device=device)
    assert len(set(rows_of(kmlip.neighbor_list(positions, cutoff, cell, half=True)))) == count


@pytest.mark.parametrize("half", [False, True])
def test_cached_frames_join_into_the_search_of_their_batch(device, half):
    structures = random_structures(5, 12)
    positions, cell, pbc, batch = batch_of(structures, device=device)
    whole = kmlip.neighbor_list(positions, 3.0, cell, pbc, batch, half=half)
    frames = [kmlip.neighbor_list(positions[batch == k], 3.0, cell[k], pbc[k], half=half) for k in range(12)]
    joined = kmlip.Pairs.cat(frames)
    assert rows_of(joined) == rows_of(whole)
    assert torch.equal(joined.by_second.order, whole.by_second.order)
    assert torch.equal(joined.by_second.offsets, whole.by_second.offsets)
    assert torch.equal(joined.batch, whole.batch)


def test_a_padded_batch_equals_the_ragged_one(device):
    positions, cell, batch = random_crystals([3, 0, 5], device=device)
    species = torch.tensor([[0, 1, 0, -1, -1], [-1] * 5, [2, 0, 0, 1, 1]], device=device)
    padded = positions.new_full((3, 5, 3), torch.nan).masked_scatter(species[..., None] >= 0, positions)
    results = []
    for given_positions, options in ((positions, {"batch": batch}), (padded, {"species": species})):
        inputs = [given_positions.clone().requires_grad_(), cell.clone().requires_grad_()]
        vectors = kmlip.pair_vectors(inputs[0], kmlip.neighbor_list(inputs[0], 3.0, cell, **options), inputs[1])
        results.append([vectors, *torch.autograd.grad(vectors.sin().sum(), inputs)])
    assert results[1][1][species < 0].eq(0).all()
    results[1][1] = results[1][1][species >= 0]
    assert_all_close(*results)


def test_ghosts_stand_in_for_periodic_images(device):
    positions, cell, _ = random_crystals([6], device=device)
    shifts = torch.cartesian_prod(*[torch.tensor([0.0, -1, 1, -2, 2])] * 3).to(cell)
    extended = (positions + (shifts @ cell[0])[:, None]).flatten(0, 1)
    layer = kmlip.nn.HipnnInteraction(2, 3, cutoff=3.0, n_sensitivities=4).to(positions)
    features = torch.randn(6, 2).to(positions)
    periodic, ghosted = kmlip.neighbor_list(positions, 3.0, cell), kmlip.neighbor_list(extended, 3.0, n_centers=6)
    assert_close(
        layer(features.repeat(125, 1), kmlip.pair_vectors(extended, ghosted), ghosted),
        layer(features, kmlip.pair_vectors(positions, periodic, cell), periodic),
    )


def test_padding_changes_no_result_and_no_derivative(device):
    work = Crystals(device, torch.float64)
    padded = kmlip.neighbor_list(work.positions, 3.0, work.cell, batch=work.batch, max_pairs=len(work.pairs.first) + 77)
    assert rows_of(padded)[:-77] == rows_of(work.pairs)

    def results_of(pairs):
        def every_sum(positions, cell, features):
            env = kmlip.envsum(kmlip.pair_vectors(positions, pairs, cell), features, pairs)
            per_atom = kmlip.featsum(env, kmlip.sensesum(env, features, pairs).sin(), pairs)
            return kmlip.segment_sum(kmlip.gather_rows(per_atom, pairs.by_second).cos(), pairs.by_first)

        return with_derivatives(every_sum, work.positions, work.cell, work.features)

    assert_all_close(results_of(padded), results_of(work.pairs))


def test_a_capacity_of_exactly_the_pairs_is_enough(device):
    pairs = kmlip.neighbor_list(grid_of_27(device), 2, max_pairs=702)
    pairs.check()
    assert pairs.first.bincount().tolist() == [26] * 27


@pytest.mark.parametrize("max_pairs", [701, 1])
def test_an_overflow_tells_the_size_and_cannot_be_masked_away(device, max_pairs):
    positions = grid_of_27(device)
    pairs = kmlip.neighbor_list(positions, 2, max_pairs=max_pairs)
    assert pairs.count == 702
    assert kmlip.pair_vectors(positions, pairs)[pairs.first >= 0].sum().isnan()
    model = kmlip.nn.Hipnn([1], cutoff=2.0, n_features=4, n_sensitivities=3).to(device)
    prediction = model(torch.ones(27, dtype=torch.int64, device=device), positions, pairs=pairs)
    assert prediction.energy.isnan().all()
    assert prediction.forces.isnan().all()
    with pytest.raises(ValueError, match=f"max_pairs must be at least 702; got {max_pairs}"):
        pairs.check()
    with pytest.raises(ValueError, match="max_pairs must be at least"):
        prediction.check()


@pytest.mark.parametrize(
    ("message", "x", "edge", "batch", "cutoff"),
    [
        ("positions must be finite", torch.nan, 5, 1, 2),
        ("positions must lie within", 1e20, 5, 1, 2),
        ("cell must be finite", 1, torch.inf, 1, 2),
        ("cell must have independent", 1, 0, 1, 2),
        ("batch must be ascending", 1, 5, 7, 2),
        ("cutoff must give at most", 1, 5, 1, 1e5),
    ],
)
def test_a_fault_that_cannot_be_read_turns_results_to_nan(device, message, x, edge, batch, cutoff):
    with device:
        positions, cell = torch.tensor([[0, 0, 0], [x, 0, 0.0]]), torch.tensor([5.0, 5, edge]).diag()
        arguments = {"cell": cell, "batch": torch.tensor([0, batch]), "n_systems": 2}
    pairs = kmlip.neighbor_list(positions, cutoff, max_pairs=4, **arguments)
    table = kmlip.nearest_neighbors(positions, cutoff, 2, check=False, **arguments)
    assert kmlip.pair_vectors(positions, pairs, cell)[: pairs.count][pairs.first >= 0].sum().isnan()
    assert table.vectors[table.indices >= 0].sum().isnan()
    for result in (pairs, table):
        with pytest.raises(ValueError, match=message):
            result.check()
