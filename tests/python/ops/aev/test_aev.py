"""The AEV and its derivatives, against TorchANI's Python path."""

import math

import pytest
import torch
import torchani
from hypothesis import given, settings
from hypothesis import strategies as st

import kmlip
from support.aev_reference import PRESETS, random_molecules, read_padded, results_of, twin_of
from support.asserts import assert_all_close, assert_close, with_derivatives

TOLERANCE = 1e-10
REAL_INPUTS = [
    ("conformers/13.xyz", ":16"),
    ("conformers/28.xyz", ":8"),
    ("conformers/50.xyz", ":4"),
    ("structures/benzene.xyz", ":1"),
    ("water.xyz", ":1"),
]


def assert_matches(computer, *arguments):
    computer = computer.to(arguments[1].device, torch.float64)
    assert_all_close(results_of(twin_of(computer), *arguments), results_of(computer, *arguments), TOLERANCE)


def assert_float32_is_as_good(computer, species, positions, *box):
    def results(module, dtype):
        return results_of(module.to(species.device, dtype), species, *(x.float().to(dtype) for x in floats), *box[1:])

    floats = (positions, *box[:1])
    exact = results(computer, torch.float64)
    ours, theirs = results(twin_of(computer), torch.float32), results(computer, torch.float32)
    for mine, other, right in zip(ours, theirs, exact, strict=True):
        assert (mine - right).norm() <= 2 * (other - right).norm()


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_the_published_constants(name):
    ours, theirs = getattr(kmlip.nn.AEV, name)(), PRESETS[name]()
    torch.testing.assert_close(ours.state_dict(), twin_of(theirs).state_dict(), rtol=0, atol=0)
    assert (ours.n_features, ours.cutoff) == (theirs.out_dim, theirs.radial.cutoff)
    species, positions = random_molecules([9], 4)
    assert_close(ours(species, positions.float()), theirs(species, positions.float()))


@pytest.mark.parametrize("cutoff_function", ["cosine", "smooth"])
@pytest.mark.parametrize("name", PRESETS)
def test_padded_molecules(device, name, cutoff_function):
    arguments = random_molecules([20, 1, 0, 7, 2], 4, device=device)
    assert_matches(PRESETS[name](cutoff_fn=cutoff_function), *arguments)
    assert_float32_is_as_good(PRESETS[name](cutoff_fn=cutoff_function), *arguments)


@pytest.mark.parametrize(("file", "index"), REAL_INPUTS)
def test_real_inputs(device, data, file, index):
    arguments = read_padded(data / file, index, device)
    assert_matches(PRESETS["ani2x"](), *arguments)
    assert_float32_is_as_good(PRESETS["ani2x"](), *arguments)


def test_a_protein(device, data):
    species, positions, *_ = read_padded(data / "structures/6W8H.xyz", ":1", device)
    assert_matches(PRESETS["ani2x"](neighborlist="cell_list"), species, positions)


@settings(max_examples=25)
@given(
    counts=st.tuples(st.integers(1, 9), st.integers(1, 35), st.integers(1, 11), st.integers(1, 11)),
    zeta=st.sampled_from([1.0, 2.0, 2.5, 8.0, 70.3]),
    cutoffs=st.sampled_from([(5.0, 3.0), (3.1, 3.0), (2.0, 1.4)]),
    cutoff_function=st.sampled_from(["cosine", "smooth"]),
    seed=st.integers(0, 99),
)
def test_any_constants(device, counts, zeta, cutoffs, cutoff_function, seed):
    torch.manual_seed(seed)
    n_species, n_radial, n_angular, n_sections = counts
    radial, angular, sections = (3 * torch.rand(count) for count in (n_radial, n_angular, n_sections))
    constants = (7.5, radial.tolist(), 3.25, zeta, angular.tolist(), sections.tolist(), n_species)
    computer = torchani.AEVComputer.from_constants(*cutoffs, *constants, cutoff_fn=cutoff_function)
    assert_matches(computer, *random_molecules([14, 9], n_species, 0.8, device))


