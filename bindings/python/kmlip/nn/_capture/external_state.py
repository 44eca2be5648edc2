"""Tracks the tensors that a function uses besides its arguments, and can undo its changes to them.

A GPU graph refers to those tensors by address, so it must be recorded again when one is replaced. A replay also runs no
Python, so the function's own assignments must be turned into copies.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kmlip.nn._capture.reachable import Place, ReachableState


class _Saved(NamedTuple):
    tensor: Tensor
    memory: Tensor  # The tensor's original `data`, which the function may replace.
    values: Tensor
    version: int

    def has_moved(self) -> bool:
        return self.tensor.data_ptr() != self.memory.data_ptr()

    def is_untouched(self) -> bool:
        return self.tensor._version == self.version and not self.has_moved() and torch.equal(self.memory, self.values)


def _are_alike(old: object, new: Tensor) -> bool:
    return isinstance(old, Tensor) and (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)


class Snapshot(NamedTuple):
    """The state before a call of the function."""

    places: list[Place]
    saved: list[_Saved]

    def restore(self) -> None:
        self._restore_values()
        for place in self.places:
            if place.current() is not place.value:
                place.assign(place.value)

    def restore_for_capture(self) -> None:
        """Undoes the warm-up call that precedes a capture.

        Each place that the function assigned gets a new tensor, of the shape and dtype that the function gives it. The
        graph will write to that tensor, and the old one may belong to the caller or be shared with other places.
        """
        self._restore_values()
        for place, new in self._assignments():
            old, own = place.value, new.detach().clone()
            if isinstance(old, Tensor) and old.shape in (own.shape, ()):
                own.copy_(old.detach())
            place.assign(own)

    def repeat_assignments_as_copies(self) -> None:
        """Under capture, turns `self.mean = new_mean` into a copy to the older tensor, which a graph repeats."""
        assigned = [(place, new) for place, new in self._assignments() if _are_alike(place.value, new)]
        moved = [item for item in self.saved if item.has_moved() and _are_alike(item.memory, item.tensor)]
        # All are read before any is written, since a new value may be another place's old tensor.
        copies = [(place.value.data, new.detach().clone()) for place, new in assigned]
        copies += [(item.memory, item.tensor.detach().clone()) for item in moved]
        for old, new in copies:
            old.copy_(new)
        for place, _ in assigned:
            place.assign(place.value)
        for item in moved:
            item.tensor.data = item.memory

    def _assignments(self) -> list[tuple[Place, Tensor]]:
        now = ((place, place.current()) for place in self.places)
        return [(place, new) for place, new in now if new is not place.value and type(new) is Tensor]

    def _restore_values(self) -> None:
        for item in self.saved:
            if item.has_moved():
                item.tensor.data = item.memory
            if not torch.equal(item.memory, item.values):
                item.memory.copy_(item.values)


class ExternalState:
    """The state that a function uses besides its arguments, at the time of construction.

    With `earlier`, the tensors that it found to be constants are taken to be constants here too.
    """

    def __init__(self, function: Callable[..., object], earlier: "ExternalState | None" = None) -> None:
        self._reachable = ReachableState(function)
        self._layouts = self._current_layouts()
        self._constants: dict[int, Tensor] | None = None if earlier is None else earlier._constants

    def has_changed(self) -> bool:
        """Whether something was replaced, moved, frozen, or switched between training and evaluation."""
        replaced = any(place.current() is not place.value for place in self._reachable.places)
        return replaced or self._current_layouts() != self._layouts

    def snapshot(self, device: torch.device) -> Snapshot:
        """Saves the state, with a copy of each tensor that the function may write to, such as a running mean."""
        saved = [
            _Saved(tensor, tensor.data, tensor.detach().clone(), tensor._version)
            for tensor in self._reachable.tensors
            if tensor.device == device and id(tensor) not in (self._constants or ()) and not tensor.is_inference()
            if not (isinstance(tensor, nn.Parameter) and tensor.requires_grad)
        ]
        return Snapshot(self._reachable.places, saved)

    def find_constants(self, before: Snapshot) -> None:
        """Notes the tensors that the first call left unchanged, so that later snapshots skip them, except buffers."""
        if self._constants is None:
            buffers = {id(buffer) for buffer in self._reachable.buffers}
            untouched = (item.tensor for item in before.saved if id(item.tensor) not in buffers and item.is_untouched())
            self._constants = {id(tensor): tensor for tensor in untouched}

    def _current_layouts(self) -> list[tuple[object, ...]]:
        return [(tensor.data_ptr(), tensor.shape, tensor.requires_grad) for tensor in self._reachable.tensors]
