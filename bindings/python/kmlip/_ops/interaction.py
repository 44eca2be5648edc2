"""The tensor interaction, and the steps of an interaction that hippynn's accelerated layers are made of."""

import functools
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.pairs import Pairs


def tensor_interaction(harmonics: Tensor, sense: Tensor, weighted: Tensor, pairs: Pairs) -> Tensor:
    """T[a, t, o] = Σ harmonics[p, t] · sense[p, ν] · weighted[second[p], ν, o] over ν and the pairs p of a."""
    expect_type("pairs", pairs, Pairs)
    return cast(Tensor, ops.tensor_interaction.default(harmonics, sense, weighted, *pairs._arguments()))


class Geometry(NamedTuple):
    sensitivities: Tensor | None  #: Where `mu` was given.
    harmonics: Tensor | None  #: Where the order is above 0.


class Gaussians(NamedTuple):
    """Stands for the sensitivities of `pair_geometry`, which the sums then work out as they go."""

    geometry: Tensor  #: The pairs' lengths or vectors.
    harmonics: Tensor | None
    mu: Tensor
    sigma: Tensor
    cutoff: float


def pair_geometry(
    lengths: Tensor | None, vectors: Tensor | None, mu: Tensor | None, sigma: Tensor | None, cutoff: float, order: int
) -> Geometry:
    return Geometry(*ops._geometry.default(lengths, vectors, mu, sigma, cutoff, order))


def tensor_norms(tensors: Tensor, scales: list[Tensor], smoothing: float) -> Tensor:
    return cast(Tensor, ops._norms.default(tensors, scales, smoothing))


def tensor_invariants(tensors: Tensor, degree: int) -> Tensor:
    return cast(Tensor, ops._invariants.default(tensors, degree))


def tensor_messages(features: Tensor, weights: Tensor, terms: Geometry | Gaussians, pairs: Pairs) -> Tensor:
    """The (centers, components, out) sums of the messages, for weights of shape (sensitivities, out, in).

    With no harmonics it returns (centers, out).
    """
    operator = ops._gaussian_messages if isinstance(terms, Gaussians) else ops._tensor_messages
    return cast(Tensor, operator.default(features, weights, *terms, *pairs._arguments()))


def _one_at_a_time(
    operator: Any, info: Any, axes: tuple[Any, ...], arguments: list[Tensor], *request: object
) -> tuple[list[Tensor], list[int]]:
    """Loops over the batch for torch.func.vmap. Torch does that itself only for operators that take no list."""
    columns = [
        [tensor] * info.batch_size if axis is None else tensor.unbind(axis)
        for tensor, axis in zip(arguments, axes[0], strict=True)
    ]
    results = [operator(list(single), *request) for single in zip(*columns, strict=True)]
    return [torch.stack(parts) for parts in zip(*results, strict=True)], [0] * len(results[0])


for _operator in (ops._pair_geometry.default, ops._tensor_norms.default, ops._tensor_invariants.default):
    torch.library.register_vmap(_operator, functools.partial(_one_at_a_time, _operator))