def test_the_angular_cutoff_may_be_the_longer(device):
    def computer(radial_cutoff, angular_cutoff):
        constants = (4.0, [1.0, 1.5], 2.0, 3.0, [1.0, 2.0], [0.5, 2.0], 2)
        return torchani.AEVComputer.from_constants(radial_cutoff, angular_cutoff, *constants).to(device, torch.float64)

    def joined(x):
        return torch.cat([short(species, x)[..., :4], long(species, x)[..., 4:]], 2)

    short, long, odd = computer(2.0, 1.0), computer(4.0, 3.0), computer(4.0, 3.0)
    odd.radial.cutoff = 2.0
    species, positions = random_molecules([15], 2, device=device)
    assert_all_close(results_of(twin_of(odd), species, positions), with_derivatives(joined, positions), TOLERANCE)


@pytest.mark.parametrize(("size", "spacing"), [(70, 0.4), (128, 1.3), (129, 1.3), (200, 0.75), (180, 0.3)])
def test_crowds_beyond_one_tile(device, size, spacing):
    constants = (4.0, [1.0, 2.0, 4.0], 2.0, 3.0, [1.0, 2.0], [0.5, 2.0], 3)
    computer = torchani.AEVComputer.from_constants(5.2, 2.5, *constants)
    assert_matches(computer, *random_molecules([size], 3, spacing, device))


@pytest.mark.parametrize("pbc", [(True, True, True), (True, False, True)])
def test_a_skewed_cell_smaller_than_the_cutoff(device, pbc):
    species, positions = random_molecules([3], 4, 1.5, device)
    cell = torch.tensor([[3.1, 0.2, 0], [1.2, 3.3, 0.1], [-0.4, 0.7, 4]], dtype=torch.float64, device=device)
    # Inside the cell, since TorchANI wraps atoms wrongly where a skewed cell has an open axis.
    positions = (positions / 2.5) @ cell
    assert_matches(PRESETS["ani1x"](), species, positions, cell, torch.tensor(pbc, device=device))


@pytest.mark.parametrize("padded", [False, True])
def test_a_batch_with_a_cell_for_each_system(device, padded):
    computer = PRESETS["ani1x"]().to(device, torch.float64)
    species, positions = random_molecules([6, 3, 5], 4, 1.5, device)
    cells = (4 * torch.eye(3) + torch.rand(3, 3, 3)).to(positions)
    pbc = torch.tensor([[True, True, True], [False, True, False], [False, False, False]], device=device)
    real, positions = species >= 0, (positions / 2.5) @ cells

    def ours(x, h):
        if padded:
            return twin_of(computer)(species, x, h, pbc)[real]
        return twin_of(computer)(species[real], x[real], h, pbc, batch=real.nonzero()[:, 0])

    def one_by_one(x, h):
        boxes = [(h[k], pbc[k]) if pbc[k].any() else () for k in range(3)]
        return torch.cat([computer(species[k, None], x[k, None], *box) for k, box in enumerate(boxes)])[real]

    assert_all_close(
        with_derivatives(ours, positions, cells), with_derivatives(one_by_one, positions, cells), TOLERANCE
    )


@pytest.mark.parametrize("form", ["full", "half", "padded", "shuffled", "longer", "ghosts", "half with ghosts"])
@pytest.mark.parametrize("size", [12, 140])
def test_from_pairs(device, form, size):
    constants = (4.0, [1.0, 2.0, 4.0], 2.0, 3.0, [1.0, 2.0], [0.5, 2.0], 3)
    computer = torchani.AEVComputer.from_constants(5.2, 2.0, *constants).to(device, torch.float64)
    species, positions = (part[0] for part in random_molecules([size], 3, 0.9, device))
    species[3] = -1
    n_centers = 7 if "ghosts" in form else size
    options = {"half": "half" in form, "max_pairs": size**2 if form == "padded" else None, "n_centers": n_centers}
    pairs = kmlip.neighbor_list(positions, 7.0 if form == "longer" else 5.2, **options)
    if form == "shuffled":
        order = torch.randperm(len(pairs.first)).to(device)
        pairs = kmlip.Pairs(pairs.first[order], pairs.second[order], size)
    ours = with_derivatives(
        lambda x: twin_of(computer).from_pairs(species, kmlip.pair_vectors(x, pairs), pairs), positions
    )
    assert_all_close(
        ours, with_derivatives(lambda x: computer(species[None], x[None])[0, :n_centers], positions), TOLERANCE
    )


