"""The steps of a HIP-NN interaction, which kmlip's layers and hippynn's accelerated ones share."""

import functools
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import linear

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.message_passing import envsum
from kmlip._ops.pairs import Pairs
from kmlip._ops.segments import gather_rows

# The bits by which the pointwise operators name their results.
_FIRST_OUTPUT, _SECOND_OUTPUT = 1 << 4, 1 << 5


def tensor_interaction(harmonics: Tensor, sense: Tensor, weighted: Tensor, pairs: Pairs) -> Tensor:
    """T[a, t, o] = Σ harmonics[p, t] · sense[p, ν] · weighted[second[p], ν, o] over ν and the pairs p of a."""
    expect_type("pairs", pairs, Pairs)
    return cast(Tensor, ops.tensor_interaction.default(harmonics, sense, weighted, *pairs._arguments()))


def pair_geometry(
    lengths: Tensor | None, vectors: Tensor | None, mu: Tensor | None, sigma: Tensor | None, cutoff: float, order: int
) -> list[Tensor]:
    """The sensitivities where `mu` is given, and then the harmonics where the order is above 0."""
    arguments, present = [], 0
    for place, tensor in enumerate((lengths, vectors, mu, sigma)):
        if tensor is not None:
            arguments.append(tensor)
            present |= 1 << place
    wanted = (0 if mu is None else _FIRST_OUTPUT) | (_SECOND_OUTPUT if order > 0 else 0)
    return cast(list[Tensor], ops._pair_geometry.default(arguments, present, wanted, 0, cutoff, order))


def tensor_norms(tensors: Tensor, scales: list[Tensor], epsilon: float) -> Tensor:
    present = (2 << len(scales)) - 1
    return cast(Tensor, ops._tensor_norms.default([tensors, *scales], present, _FIRST_OUTPUT, 0, epsilon, 0)[0])


def tensor_invariants(tensors: Tensor, degree: int) -> Tensor:
    return cast(Tensor, ops._tensor_invariants.default([tensors], 1, _FIRST_OUTPUT, 0, 0.0, degree)[0])


def _one_at_a_time(
    operator: Any, info: Any, axes: tuple[Any, ...], arguments: list[Tensor], *request: object
) -> tuple[list[Tensor], list[int]]:
    """For torch.func.vmap, which loops over the batch for other operators, but not where they take a list."""
    columns = [
        [tensor] * info.batch_size if axis is None else tensor.unbind(axis)
        for tensor, axis in zip(arguments, axes[0], strict=True)
    ]
    results = [operator(list(single), *request) for single in zip(*columns, strict=True)]
    return [torch.stack(parts) for parts in zip(*results, strict=True)], [0] * len(results[0])


for _operator in (ops._pair_geometry.default, ops._tensor_norms.default, ops._tensor_invariants.default):
    torch.library.register_vmap(_operator, functools.partial(_one_at_a_time, _operator))


def scalar_messages(features: Tensor, weights: Tensor, sense: Tensor, pairs: Pairs) -> Tensor:
    """(centers, out), for weights of shape (sensitivities, out, in). The sums run over the narrower side."""
    if weights.shape[2] > weights.shape[1]:
        return tensor_messages(features, weights, sense, sense.new_ones(sense.shape[0], 1), pairs).squeeze(1)
    return envsum(sense, features, pairs).flatten(1).mm(weights.transpose(1, 2).flatten(0, 1))


def tensor_messages(features: Tensor, weights: Tensor, sense: Tensor, harmonics: Tensor, pairs: Pairs) -> Tensor:
    """(centers, components, out). The weights come first, unless a pair then has the wider row."""
    n_sensitivities, n_out, n_in = weights.shape
    n_components = harmonics.shape[1]
    if n_components * n_in > n_out:
        weighted = linear(features, weights.flatten(0, 1)).unflatten(1, (n_sensitivities, n_out))
        return tensor_interaction(harmonics, sense, weighted, pairs)
    rows = (harmonics.unsqueeze(2) * gather_rows(features, pairs.by_second).unsqueeze(1)).flatten(1)
    env = ops._segment_outer.default(rows, sense, *pairs.by_first._arguments())
    messages = env.view(-1, n_in * n_sensitivities).mm(weights.permute(2, 0, 1).flatten(0, 1))
    return cast(Tensor, messages.unflatten(0, (pairs.n_centers, n_components)))


def norm_messages(
    features: Tensor, weights: Tensor, geometry: list[Tensor], pairs: Pairs, scales: list[Tensor], epsilon: float
) -> Tensor:
    """What HIP-NN and HIP-NN-TS add to an atom's own term. `scales` has a vector for each order above 0."""
    if not scales:
        return scalar_messages(features, weights, geometry[0], pairs)
    return tensor_norms(tensor_messages(features, weights, geometry[0], geometry[1], pairs), scales, epsilon)
