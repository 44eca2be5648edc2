"""Reuses a Pairs while the bare index tensors that it came from are known to be unchanged."""

from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._pairs import Pairs


class _Entry(NamedTuple):
    key: tuple[object, ...]
    pairs: Pairs
    owners: tuple[Tensor, ...]  # Kept alive, so that neither their ids nor their addresses are reused.


def _owner_of(indices: Tensor) -> Tensor:
    """Hooks hand a layer new views of its inputs. Views share their base's version counter."""
    return indices if indices._base is None else indices._base


def _counts_its_changes(indices: Tensor) -> bool:
    if type(indices) is not Tensor or indices.is_inference():
        return False
    storage = indices.untyped_storage()
    # Memory that NumPy or DLPack lent cannot be resized, and other processes can write to shared memory.
    return storage.resizable() and not (indices.is_cpu and storage.is_shared())


def _identity_of(indices: Tensor) -> tuple[object, ...]:
    view = (indices.data_ptr(), indices.shape, indices.stride(), indices.dtype)
    return id(_owner_of(indices)), view, indices._version


def _key_of(first: Tensor, second: Tensor, n_atoms: int) -> tuple[object, ...]:
    # The allocator guards memory only on the stream that asked for it, and autograd cannot save what
    # inference mode made.
    stream = torch.cuda.current_stream(first.device) if first.is_cuda else None
    return _identity_of(first), _identity_of(second), n_atoms, stream, torch.is_inference_mode_enabled()


class PairsCache:
    """Holds the last list, which is all that the layers of one step need."""

    def __init__(self) -> None:
        self._entry: _Entry | None = None

    def remember(self, pairs: Pairs) -> None:
        """Takes a list whose own indices are about to come back."""
        first, second = pairs.first, pairs.second
        if not torch.compiler.is_compiling() and _counts_its_changes(first) and _counts_its_changes(second):
            self._entry = _Entry(_key_of(first, second, pairs.n_atoms), pairs, (first, second))

    def pairs_for(self, first: Tensor, second: Tensor, n_atoms: int) -> Pairs:
        if torch.compiler.is_compiling():
            return Pairs(first, second, n_atoms)
        if first.is_cuda and torch.cuda.is_current_stream_capturing():
            return Pairs(first, second, n_atoms, check=False)  # A replay may bring other indices.
        if not (_counts_its_changes(first) and _counts_its_changes(second)):
            return Pairs(first, second, n_atoms)

        key = _key_of(first, second, n_atoms)
        entry = self._entry
        if entry is None or entry.key != key:
            entry = self._entry = _Entry(key, Pairs(first, second, n_atoms), (_owner_of(first), _owner_of(second)))
        return entry.pairs


cache = PairsCache()
