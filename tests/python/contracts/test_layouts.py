"""Strides and alignment change nothing, and empty tensors give empty results."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import kmlip
from cases import Scene, results_of
from support.asserts import assert_same_bits, with_derivatives


def strided(tensor):
    wide = tensor.new_empty(2, *tensor.shape[::-1], 2)
    return wide[1, ..., 1].permute([*reversed(range(tensor.dim()))]).copy_(tensor)


def misaligned(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


class Rearranging(TorchDispatchMode):
    """Hands every operator of kmlip's a rearranged copy of each tensor that it does not write to."""

    def __init__(self, rearrange):
        super().__init__()
        self.rearrange, self.n_calls = rearrange, 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "kmlip":
            self.n_calls += 1
            arguments = [
                value if form.is_write else tree_map_only(torch.Tensor, self.rearrange, value)
                for form, value in zip(operator._schema.arguments, arguments, strict=False)
            ]
        return operator(*arguments, **(keywords or {}))


@pytest.mark.parametrize("rearrange", [strided, misaligned])
def test_every_argument_of_every_operator(case, device, dtype, rearrange):
    case, scene = case.to(dtype), Scene.random(device, dtype=dtype)
    with Rearranging(torch.clone):
        expected = results_of(case, scene)
    with Rearranging(rearrange) as mode:
        assert_same_bits(results_of(case, scene), expected)
    assert mode.n_calls >= 3


@pytest.mark.parametrize("rearrange", [strided, misaligned])
def test_the_arguments_of_the_python_functions(case, scene, rearrange):
    rearranged = Scene(*map(rearrange, scene._replace(species=scene.species.int())))
    assert_same_bits(results_of(case, rearranged), results_of(case, scene))


def test_equivariant_channels_that_fill_whole_packs(device, dtype):
    pairs = kmlip.Pairs(*torch.randint(5, (2, 40), device=device), 5)
    elements = kmlip.Segments(torch.arange(5, device=device) % 2, 2)
    convolution = kmlip.nn.EquivariantConvolution([(16, 0)], [(0, 0, 0), (0, 1, 1)])
    contraction = kmlip.nn.SymmetricContraction(2, 16, 1, [0, 1]).to(device, dtype)
    inputs = [torch.randn(shape, device=device, dtype=dtype) for shape in [(5, 16), (40, 4), (40, 32)]]

    def layers(*given):
        return contraction(convolution(*given, pairs).unflatten(1, (4, 16)), elements)

    with Rearranging(torch.clone):
        expected = with_derivatives(layers, *inputs)
    with Rearranging(misaligned):
        assert_same_bits(with_derivatives(layers, *inputs), expected)


@pytest.mark.parametrize("size", [(0, 5), (2, 0), (0, 0)], ids=["no_frames", "no_atoms", "neither"])
def test_nothing_gives_nothing(case, device, size):
    assert not any(result.any() for result in results_of(case, Scene.random(device, *size)))


def test_atoms_with_no_neighbours(case, scene):
    apart = scene._replace(positions=1000 * scene.positions, cell=1000 * scene.cell)
    assert all(result.isfinite().all() for result in results_of(case, apart))
