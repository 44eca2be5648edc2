"""The convolutions of real models on water, and their three passes on any implementation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from e3nn import o3
from torch import Tensor

import kmlip
from harness.measure import checked_error
from kmlip._ops.equivariant import Block, transposed
from kmlip.interop._e3nn.products import layout_of

# The irreps of the features and of the harmonics. A path may end in any of the latter.
LAYERS = {
    "mace-medium": ("128x0e+128x1o", "0e+1o+2e+3o"),
    "mace-large": ("128x0e+128x1o+128x2e", "0e+1o+2e+3o"),
    "sevennet-0": ("128x0e+64x1e+32x2e", "0e+1e+2e"),
}
PASSES = ("forward", "backward", "double backward")
_CHECKED_ATOMS, _TOLERANCE = 3, 1e-4


class Graph(NamedTuple):
    receivers: Tensor  # Sorted, and then by sender.
    senders: Tensor
    n_atoms: int


class Implementation(NamedTuple):
    convolve: Callable[[Tensor, Tensor, Tensor], Tensor]
    # The blocks of the features and of the result, if they have their channels last.
    blocks: tuple[Sequence[Block], Sequence[Block]] | None = None

    def laid_out(self, rows: Tensor, which: int, *, to_e3nn: bool) -> Tensor:
        return rows if self.blocks is None else transposed(rows, self.blocks[which], to_e3nn=to_e3nn)


def product_of(name: str) -> Any:
    """e3nn's product with every path, in the order of the irreps that they end in."""
    features, harmonics = map(o3.Irreps, LAYERS[name])
    ends = [
        (end, left, right)
        for left, block in enumerate(features)
        for right, harmonic in enumerate(harmonics)
        for end in block.ir * harmonic.ir
        if end in harmonics
    ]
    ends.sort()
    results = o3.Irreps([(features[left].mul, end) for end, left, _ in ends])
    steps = [(left, right, place, "uvu", True) for place, (_, left, right) in enumerate(ends)]
    return o3.TensorProduct(features, harmonics, results, steps, shared_weights=False, internal_weights=False)


def by_kmlip(product: Any, graph: Graph) -> Implementation:
    layout, pairs = layout_of(product), kmlip.Pairs(*graph)
    assert layout is not None
    layer = kmlip.nn.EquivariantConvolution(layout.blocks, layout.paths)
    return Implementation(lambda *inputs: layer(*inputs, pairs), (layer.blocks, layer.result_blocks))


def by_e3nn(product: Any, graph: Graph) -> Implementation:
    def convolve(features: Tensor, harmonics: Tensor, weights: Tensor) -> Tensor:
        messages = product(features.index_select(0, graph.senders), harmonics, weights)
        return features.new_zeros(graph.n_atoms, messages.shape[1]).index_add(0, graph.receivers, messages)

    return Implementation(convolve)


class Arrays(NamedTuple):
    """In e3nn's layout."""

    inputs: list[Tensor]
    grad_result: Tensor
    tangents: list[Tensor]

    @classmethod
    def random(cls, product: Any, graph: Graph) -> "Arrays":
        n_pairs, device = len(graph.senders), graph.senders.device
        shapes = (
            (graph.n_atoms, product.irreps_in1.dim),
            (n_pairs, product.irreps_in2.dim),
            (n_pairs, product.weight_numel),
        )
        inputs, tangents = ([torch.randn(shape, device=device) for shape in shapes] for _ in range(2))
        return cls(inputs, torch.randn(graph.n_atoms, product.irreps_out.dim, device=device), tangents)

    def least_bytes(self, kernel: str) -> int:
        """Every input is read once and every result written once, and a pair has two indices of 4 bytes."""
        order = PASSES.index(kernel)
        operands = (order + 1) * sum(tensor.nbytes for tensor in self.inputs)
        return operands + max(order, 1) * self.grad_result.nbytes + 8 * len(self.inputs[1])


def pass_of(kernel: str, side: Implementation, arrays: Arrays) -> Callable[[], Sequence[Tensor]]:
    """A call that gives every result of that pass."""
    inputs, tangents = ([side.laid_out(x, 0, to_e3nn=False), *rest] for x, *rest in (arrays.inputs, arrays.tangents))
    grad_result = side.laid_out(arrays.grad_result, 1, to_e3nn=False)
    if kernel == "forward":
        return lambda: [side.convolve(*inputs)]
    leaves = [tensor.detach().requires_grad_() for tensor in (*inputs, grad_result)]
    result = side.convolve(*leaves[:3])
    if kernel == "backward":
        return lambda: torch.autograd.grad(result, leaves[:3], grad_result, retain_graph=True)
    gradients = torch.autograd.grad(result, leaves[:3], leaves[3], create_graph=True)
    return lambda: torch.autograd.grad(gradients, leaves, tangents, retain_graph=True)


def error_of(
    found: Sequence[Tensor], kernel: str, side: Implementation, product: Any, graph: Graph, arrays: Arrays
) -> float:
    """Compares the rows of a few atoms, and of their pairs, with e3nn's on those pairs alone."""
    near = ((graph.receivers < _CHECKED_ATOMS) | (graph.senders < _CHECKED_ATOMS)).nonzero()[:, 0]
    inputs, tangents = ([x, y[near], w[near]] for x, y, w in (arrays.inputs, arrays.tangents))
    plain = by_e3nn(product, Graph(graph.receivers[near], graph.senders[near], graph.n_atoms))
    expected = pass_of(kernel, plain, Arrays(inputs, arrays.grad_result, tangents))()
    errors = []
    for place, ours, theirs in zip([3] if kernel == "forward" else range(4), found, expected, strict=False):
        if place in (1, 2):
            errors.append(checked_error(kernel, ours[near], theirs, _TOLERANCE))
        else:
            rows = side.laid_out(ours[:_CHECKED_ATOMS], place // 3, to_e3nn=True)
            errors.append(checked_error(kernel, rows, theirs[:_CHECKED_ATOMS], _TOLERANCE))
    return max(errors)