class Case:
    """The sum of ANI-1x's features, for the cases whose values are known."""

    def __init__(self, device, species, positions, *box):
        self.aev = kmlip.nn.AEV.ani1x().to(device, torch.float64)
        self.species = torch.tensor([species], device=device)
        self.positions = torch.tensor([positions], dtype=torch.float64, device=device)
        self.features = self.aev(self.species, self.positions, *box)[0]
        self.radial, self.angular = self.features[:, :64].sum(1).tolist(), self.features[:, 64:].sum(1).tolist()

    def total(self, positions, *box):
        return self.aev(self.species, positions, *box).sum()

    def gradient(self):
        return torch.autograd.functional.jacobian(self.total, self.positions)[0]

    def hessian(self):
        return torch.autograd.functional.hessian(self.total, self.positions).view(self.positions.numel(), -1)


def test_the_gradient_for_the_cell(device):
    cell = 12 * torch.eye(3, dtype=torch.float64, device=device).requires_grad_()
    atoms = ([0, 0], [[0.5, 1, 1], [11.5, 1, 1]])
    case = Case(device, *atoms, cell)
    assert case.radial == pytest.approx([0.349399] * 2, abs=1e-6)
    assert torch.autograd.grad(case.features.sum(), cell)[0][0, 0].item() == pytest.approx(0.48805, abs=1e-5)
    assert Case(device, *atoms).radial == [0, 0]


@pytest.mark.parametrize("positions", [[[0, 0, 0]], [[0, 0, 0], [9, 0, 0]]])
def test_isolated_atoms(device, positions):
    case = Case(device, [0] * len(positions), positions)
    assert not any(result.any() for result in (case.features, case.gradient(), case.hessian()))


def test_a_pair_with_no_angle(device):
    case = Case(device, [0, 0], [[0, 0, 0], [4, 0, 0]])
    assert (case.radial, case.angular) == (pytest.approx([0.051812] * 2, abs=1e-6), [0, 0])


def test_padding_on_top_of_an_atom(device):
    case = Case(device, [0, 0, -1, -1], [[0, 0, 0], [1, 0, 0], [0, 0, 0], [math.nan, 0, 0]])
    assert case.features.sum(1).tolist() == pytest.approx([0.349399] * 2 + [0] * 2, abs=1e-6)
    assert not case.gradient()[2:].any()
    assert case.hessian().isfinite().all()


def test_atoms_in_line(device):
    case = Case(device, [1, 3, 3], [[0, 0, 0], [1.2, 0, 0], [-1.2, 0, 0]])
    assert (case.radial[0], case.angular[0]) == pytest.approx((0.718467, 1.377005), abs=1e-6)
    assert_close(case.gradient(), [[0, 0, 0], [-3.446461, 0, 0], [3.446461, 0, 0]], 1e-6)
    assert case.hessian()[0, 0].item() == pytest.approx(-1.589956, abs=1e-6)


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-5])
def test_atoms_in_one_place_are_as_in_torchani(device, gap):
    species = torch.tensor([[0, 1, 3, 0]], device=device)
    positions = torch.tensor([[[0, 0, 0], [gap, 0, 0], [1, 0.2, 0], [0, 1.1, 0]]], dtype=torch.float64, device=device)
    computer = PRESETS["ani2x"]().to(device, torch.float64)
    ours, theirs = (results_of(module, species, positions) for module in (twin_of(computer), computer))
    assert all(result.isfinite().all() for result in ours)
    assert_all_close(ours[:2], theirs[:2], TOLERANCE)


@pytest.mark.parametrize("cutoff_function", ["cosine", "smooth"])
def test_atoms_at_the_cutoffs_stay_finite(device, dtype, cutoff_function):
    aev = kmlip.nn.AEV.ani2x(cutoff_function=cutoff_function).to(device, dtype)
    steps = 1 + torch.finfo(dtype).eps * torch.arange(-4, 5, dtype=dtype)
    positions = torch.zeros(18, 3, 3, dtype=dtype)
    positions[:, 1, 0], positions[:, 2, 1] = torch.cat([3.5 * steps, 5.1 * steps]), 1
    results = results_of(aev, torch.zeros(18, 3, dtype=torch.int32, device=device), positions.to(device))
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("shape", [(0,), (0, 5), (3, 0)])
def test_no_atoms(device, shape):
    species, positions = torch.zeros(shape, dtype=torch.int64, device=device), torch.zeros(*shape, 3, device=device)
    features, *derivatives = results_of(kmlip.nn.AEV.ani1x().to(device), species, positions)
    assert (features.shape, derivatives[0].shape) == ((*shape, 384), positions.shape)
