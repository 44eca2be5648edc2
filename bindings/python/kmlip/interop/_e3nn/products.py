"""Reads e3nn's tensor products, and computes them with kmlip's operators."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from kmlip._base.library import is_traced
from kmlip._ops.equivariant import ConvolutionPath, Layout, convolve, transposed
from kmlip._ops.pairs import Pairs
from kmlip.interop._e3nn.graph import Elements
from kmlip.nn._monomials import MAX_DEGREE

_Value = TypeVar("_Value")


class _Derived(NamedTuple):
    value: Any
    copies: list[Tensor]
    buffers: list[Tensor]  # Kept, so that no other tensor takes their ids.
    versions: list[tuple[int, int]]


# These are kept apart from the modules, whose pickles must hold nothing of kmlip's.
_derived: weakref.WeakKeyDictionary[nn.Module, _Derived] = weakref.WeakKeyDictionary()


def _are_same(buffers: list[Tensor], copies: list[Tensor]) -> bool:
    return len(buffers) == len(copies) and all(
        (one.dtype, one.device) == (other.dtype, other.device) and torch.equal(one, other)
        for one, other in zip(buffers, copies, strict=True)
    )


def derived_from_buffers(module: nn.Module, derive: Callable[[Any], _Value]) -> _Value:
    """Keeps derive(module) until a buffer changes, as by loading a state dict. It cannot be traced."""
    buffers, kept = list(module.buffers()), _derived.get(module)
    versions = [(id(buffer), 0 if buffer.is_inference() else buffer._version) for buffer in buffers]
    # DistributedDataParallel writes the same values at every step.
    if kept is None or (kept.versions != versions and not _are_same(buffers, kept.copies)):
        with torch.inference_mode(False), torch.no_grad():
            kept = _Derived(derive(module), [buffer.clone() for buffer in buffers], buffers, versions)
    _derived[module] = kept._replace(buffers=buffers, versions=versions)
    return cast(_Value, kept.value)


def in_e3nn_layout(features: Tensor, harmonics: Tensor, weights: Tensor, layout: Layout, pairs: Pairs) -> Tensor:
    features = transposed(features, layout.blocks, to_e3nn=False)
    result = convolve(features, harmonics, weights, layout, pairs, pairs.half)
    return transposed(result, layout.result_blocks, to_e3nn=True)


def _is_channel_wise(product: Any) -> bool:
    harmonics = [(count, irrep.l) for count, irrep in product.irreps_in2]
    blocks = [*product.irreps_in1, *product.irreps_in2, *product.irreps_out]
    return (
        not product.shared_weights
        and harmonics == [(1, degree) for degree in range(len(harmonics))]
        and all(count > 0 and irrep.l <= MAX_DEGREE for count, irrep in blocks)
        and all(step.connection_mode == "uvu" and step.has_weight for step in product.instructions)
        and 0
        < len(product.instructions)
        == len(product.irreps_out)
        == len({step.i_out for step in product.instructions})
    )


def _layout_of(product: Any) -> Layout | None:
    """Releases of e3nn differ in the signs of some paths, and checkpoints keep theirs. A trial finds each sign."""
    from e3nn import o3

    if not _is_channel_wise(product):
        return None
    blocks, paths = [(count, irrep.l) for count, irrep in product.irreps_in1], []
    for step in product.instructions:
        irrep = product.irreps_out[step.i_out].ir
        paths.append(ConvolutionPath(step.i_in1, step.i_in2, irrep.l, step.path_weight / irrep.dim**0.5, step.i_out))

    n_rows, generator = 8, torch.Generator().manual_seed(0)
    widths = product.irreps_in1.dim, product.irreps_in2.dim, product.weight_numel
    inputs = [torch.randn(n_rows, width, generator=generator, dtype=torch.float64, device="cpu") for width in widths]
    rows, like = torch.arange(n_rows, device="cpu"), product.output_mask
    ours = in_e3nn_layout(inputs[0], inputs[1], inputs[2], Layout(blocks, paths), Pairs(rows, rows, n_rows))
    with torch.autocast(like.device.type, enabled=False):
        theirs = o3.TensorProduct.forward(product, *(tensor.to(like) for tensor in inputs)).to(ours)
    signed = []
    for path, step in zip(paths, product.instructions, strict=True):
        mine, right = (result[:, product.irreps_out.slices()[step.i_out]] for result in (ours, theirs))
        sign = 1 if (mine * right).sum() >= 0 else -1
        if not (sign * mine - right).norm() <= 3e-3 * right.norm():  # The product may have used TF32.
            return None
        signed.append(path._replace(factor=sign * path.factor))
    return Layout(blocks, signed)


def layout_of(product: nn.Module) -> Layout | None:
    """None unless the product is a channel-wise convolution to degree 3. A trace cannot read its signs."""
    return None if is_traced() else derived_from_buffers(product, _layout_of)


def mixes_by_scalars(product: Any) -> bool:
    """Whether it is a skip connection: a mix of channels for each column of one block of scalars."""
    return (
        [irrep.l for _, irrep in product.irreps_in2] == [0]
        and product.internal_weights
        and len(product.instructions) > 0
        and all(step.connection_mode == "uvw" and step.has_weight for step in product.instructions)
    )


def mixed_by_element(product: Any, features: Tensor, attributes: Tensor, elements: Elements) -> Tensor:
    """A skip connection, with one matrix for each element that occurs in place of one for each attribute."""
    order, attributes = elements.groups.order, attributes[elements.examples]
    blocks = features.index_select(0, order).split([block.dim for block in product.irreps_in1], 1)
    results: list[list[Tensor]] = [[] for _ in product.irreps_out]
    for _, step, weight in product.weight_views(yield_instruction=True):
        n_channels, irrep = product.irreps_in1[step.i_in1]
        matrices = torch.einsum("ev,uvw->euw", attributes, weight) * (step.path_weight / irrep.dim**0.5)
        rows = blocks[step.i_in1].unflatten(1, (n_channels, irrep.dim)).mT.flatten(0, 1)
        groups = rows.split([count * irrep.dim for count in elements.counts])
        mixed = torch.cat(list(itertools.starmap(torch.mm, zip(groups, matrices, strict=True))))
        results[step.i_out].append(mixed.unflatten(0, (len(features), irrep.dim)))
    parts = [
        sum(terms[1:], terms[0]).mT.flatten(1) if terms else features.new_zeros(len(features), block.dim)
        for terms, block in zip(results, product.irreps_out, strict=True)
    ]
    return torch.cat(parts, 1).index_select(0, order.argsort())
