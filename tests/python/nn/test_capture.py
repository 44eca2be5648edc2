"""Whole training steps: captured, and compiled."""

import contextlib
import copy
import dataclasses
import functools
import gc
import itertools
import types

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import kmlip
from kmlip.nn._capture.external_state import ExternalState
from kmlip.nn._capture.padded_batch import PaddedBatch
from support.asserts import assert_close
from support.inputs import random_crystals


def make_model(device, order=2):
    sizes = {"n_features": 6, "n_sensitivities": 4, "n_atom_layers": 1}
    return kmlip.nn.Hipnn([1, 8], cutoff=3.0, tensor_order=order, **sizes).to(device, torch.float64)


def make_batch(sizes, scale=1.0):
    positions, cell, batch = random_crystals(sizes)
    per_atom = {"numbers": 1 + 7 * (torch.arange(len(batch)) % 2), "positions": scale * positions, "batch": batch}
    per_system = {"cell": scale * cell, "energy": torch.randn(len(sizes), dtype=torch.float64)}
    return per_atom | {"forces": torch.randn_like(positions)}, per_system


def loss_function(model):
    def loss_of(batch, pairs=None):
        out = model(batch["numbers"], batch["positions"], batch["cell"], batch=batch["batch"], pairs=pairs)
        return (out.energy - batch["energy"]).square().sum() + (out.forces - batch["forces"]).square().sum()

    return loss_of


def stepper(model):
    optimizer = torch.optim.Adam(model.parameters(), 2**-7, fused=True)
    return kmlip.nn.CapturedStep(loss_function(model), optimizer, model.cutoff), optimizer


def test_the_collector_frees_no_earlier_graph_during_a_capture(gpu):
    model = make_model(gpu)

    def loss_of(batch, pairs):
        assert gc.isenabled() != torch.cuda.is_current_stream_capturing()
        return loss_function(model)(batch, pairs)

    step = kmlip.nn.CapturedStep(loss_of, torch.optim.Adam(model.parameters(), fused=True), model.cutoff)
    assert step(*make_batch((5, 6)))[0].isfinite()
    assert gc.isenabled()


@pytest.mark.parametrize("order", [0, 2])
def test_steps_of_any_size_follow_the_eager_ones(device, order):
    """The third batch has the atoms of the second and far more pairs, so its first try overflows."""
    model = make_model(device, order)
    twin = copy.deepcopy(model)
    step, optimizer = stepper(model)
    eager = torch.optim.Adam(twin.parameters(), 2**-7)
    schedules = [torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in (optimizer, eager)]
    for sizes, scale in [((5, 6), 1), ((4, 3), 1), ((4, 3), 0.5), ((2,), 1), ((9, 0, 8), 1), ((3, 3), 1)]:
        per_atom, per_system = make_batch(sizes, scale)
        (loss,) = step(per_atom, per_system)
        eager.zero_grad()
        expected = loss_function(twin)({name: tensor.to(device) for name, tensor in (per_atom | per_system).items()})
        expected.backward()
        eager.step()
        for schedule in schedules:
            schedule.step()
        assert_close(loss, expected, 1e-8)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(ours, theirs, 1e-8)
    assert {int(state["step"]) for state in optimizer.state.values()} == {6}


@pytest.mark.parametrize("checkpoints", [False, True])
def test_every_leaf_but_the_positions_gets_its_gradient(checkpoints):
    model, outside = make_model("cpu"), torch.ones((), dtype=torch.float64, requires_grad=True)
    leaves = []

    def loss_of(batch, pairs):
        leaves.append(batch["positions"].requires_grad_())
        extra = checkpoint(torch.square, outside, use_reentrant=True) if checkpoints else outside.square()
        return loss_function(model)(batch, pairs) + extra

    step = kmlip.nn.CapturedStep(loss_of, torch.optim.Adam(model.parameters(), fused=True), model.cutoff)
    step(*make_batch((5, 6)))
    assert outside.grad == 2 * len(leaves)
    assert (leaves[-1].grad is not None) == checkpoints


def test_staging_the_next_batch_changes_no_step(device):
    """The third batch overflows while the fourth is staged, and the fifth is too large to be staged."""
    shapes = [((5, 6), 1), ((4, 3), 1), ((4, 3), 0.5), ((2,), 1), ((9, 0, 8), 1), ((3, 3), 1)]
    batches = [make_batch(*shape) for shape in shapes]
    model = make_model(device)
    twin = copy.deepcopy(model)
    (staging, _), (plain, _) = stepper(model), stepper(twin)
    were_staged = []
    for batch, following in itertools.pairwise(batches):
        (loss,) = staging(*batch, meanwhile=functools.partial(staging._stage, *following))
        were_staged.append(staging._staged is not None)
        assert torch.equal(loss, plain(*batch)[0])
    assert were_staged == [True, True, False, False, True]
    assert torch.equal(staging(*batches[1])[0], plain(*batches[1])[0]), "another batch than the staged one"
    assert all(map(torch.equal, model.parameters(), twin.parameters()))


