"""Reuses a Pairs while the bare index tensors that hippynn passes hold the same values."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._base.library import is_traced
from kmlip._ops.pairs import Pairs

Compute = Callable[[Pairs], Tensor]


class _Entry(NamedTuple):
    context: tuple[object, ...]
    pairs: Pairs


def _context_of(device: torch.device, n_atoms: int) -> tuple[object, ...]:
    # A Pairs is reused only in the context that made it. Torch's allocator protects memory only on the stream that
    # allocated it, and autograd cannot save a tensor that was made in inference mode.
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    return device, n_atoms, stream, torch.is_inference_mode_enabled()


def _fits(indices: Tensor, own: Tensor) -> bool:
    return indices.dtype in (torch.int32, torch.int64) and indices.shape == own.shape and indices.device == own.device


def _result_if_same(compute: Compute, pairs: Pairs, first: Tensor, second: Tensor) -> Tensor | None:
    own_first, own_second = pairs._tensors["first"], pairs._tensors["second"]
    if not (_fits(first, own_first) and _fits(second, own_second)):
        return None
    if not first.is_cuda:
        return compute(pairs) if torch.equal(first, own_first) and torch.equal(second, own_second) else None
    # Enqueue the work before reading the comparison's result, so that the GPU stays busy while the host waits.
    differs = ((first != own_first) | (second != own_second)).any().to("cpu", non_blocking=True)
    answered = torch.cuda.current_stream(first.device).record_event()
    result = compute(pairs)
    answered.synchronize()
    return None if differs else result


class PairsCache:
    """Holds the last list, which is all that the layers of one step need.

    The indices are compared with the list's own copies at every call. That costs far less than grouping them, and
    detects every change, also a write through `.data` that a version counter would miss.
    """

    def __init__(self) -> None:
        self._entry: _Entry | None = None

    def remember(self, pairs: Pairs) -> None:
        """Caches a list from kmlip's search, since hippynn is about to pass its indices to the layers."""
        if not is_traced():
            self._entry = _Entry(_context_of(pairs.device, pairs.n_atoms), pairs)

    def apply(self, compute: Compute, first: Tensor, second: Tensor, n_atoms: int) -> Tensor:
        """Calls `compute` on the Pairs of these indices. `compute` may run twice, so it must have no side effects."""
        # A trace or a GPU graph is replayed on other indices, so it must build the Pairs itself and not use the cache.
        if is_traced():
            return compute(Pairs(first, second, n_atoms))
        if first.is_cuda and torch.cuda.is_current_stream_capturing():
            return compute(Pairs(first, second, n_atoms, check=False))

        entry, context = self._entry, _context_of(first.device, n_atoms)
        if entry is not None and entry.context == context:
            result = _result_if_same(compute, entry.pairs, first, second)
            if result is not None:
                return result
        entry = self._entry = _Entry(context, Pairs(first, second, n_atoms))
        return compute(entry.pairs)


cache = PairsCache()
