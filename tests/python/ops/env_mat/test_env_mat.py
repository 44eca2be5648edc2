"""The environment matrix, its force and its virial, against plain references."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

import kmlip
from support.asserts import assert_all_close, assert_close, assert_same_bits, with_derivatives
from support.env_mat_reference import plain_matrix, plain_table, plain_vectors, random_frames, random_statistics

pytestmark = pytest.mark.filterwarnings("ignore:Some atoms have more neighbours")
RADII = {"rcut": 4.0, "rcut_smth": 2.0}


def everything_of(positions, types, cell, net_deriv, **options):
    def matrix(*geometry):
        return kmlip.env_mat(geometry[0], types, *geometry[1:], **options).em

    env = kmlip.env_mat(positions, types, cell, deriv=True, **options)
    inputs = [tensor.detach().requires_grad_() for tensor in (positions, cell, net_deriv)]
    gradients = torch.autograd.grad(matrix(*inputs[:2]), inputs[:2], inputs[2], create_graph=True)
    second = torch.autograd.grad(gradients, inputs, gradients)
    products = (kmlip.prod_force(net_deriv, env), *kmlip.prod_virial(net_deriv, env))
    return [env.em, env.em_deriv, env.rij, env.nlist, env.dropped, *products, *gradients, *second]


def assert_matches_plain(positions, types, cell, rcut, sel, truncation="per_type", pbc=True, **options):
    options |= {"rcut": rcut, "rcut_smth": 0.4 * rcut}
    search = {"sel": sel, "truncation": truncation, "pbc": None if cell is None else pbc}
    nlist, shifts, dropped = plain_table(positions, types, cell, rcut, sel, truncation, pbc)
    env = kmlip.env_mat(positions, types, cell, **search, **options)
    assert torch.equal(env.nlist, nlist)
    assert env.dropped.tolist() == dropped.tolist()
    assert_close(env.rij, plain_vectors(positions, cell, nlist, shifts), 1e-12)

    def plain(x, h=None):
        return plain_matrix(plain_vectors(x, h, nlist, shifts), nlist, types, **options)

    geometry = [positions] if cell is None else [positions, cell]
    ours = with_derivatives(lambda x, h=None: kmlip.env_mat(x, types, h, **search, **options).em, *geometry)
    assert torch.equal(ours[0], env.em)
    for mine, expected in zip(ours, with_derivatives(plain, *geometry), strict=True):
        if expected.any() or not ours[0].any():
            assert_close(mine, expected, 1e-10)
        else:  # Atoms that see only their own images: the terms cancel, and their order decides what rounding is left.
            assert mine.abs().max() <= 1e-14 * ours[0].abs().max()


@settings(max_examples=40)
@given(
    sel=st.one_of(st.integers(1, 60), st.lists(st.integers(0, 25), min_size=1, max_size=5)),
    truncation=st.sampled_from(["per_type", "nearest"]),
    width=st.sampled_from([2.5, 5.0, 9.0]),
    pbc=st.sampled_from([None, True, (True, False, True)]),
    protection=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 999),
)
def test_random_frames(device, sel, truncation, width, pbc, protection, seed):
    torch.manual_seed(seed)
    n_types, n_slots = (3, sel) if isinstance(sel, int) else (len(sel), sum(sel))
    positions, types, cell = random_frames(3, 2 + seed % 14, n_types, width, device=device)
    statistics = random_statistics(n_types, n_slots, positions) if seed % 3 else {}
    box = (positions, types, cell) if pbc else (positions / 3, types, None)
    assert_matches_plain(*box, 4.0, sel, truncation, pbc, protection=protection, **statistics)


@pytest.mark.parametrize("truncation", ["per_type", "nearest"])
@pytest.mark.parametrize("sel", [[40, 0, 400], [300, 300, 300], 100], ids=str)
def test_rows_too_long_to_rank(device, sel, truncation):
    positions, types, cell = random_frames(2, 6, 3, 1.2, device=device)
    assert_matches_plain(positions, types.abs(), cell, 4.0, sel, truncation)


@pytest.mark.parametrize("truncation", ["per_type", "nearest"])
def test_a_perfect_crystal_breaks_ties_by_index_and_shift(device, truncation):
    sites = torch.cartesian_prod(*[torch.arange(2.0, dtype=torch.float64)] * 3).to(device)
    cell = 4 * torch.eye(3).to(sites)[None]
    assert_matches_plain(2 * sites[None], sites.sum(1).long()[None] % 2, cell, 4.5, [15, 9], truncation)


def test_many_types(device):
    assert_matches_plain(*random_frames(1, 60, 255, device=device), 4.0, [1, 2, 0] * 85)


def test_the_two_truncation_rules(device):
    positions = torch.tensor([[[0, 0, 0], [1, 0, 0], [0, 1.5, 0], [0, 0, 2]]], device=device)
    types, options = torch.tensor([[0, 0, 0, 1]], device=device), {"rcut": 3, "rcut_smth": 1, "sel": [1, 1]}
    assert kmlip.env_mat(positions, types, None, **options).nlist[0, 0].tolist() == [1, 3]
    assert kmlip.env_mat(positions, types, None, truncation="nearest", **options).nlist[0, 0].tolist() == [1, -1]


@pytest.mark.parametrize("n", [255, 256, 257, 512, 513, 4096, 4097])
def test_rows_at_the_sort_capacity(device, n):
    positions = torch.zeros(1, n + 1, 3, device=device)
    positions[0, 1:, 0] = 1 + 0.0005 * torch.arange(1, n + 1)
    types = torch.zeros(1, n + 1, dtype=torch.int64, device=device)
    for size in (n, n - 1):
        env = kmlip.env_mat(positions, types, None, sel=[size], **RADII)
        assert env.nlist[0, 0].tolist() == list(range(1, size + 1))
        assert env.dropped.item() == (n + 1) * (n - size)


def test_empty_slots_are_normalised_too(device):
    positions, types = torch.tensor([[[0.0, 0, 0], [3, 0, 0]]], device=device), torch.zeros(1, 2, device=device).int()
    davg = torch.tensor([0.1, 0.2, 0.3, 0.4], device=device).expand(2, 2, 4)
    env = kmlip.env_mat(positions, types, None, sel=[2, 0], davg=davg, dstd=0 * davg + 2, deriv=True, **RADII)
    assert env.nlist[0, 0].tolist() == [1, -1]
    assert_close(env.em[0, 0], [[0.033333, -0.016667, -0.15, -0.2], [-0.05, -0.1, -0.15, -0.2]])
    assert not env.rij[0, 0, 1].any()
    assert not env.em_deriv[0, 0, 1].any()


def test_three_frames_of_known_values(device, dtype):
    positions = torch.zeros(3, 2, 3, dtype=dtype, device=device)
    positions[:, 1, 0] = torch.tensor([1, 3, 5])
    env = kmlip.env_mat(positions, torch.zeros(3, 2, device=device).long(), None, sel=[2], **RADII)
    assert_close(env.em[:, 0, 0], [[1, 1, 0, 0], [1 / 6, 1 / 6, 0, 0], [0, 0, 0, 0]])
    assert env.nlist[:, 0, 0].tolist() == [1, 1, -1]
    net_deriv = torch.ones_like(env.em)
    assert_close(kmlip.prod_force(net_deriv, env)[:, 1, 0], [2, 53 / 72, 0])
    assert_close(kmlip.prod_virial(net_deriv, env)[0][:, 0, 0], [2, 53 / 24, 0])


def test_force_and_virial_by_em_deriv_and_by_autograd(device, dtype):
    positions, types, cell = random_frames(3, 12, 2, dtype=dtype, device=device)
    options = {"sel": [9, 14], **RADII, **random_statistics(2, 23, positions)}
    env = kmlip.env_mat(positions, types, cell, deriv=True, **options)
    net_deriv = torch.randn_like(env.em)
    ours = (kmlip.prod_force(net_deriv, env), *kmlip.prod_virial(net_deriv, env))

    pulls = (net_deriv[..., None] * env.em_deriv).sum(3).double()
    named = (env.nlist[..., None] == torch.arange(12, device=device)).double()
    atom_virial = torch.einsum("fikn,fika,fikb->fnab", named, pulls, env.rij.double())
    force = torch.einsum("fikn,fika->fna", named, pulls) - pulls.sum(2)
    assert_all_close(ours, [force, atom_virial.sum(1), atom_virial])

    strain = torch.eye(3).to(positions).repeat(3, 1, 1).requires_grad_()
    matrix = kmlip.env_mat(positions.requires_grad_() @ strain.mT, types, cell @ strain.mT, **options).em
    for mine, expected in zip(ours, torch.autograd.grad(matrix, [positions, strain], -net_deriv), strict=False):
        assert_close(mine, expected, 1e-4 if dtype == torch.float32 else 1e-12)


def test_finite_differences_in_position_and_strain(device):
    positions, types, cell = random_frames(2, 4, 2, 3.5, device=device)
    options = {"sel": [12, 12], **RADII, **random_statistics(2, 24, positions)}

    def strained(x, strain):
        env = kmlip.env_mat(x @ strain, types, cell @ strain, **options)
        return env.em.sum(2), env.rij.square().sum(2)  # Sums, since the images of an atom tie and may swap slots.

    options["davg"], options["dstd"] = (options[name][:, :1].expand(2, 24, 4) for name in ("davg", "dstd"))
    inputs = (positions.requires_grad_(), torch.eye(3).to(positions).requires_grad_())
    assert gradcheck(strained, inputs)
    assert gradgradcheck(strained, inputs)


def test_force_and_virial_are_differentiable(device):
    positions, types, cell = random_frames(2, 3, 2, 4.5, device=device)

    def products(net_deriv, x):
        env = kmlip.env_mat(x, types, cell, sel=[2, 3], **RADII)
        return kmlip.prod_force(net_deriv, env), *kmlip.prod_virial(net_deriv, env)

    net_deriv = torch.randn(2, 3, 5, 4).to(positions).requires_grad_()
    assert gradgradcheck(lambda weights: products(weights, positions), [net_deriv])
    assert gradcheck(products, [net_deriv, positions.requires_grad_()])


@pytest.mark.parametrize("n_atoms", [9, 300, 70_000])
def test_a_given_table_with_ghosts(device, n_atoms):
    positions = 4 * torch.rand(3, n_atoms, 3, dtype=torch.float64, device=device)
    types = torch.randint(-1, 2, (3, n_atoms), device=device)
    nlist = torch.randint(5, n_atoms, (3, 5, 400), device=device).where(torch.rand(3, 5, 400, device=device) > 0.3, -1)
    options = {**RADII, **random_statistics(2, 400, positions)}

    def ours(x):
        return kmlip.env_mat(x, types, None, sel=[100, 300], nlist=nlist.int(), **options).em

    def plain(x):
        return plain_matrix(plain_vectors(x, None, nlist, None), nlist, types[:, :5], **options)

    for mine, expected in zip(with_derivatives(ours, positions), with_derivatives(plain, positions), strict=True):
        assert_close(mine, expected, 1e-11)


@pytest.mark.parametrize("n_centers", [2, 40_000])
def test_forces_keep_their_precision_at_any_scale(device, dtype, n_centers):
    """Each of the last 8 atoms is a neighbour of every centre, and gets terms of one sign and its own magnitude."""
    limits = torch.finfo(dtype)
    sizes = torch.tensor(
        [0, limits.tiny, 1e-20, 1, 1e20, limits.max / 2 / n_centers, torch.inf, torch.nan], dtype=dtype
    )
    positions = torch.rand(1, n_centers + 8, 3).to(device, dtype).requires_grad_()
    nlist = torch.arange(n_centers, n_centers + 8, device=device).expand(1, n_centers, 8)
    rij = kmlip.env_mat(positions, nlist[..., 0] * 0, None, sel=8, nlist=nlist, **RADII).rij
    weights = (1 + torch.rand(1, n_centers, 8, 3, dtype=dtype)) * sizes[:, None]
    actual = torch.autograd.grad(rij, positions, weights.to(device))[0][0, n_centers:].cpu()
    expected = [[math.fsum(terms) for terms in slot] for slot in weights[0, :, :6].permute(1, 2, 0).tolist()]
    torch.testing.assert_close(actual[:6], torch.tensor(expected, dtype=dtype), rtol=2 * limits.eps, atol=0)
    assert actual[6:].isnan().all()


def test_a_given_table_with_shifts_equals_the_search(device, dtype):
    positions, types, cell = random_frames(3, 10, 2, dtype=dtype, device=device)
    nlist, shifts, _ = plain_table(positions, types, cell, 4.0, [30, 30])
    arguments = (positions, types, cell, torch.randn(3, 10, 60, 4).to(positions))
    options = {"sel": [30, 30], **RADII}
    assert_same_bits(
        everything_of(*arguments, nlist=nlist, shifts=shifts, **options), everything_of(*arguments, **options)
    )


@pytest.mark.parametrize("truncation", ["per_type", "nearest"])
def test_each_frame_has_the_bits_that_it_has_alone(device, dtype, truncation):
    positions, types, cell = random_frames(5, 70, 3, 8.0, dtype, device)
    options = {"sel": [9, 4, 14], "truncation": truncation, **RADII, **random_statistics(3, 27, positions)}
    arguments = (positions, types, cell, torch.randn(5, 70, 27, 4).to(positions))
    together = everything_of(*arguments, **options)
    for frame in range(5):
        alone = everything_of(*(part[frame, None] for part in arguments), **options)
        assert_same_bits(alone, [result[frame, None] for result in together])


def test_fifty_runs_give_the_same_bits(device):
    counts = torch.arange(512.0)[:, None] * torch.tensor([1, 2, 3])
    positions = (2 * torch.cartesian_prod(*[torch.arange(8.0)] * 3) + 0.1 * counts.sin())[None].to(device)
    types, cell = torch.zeros(1, 512, device=device).long(), 16 * torch.eye(3, device=device)[None]
    arguments = (positions, types, cell, torch.randn(1, 512, 96, 4, device=device))
    expected = everything_of(*arguments, rcut=5, rcut_smth=1, sel=[96])
    for _ in range(50):
        assert_same_bits(everything_of(*arguments, rcut=5, rcut_smth=1, sel=[96]), expected)


@pytest.mark.parametrize(("n_frames", "n_atoms", "n_slots"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_arrays(device, n_frames, n_atoms, n_slots):
    positions, types, cell = random_frames(n_frames, n_atoms, 2, device=device)
    net_deriv = torch.ones(n_frames, n_atoms, n_slots, 4).to(positions)
    em, _, _, _, dropped, *derivatives = everything_of(positions, types, cell, net_deriv, sel=[n_slots, 0], **RADII)
    assert (em.shape, dropped.shape) == (net_deriv.shape, (n_frames,))
    assert not any(result.any() for result in derivatives)
