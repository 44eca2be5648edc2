"""Composite operators hide nothing from torch's tools, and the shared autograd node works with them."""

import pytest
import torch

import kmlip
from cases import Scene, results_of
from support.asserts import assert_all_close, assert_close
from support.inputs import Crystals

pytestmark = pytest.mark.filterwarnings("ignore")


def test_compiled_autograd(case, device):
    scene = Scene.random(device)
    inputs = [tensor.detach().requires_grad_() for tensor in scene[:3]]
    output = case(*inputs, scene.species)
    torch.compiler.reset()
    # The captured graph runs as it is. Dynamo would take a minute over it, only to call each node unchanged.
    with torch._dynamo.compiled_autograd._enable(lambda graph: graph):
        output.backward(output.detach())
    gradients = [tensor.grad for tensor in inputs if tensor.grad is not None]
    assert_all_close(gradients, results_of(case, scene, order=1)[1:])


class Checks(torch.nn.Module):
    def __init__(self, at_once):
        super().__init__()
        self.at_once = at_once

    def forward(self, indices):
        pairs = kmlip.Pairs(indices, indices, 3, check=self.at_once)
        if not self.at_once:
            pairs.check()
        return indices + 1


@pytest.mark.parametrize("at_once", [False, True])
def test_a_check_is_not_dead_code(device, at_once):
    indices = torch.arange(3, device=device)
    module = torch.export.export(Checks(at_once), (indices,)).module()
    module.graph.eliminate_dead_code()
    module.recompile()
    with pytest.raises(IndexError, match="first must hold"):
        module(indices + 1)


class NarrowLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = kmlip.nn.HipnnInteraction(12, 12, cutoff=3.0, n_sensitivities=4)

    def forward(self, features, vectors, pairs):
        with torch.autocast(features.device.type, torch.bfloat16):
            return self.layer(features, vectors, pairs)


def test_autocast_reaches_the_products_of_a_decomposed_layer(device):
    work, module = Crystals(device), NarrowLayer().to(device)
    inputs = (work.features.bfloat16(), kmlip.pair_vectors(work.positions, work.pairs, work.cell), work.pairs)
    result = torch.export.export(module, inputs).run_decompositions().module()(*inputs)
    assert result.dtype == torch.bfloat16
    assert_close(result, module(*inputs), 0.02)