def test_a_bad_batch_leaves_the_weights_and_the_next_one_works(device):
    model = make_model(device)
    step, _ = stepper(model)
    step(*make_batch((5, 6)))
    before = [parameter.clone() for parameter in model.parameters()]
    per_atom, per_system = make_batch((5, 4))
    with pytest.raises(ValueError, match="positions must be finite"):
        step(per_atom | {"positions": per_atom["positions"] / 0}, per_system)
    assert step(per_atom | {"forces": per_atom["forces"] * torch.nan}, per_system)[0].isnan()
    assert step(per_atom | {"numbers": per_atom["numbers"] + 1}, per_system)[0].isnan()
    with pytest.raises(ValueError, match="batch must"):
        step(per_atom, {name: tensor[:1] for name, tensor in per_system.items()})
    assert all(map(torch.equal, model.parameters(), before))
    assert step(per_atom, per_system)[0].isfinite()
    assert not all(map(torch.equal, model.parameters(), before))


def test_a_kept_autograd_graph_does_not_disturb_a_recording(device):
    models = [make_model(device), make_model(device)]
    models[1].load_state_dict(models[0].state_dict())
    batches, kept = [make_batch((5, 6)), make_batch((15, 16))], []
    for model, keeps in zip(models, (False, True), strict=True):
        step, _ = stepper(model)
        for batch in batches:
            if keeps:
                kept.append(sum(parameter.sum() for parameter in model.parameters()))
            step(*batch)
    assert all(map(torch.equal, models[0].parameters(), models[1].parameters()))


@pytest.mark.parametrize("stage", ["padding", "search", "loss"])
def test_a_batch_that_fails_while_the_capacities_grow_leaves_nothing_behind(device, stage):
    model, lengths = make_model(device), []

    def loss_of(batch, pairs):
        lengths.append(len(batch["numbers"]))
        if lengths[-1] > 20:
            raise torch.OutOfMemoryError
        return loss_function(model)(batch, pairs)

    step = kmlip.nn.CapturedStep(loss_of, torch.optim.Adam(model.parameters(), fused=True), model.cutoff)
    step(*make_batch((5, 6)))
    per_atom, per_system = make_batch((15, 16))
    if stage == "padding":
        per_system["cell"] = per_system["cell"][:, 0]
    elif stage == "search":
        per_atom["positions"][3] = torch.nan
    with pytest.raises((IndexError, ValueError, torch.OutOfMemoryError)):
        step(per_atom, per_system)
    per_atom, per_system = make_batch((4, 5))
    expected = loss_function(model)({name: tensor.to(device) for name, tensor in (per_atom | per_system).items()})
    assert_close(step(per_atom, per_system)[0], expected, 1e-10)
    assert lengths[-1] == 9


class Normalised(torch.nn.Module):
    """A network with running statistics of both kinds: updated in place, and assigned anew."""

    def __init__(self):
        super().__init__()
        self.aev, self.norm, self.head = kmlip.nn.AEV.ani1x(1), torch.nn.BatchNorm1d(48), torch.nn.Linear(48, 1)
        self.register_buffer("mean", torch.zeros(()))
        self.factor = torch.ones((), dtype=torch.float64)

    def loss(self, batch, pairs):
        vectors = kmlip.pair_vectors(batch["positions"], pairs, batch["cell"])
        features = self.aev.from_pairs(batch["numbers"].clamp(max=0), vectors, pairs)
        if self.training:
            self.mean = 0.5 * self.mean + features.detach().mean()
        return self.factor * self.head(self.norm(features)).square().sum() + batch["energy"].sum()


def normalised_stepper(device, lr=0.0):
    model = Normalised().to(device, torch.float64)
    model.factor = model.factor.to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)
    return model, kmlip.nn.CapturedStep(model.loss, optimizer, model.aev.cutoff)


def eager_loss(model, per_atom, per_system):
    """On a batch that is padded as the step pads it, since batch_norm counts the padding."""
    padded = PaddedBatch(model.mean.device)
    padded.fill(per_atom, per_system)
    batch = padded.tensors
    where = batch["positions"], model.aev.cutoff, batch["cell"], None, batch["batch"]
    return model.loss(batch, kmlip.neighbor_list(*where, species=batch["numbers"]))


