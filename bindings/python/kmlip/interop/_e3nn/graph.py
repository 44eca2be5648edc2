"""The edges and elements of one call of a model, which its layers share."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from kmlip._base.library import is_traced
from kmlip._ops.pairs import Pairs
from kmlip._ops.segments import Segments

_Value = TypeVar("_Value")


def may_read(tensor: Tensor) -> bool:
    """Whether the work may depend on the values. A trace or a GPU graph is replayed on others."""
    return not is_traced() and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


class Elements(NamedTuple):
    """The atoms, grouped by the elements that occur."""

    present: Tensor  # The model's index of each.
    groups: Segments
    counts: list[int]
    examples: Tensor  # An atom of each.

    @classmethod
    def of(cls, indices: Tensor) -> "Elements | None":
        if not may_read(indices) or indices.numel() == 0:
            return None
        present, ids, counts = indices.flatten().unique(return_inverse=True, return_counts=True)
        groups = Segments(ids, len(present), check=False)
        return cls(present, groups, counts.tolist(), groups.order[groups.offsets[:-1]].long())

    @classmethod
    def of_one_hot(cls, rows: Tensor) -> "Elements | None":
        """None for mixtures of elements, and for rows that need a gradient of their own."""

        def find() -> Elements | None:
            indices = rows.argmax(1, keepdim=True)
            return cls.of(indices) if torch.equal(rows, torch.zeros_like(rows).scatter(1, indices, 1)) else None

        return once_per_call("elements", [rows], find) if may_read(rows) and not rows.requires_grad else None


@dataclass
class ModelCall:
    """What an adapter knows of a model that it has checked. Each of the first three allows an exact saving."""

    shares_weights: bool = False  # An edge and its reverse have the same weights, and no result is per edge.
    elements: Elements | None = None  # The atoms' attributes and first features depend on these alone.
    first_product: nn.Module | None = None  # The tensor product that gets those features.
    vectors: Tensor | None = None  # The edges', which the harmonics record.
    found: dict[tuple[object, ...], tuple[list[Tensor], Any]] = field(default_factory=dict)


_current: contextvars.ContextVar[ModelCall | None] = contextvars.ContextVar("kmlip_model_call", default=None)


def current_call() -> ModelCall:
    """Outside a model's call, such as for a layer alone, nothing is known and nothing is kept."""
    return (None if is_traced() else _current.get()) or ModelCall()


@contextlib.contextmanager
def model_call() -> Iterator[ModelCall]:
    call = ModelCall()
    token = _current.set(call)
    try:
        yield call
    finally:
        _current.reset(token)


def once_per_call(name: object, sources: list[Tensor], make: Callable[[], _Value]) -> _Value:
    """The sources are kept with the value, so no other tensor can take their memory."""
    found = current_call().found
    key = (name, *((source.data_ptr(), source.shape, source.stride()) for source in sources))
    if key not in found:
        found[key] = sources, make()
    return cast(_Value, found[key][1])


def _sorted_by_ends(first: Tensor, second: Tensor, vectors: Tensor, n_atoms: int) -> tuple[Tensor, Tensor]:
    # Periodic images have the same ends. Their components along a skew axis tell them apart.
    order = (vectors[:, 0] + 0.7548776662 * vectors[:, 1] + 0.5698402910 * vectors[:, 2]).argsort()
    keys, by_key = (first * n_atoms + second)[order].sort(stable=True)
    return keys, vectors[order[by_key]]


def half_of(first: Tensor, second: Tensor, vectors: Tensor, n_atoms: int) -> Tensor | None:
    """The indices of one of each edge and its reverse, or None if an edge has no reverse."""
    first, second = first.long(), second.long()
    x, y, z = vectors.unbind(1)
    is_kept = torch.where(first == second, x.where(x != 0, y.where(y != 0, z)) > 0, first < second)
    kept, dropped = is_kept.nonzero()[:, 0], (~is_kept).nonzero()[:, 0]
    if len(kept) != len(dropped) or len(kept) == 0:
        return None
    keys, forward = _sorted_by_ends(first[kept], second[kept], vectors[kept], n_atoms)
    other_keys, backward = _sorted_by_ends(second[dropped], first[dropped], -vectors[dropped], n_atoms)
    rounding = 8 * torch.finfo(vectors.dtype).eps * forward.abs().max()
    return kept if bool((keys == other_keys).all() & ((forward - backward).abs().max() <= rounding)) else None


class Edges(NamedTuple):
    pairs: Pairs
    half: Tensor | None  # The edges that the pairs hold, if each of those also stands for its reverse.

    @classmethod
    def of(cls, receivers: Tensor, senders: Tensor, n_atoms: int, *, may_halve: bool) -> "Edges":
        if not may_read(receivers):
            return cls(Pairs(receivers, senders, n_atoms, check=False), None)
        call = current_call()
        vectors = call.vectors if may_halve and call.shares_weights else None

        def group() -> Edges:
            half = None if vectors is None else half_of(receivers, senders, vectors, n_atoms)
            ends = (receivers, senders) if half is None else (receivers[half], senders[half])
            return cls(Pairs(*ends, n_atoms, half=half is not None), half)

        return once_per_call(("edges", n_atoms, vectors is None), [receivers, senders], group)

    def rows_of(self, values: Tensor) -> Tensor:
        return values if self.half is None else values.index_select(0, self.half)
