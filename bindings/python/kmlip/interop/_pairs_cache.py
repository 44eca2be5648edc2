"""Reuses a Pairs while the bare index tensors that hippynn passes hold the same values."""

from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._library import is_traced
from kmlip._pairs import Pairs


class _Entry(NamedTuple):
    context: tuple[object, ...]
    pairs: Pairs


def _context_of(device: torch.device, n_atoms: int) -> tuple[object, ...]:
    # The allocator guards memory only on the stream that asked for it, and autograd cannot save what
    # inference mode made.
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    return device, n_atoms, stream, torch.is_inference_mode_enabled()


class PairsCache:
    """Holds the last list, which is all that the layers of one step need.

    The indices are compared with the list's own copies at every call. That costs far less than grouping them, and
    holds however they were written.
    """

    def __init__(self) -> None:
        self._entry: _Entry | None = None

    def remember(self, pairs: Pairs) -> None:
        """Takes a list whose indices are about to come back."""
        if not is_traced():
            self._entry = _Entry(_context_of(pairs.device, pairs.n_atoms), pairs)

    def pairs_for(self, first: Tensor, second: Tensor, n_atoms: int) -> Pairs:
        # A trace and a graph run again on other indices, so both must hold the grouping itself.
        if is_traced():
            return Pairs(first, second, n_atoms)
        if first.is_cuda and torch.cuda.is_current_stream_capturing():
            return Pairs(first, second, n_atoms, check=False)

        entry, context = self._entry, _context_of(first.device, n_atoms)
        if entry is None or entry.context != context or not entry.pairs._has_indices(first, second):
            entry = self._entry = _Entry(context, Pairs(first, second, n_atoms))
        return entry.pairs


cache = PairsCache()