def test_buffers_see_each_good_batch_once_and_no_other(device):
    """The second batch overflows, the third has no finite loss, and the fourth a fault."""
    model, step = normalised_stepper(device)
    twin = copy.deepcopy(model)
    batches = [make_batch((5, 6), scale) for scale in (1, 0.6, 1, 1, 1)]
    batches[2][1]["energy"][0] = batches[3][0]["positions"][0, 0] = torch.nan
    for index, batch in enumerate(batches):
        with pytest.raises(ValueError, match="positions must be finite") if index == 3 else contextlib.nullcontext():
            step(*batch)
        if index not in (2, 3):
            eager_loss(twin, *batch)
    assert model.norm.num_batches_tracked == 3
    for ours, theirs in zip(model.buffers(), twin.buffers(), strict=True):
        assert_close(ours.double(), theirs, 1e-12)


CHANGES = {
    "buffer": lambda model: setattr(model.aev, "radial_eta", model.aev.radial_eta / 2),
    "its data": lambda model: setattr(model.aev.zeta, "data", model.aev.zeta / 2),
    "attribute": lambda model: setattr(model, "factor", 3 * model.factor),
    "module": lambda model: setattr(model, "norm", torch.nn.Identity()),
    "mode": lambda model: model.eval(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_replaced_part_is_seen(device, change):
    (model, step), batch = normalised_stepper(device), make_batch((5, 6))
    (before,) = step(*batch)
    kept = [*model.modules(), *model.buffers(), model.factor]
    CHANGES[change](model)
    expected = eager_loss(copy.deepcopy(model), *batch)
    assert_close(step(*batch)[0], expected, 1e-12)
    assert kept and not torch.isclose(before, expected)


class Trainer:
    def __init__(self):
        self.model, self.weights, self.last_loss = Normalised(), {"energy": torch.ones(())}, torch.zeros(())

    def loss_of(self, batch, pairs):
        return self.weights["energy"] * self.model.loss(batch, pairs)


@pytest.mark.parametrize("change", [*CHANGES, "entry", "variable", "nothing that is used"])
def test_what_a_loss_uses_is_found_through_closures_partials_and_objects(change):
    trainer, scale = Trainer(), torch.ones(())

    @torch.enable_grad()
    def scaled(loss_of, *given):
        return scale * loss_of(*given)

    external_state = ExternalState(functools.partial(scaled, trainer.loss_of))
    trainer.last_loss = torch.ones(())
    trainer.model.train().mean.add_(1)
    if change == "entry":
        trainer.weights["energy"] = torch.ones(())
    elif change == "variable":
        scale = torch.ones(())
    elif change in CHANGES:
        CHANGES[change](trainer.model)
    assert external_state.has_changed() == (change != "nothing that is used")


@dataclasses.dataclass(slots=True)
class Slotted:
    model: Normalised


@pytest.mark.parametrize("holder", ["module", "slots"])
def test_a_model_is_found_in_an_imported_module_or_a_slot(holder):
    settings = types.ModuleType("settings") if holder == "module" else Slotted(None)
    settings.model = Normalised()
    external_state = ExternalState(lambda *given: settings.model.loss(*given))
    assert not external_state.has_changed()
    CHANGES["buffer"](settings.model)
    assert external_state.has_changed()


def test_a_global_with_the_name_of_an_attribute_is_not_watched():
    script = {"forces": torch.ones(1), "weight": torch.ones(1)}
    external_state = ExternalState(eval("lambda out: weight * out.forces", script))
    script["forces"] = torch.ones(1)
    assert not external_state.has_changed()
    script["weight"] = torch.ones(1)
    assert external_state.has_changed()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [functools.partial(torch.compile, backend="eager"), torch.jit.script])
def test_a_loss_may_use_a_compiled_or_scripted_module(device, wrap):
    plain = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).to(device, torch.float64)
    network, batch = wrap(plain), make_batch((5, 6))
    optimizer = torch.optim.Adam(network.parameters(), 0.1, fused=True)
    step = kmlip.nn.CapturedStep(lambda given, pairs: network(given["positions"]).square().sum(), optimizer, 3.0)
    losses = [step(*batch)[0].item() for _ in range(4)]
    assert losses == sorted(set(losses), reverse=True)
    assert network.state_dict().popitem()[1] == 4


