"""What the tests of the three equivariant adapters share."""

import warnings

import ase.build
import torch

from support.asserts import assert_close
from support.frames import with_emt

ELEMENTS = {"H": 1, "O": 8, "Cu": 29, "Au": 79}  # No frame has gold.


def frames():
    """A crystal in which atoms meet their own images, and a molecule in a box."""
    crystal = ase.build.bulk("Cu", a=3.9).repeat((3, 2, 1))
    crystal.numbers[::3] = 8
    crystal.rattle(0.15, seed=0)
    return [with_emt(atoms) for atoms in (crystal, ase.build.molecule("H2O", vacuum=3, pbc=True))]


def accelerated(adapter, model):
    """Fails if anything is left alone. A second call must change nothing."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "kmlip")
        return adapter.accelerate(adapter.accelerate(model))


def with_parameter_gradients(model, results):
    """Adds the gradients of a loss on all the results."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    loss = sum(result.sin().sum() for result in results.values() if result.requires_grad)
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return results | dict(zip(weights, gradients, strict=True))


def assert_same_results(results_of, model, plain, tolerance=1e-9):
    ours, theirs = (with_parameter_gradients(each, results_of(each)) for each in (model, plain))
    assert list(ours) == list(theirs)
    for name, result in ours.items():
        if theirs[name].numel() and theirs[name].abs().max() > 1e-14:
            assert_close(result, theirs[name], tolerance)
        else:
            assert not result.abs().gt(1e-13).any(), name


def operators_run_by(action):
    """The number of rows of the second tensor in each call of kmlip's, by operator."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        action()
    found = {}
    for event in profile.events():
        if event.name.startswith("kmlip::") and len(event.input_shapes) > 1:
            found.setdefault(event.name.removeprefix("kmlip::"), set()).update(event.input_shapes[1][:1])
    return found


def assert_saved_as_plain(model, plain, folder):
    assert list(model.state_dict()) == list(plain.state_dict())
    torch.save(model, folder / "model.pt")
    assert b"kmlip" not in (folder / "model.pt").read_bytes()
    return torch.load(folder / "model.pt", weights_only=False)


def assert_same_in_ase(calculator_of, model, plain, tolerance=1e-9):
    atoms, (ours, theirs) = frames()[0], map(calculator_of, (model, plain))
    for name in ("energy", "forces", "stress"):
        assert_close(torch.as_tensor(ours.get_property(name, atoms)), theirs.get_property(name, atoms), tolerance)
