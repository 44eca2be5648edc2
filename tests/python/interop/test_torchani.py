"""TorchANI's own models, with and without `accelerate`."""

import copy
import warnings

import pytest
import torch
import torchani
from ase.build import molecule
from torchani.arch import simple_ani

import kmlip
from support.aev_reference import SYMBOLS, random_molecules, read_padded
from support.asserts import assert_close, launches_of
from support.processes import run_python

accelerate = kmlip.interop.torchani.accelerate
KINDS = {
    "plain": {"repulsion": False, "cutoff_fn": "cosine"},
    "repulsion": {},
    "dispersion": {"dispersion": True},
    "unbounded repulsion": {"repulsion_cutoff": False},
    "cell list": {"neighborlist": "cell_list"},
}
NUMBERS = torch.tensor([1, 6, 7, 8, 16, 9, 17, -1])


def models_of(device, **options):
    plain = simple_ani(SYMBOLS, "b973c-def2mtzvp", strategy="pyaev", self_energies="zero", **options)
    plain.to(device, torch.float64).requires_grad_()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return accelerate(copy.deepcopy(plain)), plain


def trained_on(model, species, positions, cell=None, pbc=None):
    """Energies, their gradients for positions and strain, and the gradients of a loss on those for the weights."""
    positions = positions.clone().requires_grad_()
    strain = torch.eye(3).to(positions).requires_grad_()
    box = () if cell is None else (cell @ strain, pbc)
    energies = model((NUMBERS.to(species.device)[species], positions @ strain), *box).energies
    gradients = torch.autograd.grad(energies.sum(), [positions, strain], create_graph=True)
    loss = sum(gradient.square().sum() for gradient in gradients)
    by_weights = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return [energies, *gradients, torch.cat([gradient.flatten() for gradient in by_weights])]


def assert_same_training(models, *arguments):
    for ours, theirs in zip(*(trained_on(model, *arguments) for model in models), strict=True):
        assert_close(ours, theirs, 1e-10)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "cell list"])
def test_a_padded_batch(device, kind):
    models, arguments = models_of(device, **KINDS[kind]), random_molecules([11, 4, 1], 7, device=device)
    assert_same_training(models, *arguments)
    assert launches_of(lambda: trained_on(models[0], *arguments), device) > 0


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "unbounded repulsion"])
def test_a_periodic_cell(device, kind):
    species, positions = random_molecules([27], 7, 1.7, device)
    cell = (5.6 * torch.eye(3) + 0.2 * torch.rand(3, 3)).to(positions)
    pbc = torch.ones(3, dtype=torch.bool, device=device)
    assert_same_training(models_of(device, **KINDS[kind]), species, positions + 0.6, cell, pbc)


@pytest.mark.parametrize(("file", "index"), [("conformers/28.xyz", ":4"), ("water.xyz", ":1")])
def test_real_inputs(device, data, file, index):
    assert_same_training(models_of(device), *read_padded(data / file, index, device))


@pytest.mark.parametrize("kind", ["plain", "repulsion"])
def test_hessians(device, kind):
    species, positions = random_molecules([5, 3], 4, device=device)
    ours, theirs = (
        torchani.grad.energies_forces_and_hessians(model, NUMBERS.to(device)[species], positions.clone())
        for model in models_of(device, **KINDS[kind])
    )
    for mine, other in zip(ours, theirs, strict=True):
        assert_close(mine, other, 1e-10)


@pytest.mark.parametrize("options", [{"stress_kind": "scaling"}, {"stress_kind": "fdotr"}, {"jit": True}], ids=str)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_its_ase_calculator(device, options):
    if options.get("jit") and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    atoms = molecule("CH3CONH2", cell=[5.5, 6, 5], pbc=True)
    ours, theirs = (model.ase(**options) for model in models_of(device))
    for name in ("get_potential_energy", "get_forces", "get_stress"):
        assert_close(torch.tensor(getattr(ours, name)(atoms), dtype=torch.float64), getattr(theirs, name)(atoms), 1e-10)


def test_what_it_saves_loads_without_kmlip(tmp_path):
    ours, theirs = models_of("cpu")
    theirs.load_state_dict(ours.state_dict())
    ours.load_state_dict(theirs.state_dict())
    inputs = (torch.tensor([[8, 1, 1]]), random_molecules([3], 1)[1])
    torch.save((ours, inputs), tmp_path / "model.pt")
    result = run_python(f"""
import sys, torch
sys.modules["kmlip"] = None
model, inputs = torch.load("{tmp_path}/model.pt", weights_only=False)
print(model(inputs).energies.item())
""")
    assert float(result.stdout or "nan") == pytest.approx(ours(inputs).energies.item(), rel=1e-10), result.stderr
    assert launches_of(lambda: copy.deepcopy(ours)(inputs), torch.device("cpu")) > 0


