"""A Potential follows its model or refuses it, and the ASE calculator then runs the model itself."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import kmlip
from support.potentials import ELEMENTS, ani, assert_same_prediction, hipnn, inputs_of, structures


def step_with_adam(model):
    model(*inputs_of(structures(), model.elements.device)).forces.square().sum().backward()
    torch.optim.Adam(model.parameters(), fused=True).step()


def interaction(model):
    return model.blocks[1][0].base_layer


CHANGES = {
    "an optimiser": step_with_adam,
    "a write through .data": lambda model: interaction(model).int_weights.data[3, 2, 1].add_(0.1),
    "other memory": lambda model: setattr(model.heads[1].weight, "data", model.heads[1].weight.data + 1),
    "other strides": lambda model: interaction(model).selfint.weight.requires_grad_(False).t_(),
    "another parameter": lambda model: setattr(model.heads[1], "bias", nn.Parameter(model.heads[1].bias + 1)),
    "another layer": lambda model: model.heads.__setitem__(2, copy.deepcopy(model.heads[1])),
    "a state dict": lambda model: model.load_state_dict(hipnn(core=True).state_dict()),
    "the smoothing": lambda model: model.load_state_dict(
        model.state_dict() | {"blocks.0.0.base_layer._extra_state": {"cusp_reg": 0.1}}
    ),
    "the references": lambda model: model.reference_energies.add_(1),
    "the core": lambda model: setattr(model, "core", None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_followed(device, change):
    model, inputs = hipnn(core=True).to(device), inputs_of(structures(), device)
    potential = kmlip.Potential(model)
    before = potential(*inputs)
    CHANGES[change](model)
    assert not torch.equal(potential(*inputs).energy, before.energy)
    assert_same_prediction(potential(*inputs), model(*inputs))


def test_an_unchanged_model_is_not_exported_again(device):
    potential = kmlip.Potential(ani().to(device))
    potential(*inputs_of(structures(), device))
    assert potential.workspace_bytes > 0


def test_it_follows_the_dtype_and_the_device_unless_they_are_given(device):
    model = hipnn()
    following, fixed = kmlip.Potential(model), kmlip.Potential(model, device="cpu", dtype=torch.float64)
    model.to(device, torch.float32)
    assert (following.device, following.dtype) == (model.elements.device, torch.float32)
    assert (fixed.device.type, fixed.dtype) == ("cpu", torch.float64)


def test_copies_are_independent(tmp_path):
    model, inputs = hipnn(), inputs_of(structures())
    kmlip.Potential(model).save(tmp_path / "model.safetensors")
    originals = [kmlip.Potential(model), kmlip.Potential(tmp_path / "model.safetensors")]
    copies = [*map(copy.deepcopy, originals), *pickle.loads(pickle.dumps(originals))]
    expected = model(*inputs)
    model.reference_energies.add_(1)
    for potential in copies:
        assert_same_prediction(potential(*inputs), expected)


class Shifted(kmlip.nn.Hipnn):
    def forward(self, *arguments, **keywords):
        prediction = super().forward(*arguments, **keywords)
        return prediction._replace(energy=prediction.energy + 1)


def double_the_output(module):
    module.register_forward_hook(lambda _module, _inputs, output: 2 * output)


OBSTACLES = {
    r"heads\.1 \(Linear with a hook": lambda model: double_the_output(model.heads[1]),
    r"blocks\.0\.1\.res_layer \(Sequential\)": lambda model: setattr(
        model.blocks[0][1], "res_layer", nn.Sequential(model.blocks[0][1].res_layer, nn.ReLU())
    ),
    r"res_layer \(ParametrizedLinear\)": lambda model: nn.utils.parametrizations.orthogonal(
        model.blocks[0][1].res_layer
    ),
    r"the model \(Hipnn with a hook or a replaced method": lambda model: setattr(
        model, "_features", lambda atoms: [2 * rows for rows in type(model)._features(model, atoms)]
    ),
    r"blocks\.1\.0\.base_layer \(a block whose": lambda model: setattr(
        model.blocks[1][0], "base_layer", interaction(hipnn(n_sensitivities=9))
    ),
    r"the model \(Shifted\)": lambda model: setattr(model, "__class__", Shifted),
    r"base_layer \(a block whose cutoff": lambda model: setattr(interaction(model), "cutoff", 3.0),
}


@pytest.mark.parametrize("words", OBSTACLES)
def test_a_part_that_it_lacks_is_named_and_the_calculator_goes_on(words):
    model, atoms = hipnn(), structures()[2]
    potential, calculator = kmlip.Potential(model), kmlip.interop.ase.calculator(model)
    before = calculator.get_potential_energy(atoms)
    OBSTACLES[words](model)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"the evaluator lacks a part of this model: .*{words}"):
            potential(*inputs_of([atoms]))
    calculator.reset()
    after = calculator.get_potential_energy(atoms)
    assert after == pytest.approx(model(*inputs_of([atoms])).energy.item(), rel=1e-12)
    assert after != pytest.approx(before)


def test_a_backward_hook_is_noticed_and_a_sparse_attribute_is_not_in_the_way():
    model = hipnn()
    model.adjacency = torch.eye(3).to_sparse()
    potential = kmlip.Potential(model)
    model.heads[1].register_full_backward_pre_hook(lambda _, gradients: [2 * gradients[0]])
    with pytest.raises(ValueError, match="Linear with a hook"):
        potential(*inputs_of(structures()))


def test_members_of_mixed_dtypes_run_in_the_widest():
    assert kmlip.Potential(kmlip.nn.Ensemble([ani().float(), ani()])).dtype == torch.float64


def test_the_calculator_runs_a_model_that_the_packer_refuses():
    model, atoms = hipnn(core=True), structures()[0]
    model.core.shortest.fill_(5)
    with pytest.raises(ValueError, match="core_shortest is out of range"):
        kmlip.Potential(model)
    energy = kmlip.interop.ase.calculator(model, skin=0).get_potential_energy(atoms)
    assert energy == pytest.approx(model(*inputs_of([atoms])).energy.item(), rel=1e-12)


def test_other_models_are_refused():
    with pytest.raises(ValueError, match=r"lacks a part of this model: members\.1 \(DeepPot\)"):
        kmlip.Potential(kmlip.nn.Ensemble([ani(), kmlip.nn.DeepPot(ELEMENTS)]))
    with pytest.raises(ValueError, match="no hidden layer"):
        kmlip.Potential(ani(widths=[]))
    with pytest.raises(ValueError, match=r"must be float32 or float64; got torch\.float16"):
        kmlip.Potential(hipnn().half())
    with pytest.raises(TypeError, match="got Linear"):
        kmlip.Potential(nn.Linear(1, 1))
    model = hipnn()
    model.heads[1].bias.data.fill_(torch.nan)
    with pytest.raises(ValueError, match=r"the weights are not finite, as in 0\.block\.0\.head\.bias"):
        kmlip.Potential(model)


def test_the_calculator_runs_the_evaluator_where_it_can(device):
    def operators_of(model):
        calculator = kmlip.interop.ase.calculator(model.to(device))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
            forces = calculator.get_forces(structures()[2])
        np.testing.assert_allclose(
            forces, model(*inputs_of(structures()[2:3], device)).forces.detach().cpu(), atol=1e-11
        )
        return {event.name for event in profile.events() if event.name.startswith("kmlip::")}

    assert not operators_of(hipnn()) | operators_of(kmlip.nn.Ensemble([ani(), ani()]))
    assert operators_of(kmlip.nn.Ensemble([ani(), kmlip.nn.DeepPot(ELEMENTS, cutoff=4.0).double()]))
