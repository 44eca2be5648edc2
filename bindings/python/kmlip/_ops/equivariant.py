"""The spherical harmonics, and the operators under the equivariant modules."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.pairs import Pairs
from kmlip._ops.segments import Segments

Block = tuple[int, int]  # Channels, and their degree.


class ConvolutionPath(NamedTuple):
    """Couples each channel of a block of features with the harmonics of one degree."""

    block: int  #: An index into the convolution's blocks.
    harmonic_degree: int
    degree: int  #: Of the result.
    factor: float = 1.0
    place: int | None = None  #: The path's rank in the result; by default its own index.


def spherical_harmonics(vectors: Tensor, max_degree: int) -> Tensor:
    """The (rows, (max_degree + 1)²) harmonics of the directions of (rows, 3) vectors, in e3nn's convention."""
    expect_type("vectors", vectors, Tensor)
    return cast(Tensor, ops._spherical_harmonics.default(vectors, None, None, [False, True], max_degree)[1])


def bessel_basis(lengths: Tensor, n_functions: int, cutoff: float, exponent: int) -> Tensor:
    expect_type("lengths", lengths, Tensor)
    return cast(Tensor, ops._bessel_basis.default(lengths, None, None, [False, True], n_functions, cutoff, exponent)[1])


class Layout:
    """The blocks and paths of a convolution, checked, and as its operator takes them."""

    def __init__(self, blocks: Iterable[Sequence[int]], paths: Iterable[Sequence[float | None]]) -> None:
        self.blocks = [(n_channels, degree) for n_channels, degree in blocks]
        self.paths = [ConvolutionPath._make((*path, *ConvolutionPath(0, 0, 0)[len(path) :])) for path in paths]
        places = [index if path.place is None else path.place for index, path in enumerate(self.paths)]
        self.arguments = (
            [number for block in self.blocks for number in block],
            [number for path, place in zip(self.paths, places, strict=True) for number in (*path[:3], place)],
            [float(path.factor) for path in self.paths],
        )
        numbers = ops._convolution_blocks.default(*self.arguments)
        self.result_blocks: list[Block] = list(zip(numbers[::2], numbers[1::2], strict=True))
        self.weight_widths = [self.blocks[path.block][0] for path in self.paths]


def convolve(
    features: Tensor, harmonics: Tensor, weights: Tensor, layout: Layout, pairs: Pairs, both_ways: bool = False
) -> Tensor:
    expect_type("pairs", pairs, Pairs)
    for name, tensor in (("features", features), ("harmonics", harmonics), ("weights", weights)):
        expect_type(name, tensor, Tensor)
    operands = features, harmonics, weights, None, None, None, None, [False, False, False, True]
    return cast(Tensor, ops._convolve.default(*operands, *layout.arguments, both_ways, *pairs._arguments())[3])


def contract(features: Tensor, coefficients: Tensor, terms: Tensor, n_outputs: int, elements: Segments) -> Tensor:
    operands = features, coefficients, None, None, None, [False, False, True]
    return cast(Tensor, ops._contract.default(*operands, terms, n_outputs, *elements._arguments())[2])


def width_of(blocks: Iterable[Block]) -> int:
    return sum(n_channels * (2 * degree + 1) for n_channels, degree in blocks)


def transposed(rows: Tensor, blocks: Sequence[Block], *, to_e3nn: bool) -> Tensor:
    """Turns each block from (components, channels) to e3nn's (channels, components), or back."""
    if rows.dim() != 2 or rows.shape[1] != width_of(blocks):
        raise ValueError(f"features must have shape (atoms, {width_of(blocks)}); got {tuple(rows.shape)}")
    parts = []
    for part, (n_channels, degree) in zip(rows.split([width_of([block]) for block in blocks], 1), blocks, strict=True):
        shape = (2 * degree + 1, n_channels) if to_e3nn else (n_channels, 2 * degree + 1)
        parts.append(part.unflatten(1, shape).mT.flatten(1))
    return torch.cat(parts, 1)