class Damped(torchani.aev.ANIRadial):
    def forward(self, distances):
        return super().forward(distances) / 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda computer: setattr(computer.radial, "__class__", Damped), r"radial \(Damped\)"),
        (lambda computer: computer.angular.register_forward_hook(lambda *given: 2 * given[2]), r"angular \(hooked"),
        (lambda computer: computer.angular.zeta.requires_grad_(), r"angular \(trainable"),
        (lambda computer: setattr(computer.radial, "cutoff_fn", torchani.cutoffs.CutoffSmooth(4)), "radial.cutoff_fn"),
    ],
    ids=["subclass", "hook", "trainable", "cutoff function"],
)
def test_a_term_that_it_cannot_take_over_is_named_and_kept(change, named):
    models, arguments = models_of("cpu"), random_molecules([6], 4)
    for model in models:
        change(model.aev_computer)
    with pytest.warns(UserWarning, match=named):
        assert_same_training(models, *arguments)
    with pytest.warns(UserWarning, match=f"aev_computer.{named}"):
        assert_same_training((accelerate(copy.deepcopy(models[1])), models[1]), *arguments)


def test_other_modules_and_bad_species_are_refused():
    with pytest.raises(ValueError, match="got a Linear with none"):
        accelerate(torch.nn.Linear(1, 1))
    computer = accelerate(torchani.AEVComputer.like_1x())
    with pytest.raises(ValueError, match="species must be from 0 to 3"):
        computer(torch.tensor([[0, 4]]), torch.rand(1, 2, 3))


def test_a_neighbour_list_of_the_users_own_still_decides(device):
    class WithoutTheFirstAtom(torchani.neighbors.AllPairs):
        def forward(self, *arguments):
            indices, distances, vectors = super().forward(*arguments)
            kept = (indices != 0).all(0)
            return torchani.neighbors.Neighbors(indices[:, kept], distances[kept], vectors[kept])

    computer = torchani.AEVComputer.like_1x(neighborlist=WithoutTheFirstAtom()).to(device)
    arguments = (torch.tensor([[0, 1, 2]], device=device), 2 * torch.rand(1, 3, 3, device=device))
    expected = computer(*arguments)
    with pytest.warns(UserWarning, match="WithoutTheFirstAtom"):
        kmlip.interop.torchani.accelerate(computer)
    assert not expected[0, 0].any()
    torch.testing.assert_close(computer(*arguments), expected)


FLOATS = [torch.float32, torch.float64]


@pytest.mark.parametrize("search", ["all_pairs", "cell_list"])
@pytest.mark.parametrize("periodic", [False, True])
def test_float32_positions_in_a_float64_model(device, search, periodic):
    """The models have no repulsion term, since TorchANI's own refuses float32 positions in a float64 model."""
    models = models_of(device, repulsion=False, neighborlist=search)
    species, positions = random_molecules([12], 7, 1.7, device)
    box = (6 * torch.eye(3, device=device), torch.ones(3, dtype=torch.bool, device=device)) if periodic else ()
    ours, theirs = (trained_on(model, species, positions.float(), *box) for model in models)
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.dtype == other.dtype
        assert_close(mine, other, 1e-4)


@pytest.mark.parametrize("constants", [*FLOATS, torch.bfloat16], ids=str)
@pytest.mark.parametrize("coordinates", [*FLOATS, torch.bfloat16], ids=str)
def test_any_two_dtypes_in_an_aev_computer(device, constants, coordinates):
    plain = torchani.AEVComputer.like_1x().to(device, constants)
    species, positions = random_molecules([6, 3], 4, device=device)
    actual, expected = (each(species, positions.to(coordinates)) for each in (accelerate(copy.deepcopy(plain)), plain))
    assert actual.dtype == expected.dtype
    assert_close(actual, expected, 200 * max(torch.finfo(coordinates).eps / 8, torch.finfo(constants).eps / 8))


def test_a_pair_at_exactly_the_cutoff_is_listed(device):
    plain = torchani.neighbors.AllPairs()
    given = (
        5.0,
        torch.zeros(1, 2, dtype=torch.int64, device=device),
        torch.tensor([[[0.0, 0, 0], [3, 4, 0]]]).to(device),
    )
    assert [each(*given).distances.tolist() for each in (accelerate(copy.deepcopy(plain)), plain)] == [[5]] * 2


@pytest.mark.parametrize("kind", ["plain", "repulsion"])
def test_another_default_device(kind):
    models, inputs = models_of("cpu", **KINDS[kind]), (torch.tensor([[8, 1, 1]]), random_molecules([3], 1)[1])
    box = 5 * torch.eye(3, dtype=torch.float64), torch.ones(3, dtype=torch.bool)
    expected = models[1](inputs, *box).energies
    with torch.device("meta"):
        actual = models[0](inputs, *box).energies
    assert_close(actual, expected, 1e-10)