class Tallies(torch.nn.Module):
    """Sums of what it is given, each kept in another way."""

    def __init__(self, device):
        super().__init__()
        zero = torch.zeros((), device=device)
        self.weight = torch.nn.Parameter(zero.clone())
        self.frozen = torch.nn.Parameter(zero.clone(), requires_grad=False)
        for name in ("latest", "earlier", "widened"):
            self.register_buffer(name, zero)
        self.plain, self.hidden, self.moved, self.zero = zero, zero.clone(), zero.clone(), zero

    def loss(self, batch, pairs):
        term = batch["energy"].sum().float()
        self.earlier, self.latest = self.latest, self.latest + term
        self.widened, self.plain = self.widened + term.double(), self.plain + term
        self.frozen.add_(term)
        self.hidden.data.add_(term)
        self.moved.data = self.moved + term
        return self.weight * term


def test_state_of_any_kind_sees_each_good_batch_once(device):
    model = Tallies(device)
    step = kmlip.nn.CapturedStep(model.loss, torch.optim.Adam([model.weight], fused=True), 3.0)
    for term, scale in [(torch.nan, 1), (1, 1), (2, 1), (4, 0.6), (torch.nan, 1), (8, 1)]:
        per_atom, per_system = make_batch((5, 6), scale)
        step(per_atom, per_system | {"energy": torch.tensor([term, 0.0])})
    sums = [model.latest, model.widened, model.plain, model.frozen, model.hidden, model.moved]
    assert [each.item() for each in (*sums, model.earlier, model.zero)] == [15] * 6 + [7, 0]


def test_any_schedule_is_followed_with_one_recording(device):
    model, batch, calls = make_model(device), make_batch((5, 6)), []
    twin = copy.deepcopy(model)
    optimizers = [torch.optim.AdamW(each.parameters(), fused=True) for each in (model, twin)]
    step = kmlip.nn.CapturedStep(lambda *given: calls.append(1) or loss_function(model)(*given), optimizers[0], 3.0)
    schedules = [torch.optim.lr_scheduler.OneCycleLR(each, 0.01, total_steps=9) for each in optimizers]
    for _ in range(8):
        step(*batch)
        loss_function(twin)({name: tensor.to(device) for name, tensor in (batch[0] | batch[1]).items()}).backward()
        optimizers[1].step()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.zero_grad()
            schedule.step()
    assert len(calls) == (2 if device.type == "cuda" else 8)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(ours, theirs, 1e-9)


def test_a_learning_rate_that_the_caller_keeps_stays_as_it_was(device):
    (step, optimizer), batch = stepper(make_model(device)), make_batch((5, 6))
    step(*batch)
    (group,) = optimizer.param_groups
    kept = group["lr"]
    for _ in range(3):
        group["lr"] = kept / 2
        step(*batch)
    assert (kept, group["lr"]) == (2**-7, 2**-8)


def test_what_cannot_be_captured_is_refused():
    model = make_model("cpu")
    with pytest.raises(ValueError, match="fused=True"):
        kmlip.nn.CapturedStep(loss_function(model), torch.optim.Adam(model.parameters()), 3.0)
    per_atom, per_system = make_batch((3, 2))
    with pytest.raises(ValueError, match="tensors of one length"):
        stepper(model)[0](per_atom | {"forces": per_atom["forces"][1:]}, per_system)


def compiled_case(device):
    per_atom, per_system = make_batch((5, 4))
    batch = {name: tensor.to(device) for name, tensor in (per_atom | per_system).items()}
    torch.compiler.reset()
    return make_model(device), batch


def gradients_of(loss, model):
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


@pytest.mark.filterwarnings("ignore")
def test_force_training_under_compile_is_right_or_raises(device):
    model, batch = compiled_case(device)
    expected = gradients_of(loss_function(model)(batch), model)
    try:
        actual = gradients_of(loss_function(torch.compile(model, backend="aot_eager"))(batch), model)
    except RuntimeError as error:
        assert "double backward" in str(error) or "donated buffer" in str(error)
    else:
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, 1e-10)


@pytest.mark.filterwarnings("ignore")
def test_force_training_compiles_once_the_forces_are_traced(device):
    model, batch = compiled_case(device)

    def predict(parameters, numbers, positions, cell, batch):
        pairs = kmlip.neighbor_list(positions, model.cutoff, cell, batch=batch, max_pairs=400)
        out = torch.func.functional_call(model, parameters, (numbers, positions, cell), {"pairs": pairs})
        return out.energy, out.forces

    arguments = [dict(model.named_parameters()), *(batch[name] for name in ("numbers", "positions", "cell", "batch"))]
    compiled = torch.compile(make_fx(predict)(*arguments), fullgraph=True, backend="aot_eager")
    arguments[2] = arguments[2] * 0.9
    losses = [sum(output.square().sum() for output in function(*arguments)) for function in (compiled, predict)]
    for ours, theirs in zip(*(gradients_of(loss, model) for loss in losses), strict=True):
        assert_close(ours, theirs, 1e-10)
