"""HIP-NN's three sums. Each takes a Pairs, or bare `first, second` as hippynn's do, which it groups on every call."""

from typing import cast

from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.pairs import Pairs


def _pairs_of(pairs: Pairs | Tensor, second: Tensor | None, name: str, per_atom: Tensor) -> Pairs:
    if isinstance(pairs, Pairs) and second is None:
        return pairs
    if isinstance(pairs, Pairs) or second is None:
        given = f"{type(pairs).__name__} and {type(second).__name__}"
        raise TypeError(f"pairs must be a Pairs, or the two tensors first and second; got {given}")
    expect_type(name, per_atom, Tensor)
    return Pairs(pairs, second, per_atom.shape[0] if per_atom.dim() else 0)


def envsum(sense: Tensor, features: Tensor, pairs: Pairs | Tensor, second: Tensor | None = None) -> Tensor:
    """env[a, ν, f] = Σ sense[p, ν] · features[second[p], f] over the pairs p with first[p] = a."""
    arguments = _pairs_of(pairs, second, "features", features)._arguments()
    return cast(Tensor, ops.envsum.default(sense, features, *arguments))


def sensesum(env: Tensor, features: Tensor, pairs: Pairs | Tensor, second: Tensor | None = None) -> Tensor:
    """sense[p, ν] = Σ env[first[p], ν, f] · features[second[p], f] over f."""
    arguments = _pairs_of(pairs, second, "features", features)._arguments()
    return cast(Tensor, ops.sensesum.default(env, features, *arguments))


def featsum(env: Tensor, sense: Tensor, pairs: Pairs | Tensor, second: Tensor | None = None) -> Tensor:
    """features[a, f] = Σ env[first[p], ν, f] · sense[p, ν] over ν and the pairs p with second[p] = a."""
    arguments = _pairs_of(pairs, second, "env", env)._arguments()
    return cast(Tensor, ops.featsum.default(env, sense, *arguments))
