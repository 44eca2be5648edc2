"""A transform of torch.func, or forward mode, is right or it raises."""

import pytest
import torch
from torch.autograd import forward_ad

from cases import Network, Scene
from support.asserts import assert_close

pytestmark = pytest.mark.filterwarnings("ignore")


def by_dual_tensors(function, values, tangents):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(*map(forward_ad.make_dual, values, tangents))).tangent


def along(gradients, tangents):
    return sum((gradient * tangent).sum() for gradient, tangent in zip(gradients, tangents, strict=True))


def by_transform(transform):
    return lambda function, values, tangents: along(transform(function, (0, 1, 2))(*values), tangents)


def by_batched_gradients(function, values, tangents):
    return along(torch.autograd.functional.jacobian(function, values, vectorize=True), tangents)


def by_grad_of_vmap(function, values, tangents):
    def through_vmap(*floats):
        return torch.func.vmap(function)(*(value[None] for value in floats)).sum()

    return by_transform(torch.func.grad)(through_vmap, values, tangents)


SLOPES = {
    "grad_of_vmap": by_grad_of_vmap,
    "grad": by_transform(torch.func.grad),
    "jacrev": by_transform(torch.func.jacrev),
    "jacfwd": by_transform(torch.func.jacfwd),
    "jvp": lambda function, values, tangents: torch.func.jvp(function, values, tangents)[1],
    "dual": by_dual_tensors,
    "batched": by_batched_gradients,
}


def unless_it_raises(action):
    """The result in a list, or no result."""
    try:
        return [action()]
    except (RuntimeError, NotImplementedError):
        return []


@pytest.mark.parametrize("route", SLOPES)
def test_a_slope(case, device, route):
    case, scene = case.double().requires_grad_(False), Scene.random(device, 2, 4, torch.float64)
    values, tangents = scene[:3], tuple(map(torch.randn_like, scene[:3]))

    def total(*floats):
        # The plain sums always give the result a tangent. If kmlip dropped its own, the slope would then be wrong,
        # and no error from torch would hide that.
        return case(*floats, scene.species).square().sum() + sum(value.sum() for value in floats)

    expected = along(torch.autograd.functional.jacobian(total, values), tangents)
    for slope in unless_it_raises(lambda: SLOPES[route](total, values, tangents)):
        assert_close(slope, expected, 1e-10)


@pytest.mark.parametrize("route", SLOPES)
def test_a_slope_of_forces(device, route):
    model, scene = Network().to(device, torch.float64).model, Scene.random(device, 1, 4, torch.float64)
    values, tangents = scene[:3], tuple(map(torch.randn_like, scene[:3]))

    def total(positions, cell, features):
        forces = model(scene.species[0] + 1, positions[0], cell.detach()).forces
        return forces.square().sum() + cell.sum() + features.sum()

    expected = along(torch.autograd.functional.jacobian(total, values), tangents)
    for slope in unless_it_raises(lambda: SLOPES[route](total, values, tangents)):
        assert_close(slope, expected, 1e-10)


def test_vmap(case, device):
    scenes = [Scene.random(device) for _ in range(2)]
    for results in unless_it_raises(lambda: torch.func.vmap(case)(*map(torch.stack, zip(*scenes, strict=True)))):
        assert_close(results, torch.stack([case(*scene) for scene in scenes]))
