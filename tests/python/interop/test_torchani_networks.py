"""TorchANI's networks and ensembles, with and without `accelerate`."""

import copy

import pytest
import torch
import torchani
from torchani.arch import simple_ani

import kmlip
from kmlip.interop.torchani import _networks
from support.aev_reference import SYMBOLS, random_molecules
from support.asserts import assert_close

accelerate = kmlip.interop.torchani.accelerate


@pytest.fixture(params=[False, True], ids=["one by one", "joint"], autouse=True)
def _both_ways(request, monkeypatch):
    monkeypatch.setattr(_networks, "gains_from_joining", lambda _: request.param)


def plain_model(device="cpu", size=3, **options):
    options = {"repulsion": False, "periodic_table_index": False, "self_energies": "zero"} | options
    model = simple_ani(SYMBOLS, "", size, strategy="pyaev", container_ctor="like_1x", **options)
    model.energy_shifter.self_energies.copy_(torch.arange(7.0))
    return model.to(device, torch.float64).requires_grad_()


def batch_of(elements, device="cpu", sizes=(7, 3, 1)):
    species, positions = random_molecules(sizes, len(elements), device=device)
    return torch.tensor([*elements, -1], device=device)[species], positions


def results_of(model, species, positions, *box, **keywords):
    """The energies, their gradient, and the gradient of a loss on both for each weight that has one."""
    positions = positions.clone().requires_grad_()
    energies = model((species, positions), *box, **keywords).energies
    (gradient,) = torch.autograd.grad(energies.sin().sum(), positions, create_graph=True)
    loss = gradient.square().sum() + energies.sum()
    by_weights = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
    named = zip(dict(model.named_parameters()), by_weights, strict=True)
    return {"energies": energies, "gradient": gradient} | {name: each for name, each in named if each is not None}


def assert_same(ours, plain, *arguments, **keywords):
    actual, expected = (results_of(model, *arguments, **keywords) for model in (ours, plain))
    assert {name: each.shape for name, each in actual.items()} == {name: each.shape for name, each in expected.items()}
    for name, each in expected.items():
        assert_close(actual[name], each, 1e-10)


@pytest.mark.parametrize("elements", [[0, 3], [6], [1, 2, 5], range(7)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"bias": True, "activation": "celu", "repulsion": True}, {"size": 1}], ids=["gelu", "celu", "one"]
)
def test_any_elements(device, elements, options):
    plain = plain_model(device, **options)
    assert_same(accelerate(copy.deepcopy(plain)), plain, *batch_of(elements, device))


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("by_member", [False, True])
def test_every_form_of_result_in_a_cell(device, size, atomic, by_member):
    plain, (species, positions) = plain_model(device, size), batch_of([0, 3], device, [8])
    box = 7 * torch.eye(3).to(positions), torch.ones(3, dtype=torch.bool, device=device)
    ours = accelerate(copy.deepcopy(plain))
    assert_same(ours, plain, species, positions, *box, atomic=atomic, ensemble_values=by_member)


def member(model, index):
    return model.neural_networks.members[index]


def doubled(_module, _inputs, output):
    return 2 * output


CHANGES = {
    "some members": lambda model: model.set_active_members([2, 0]),
    "a member named twice": lambda model: model.set_active_members([1, 1]),
    "no shift": lambda model: model.set_enabled("energy_shifter", False),
    "another activation": lambda model: setattr(member(model, 1)["H"], "activation", torch.nn.Softmax(1)),
    "another form of GELU": lambda model: setattr(member(model, 1)["H"].activation, "approximate", "tanh"),
    "a hook on a layer": lambda model: member(model, 2)["O"].layers[0].register_forward_hook(doubled),
    "a hook on an activation": lambda model: member(model, 2)["O"].activation.register_forward_hook(doubled),
    "a hook on a member": lambda model: member(model, 0).register_forward_hook(doubled),
    "a hook on the ensemble": lambda model: model.neural_networks.register_forward_hook(doubled),
    "a hook on the AEV": lambda model: model.aev_computer.register_forward_hook(lambda *given: given[2] + 1),
    "new weights": lambda model: member(model, 0)["H"].layers[0].weight.data.mul_(2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_takes_effect(change):
    plain, arguments = plain_model(), batch_of([0, 3])
    ours = accelerate(copy.deepcopy(plain))
    before = ours(arguments).energies
    for model in (ours, plain):
        CHANGES[change](model)
    assert_same(ours, plain, *arguments)
    assert not torch.equal(ours(arguments).energies, before)


@pytest.mark.filterwarnings("ignore:kmlip leaves")
def test_a_hook_on_all_modules_takes_effect():
    def shifted(module, _inputs, output):
        return output + 1 if isinstance(module, torchani.AEVComputer | torch.nn.Linear) else output

    plain = plain_model()
    ours = accelerate(copy.deepcopy(plain))
    with torch.nn.modules.module.register_module_forward_hook(shifted):
        assert_same(ours, plain, *batch_of([0, 3]))


def test_members_of_different_widths():
    plain = plain_model()
    plain.neural_networks.members[1] = torchani.nn.ANINetworks.like_2x(SYMBOLS).double()
    assert_same(accelerate(copy.deepcopy(plain)), plain, *batch_of([0, 3]))


def test_networks_on_their_own_give_the_gradient_of_every_column():
    plain, (species, positions) = plain_model(), batch_of([0, 3])
    aevs = plain.aev_computer(species, positions).requires_grad_()
    ours, theirs = (
        torch.autograd.grad(networks(species, aevs).sum(), aevs)[0]
        for networks in (accelerate(copy.deepcopy(plain.neural_networks)), plain.neural_networks)
    )
    assert theirs[0, 0].all()
    assert_close(ours, theirs, 1e-10)


@pytest.mark.parametrize("repulsion", [False, True])
def test_the_columns_of_absent_elements_cost_nothing(repulsion):
    plain, arguments = plain_model(repulsion=repulsion), batch_of([0, 3])
    counts = []
    for model in (accelerate(copy.deepcopy(plain)), plain):
        with torch.profiler.profile(with_flops=True) as profile:
            model(arguments)
        counts.append(sum(event.flops for event in profile.events() if "mm" in event.name))
    assert 0 < counts[0] < 0.35 * counts[1]


def test_the_state_dict_and_a_member_of_its_own():
    plain = plain_model()
    ours = accelerate(copy.deepcopy(plain))
    assert list(ours.state_dict()) == list(plain.state_dict())
    assert_same(ours[1], plain[1], *batch_of([0, 3]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_trace_does_not_keep_the_sizes_of_the_elements():
    plain, aevs = plain_model().neural_networks, torch.rand(1, 3, 1008, dtype=torch.float64)
    traced = torch.jit.trace(accelerate(copy.deepcopy(plain)), (torch.tensor([[0, 0, 3]]), aevs))
    assert_close(traced(torch.tensor([[3, 0, 3]]), aevs), plain(torch.tensor([[3, 0, 3]]), aevs), 1e-10)


def test_only_padding_and_a_bad_species():
    ours, positions = accelerate(plain_model()), torch.rand(1, 2, 3, dtype=torch.float64)
    assert ours((torch.tensor([[-1, -1]]), positions)).energies.tolist() == [0]
    with pytest.raises(ValueError, match="species must be from 0 to 6"):
        ours((torch.tensor([[0, -2]]), positions))
