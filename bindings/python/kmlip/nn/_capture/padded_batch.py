"""Holds a batch in buffers of a fixed size and address, which a GPU graph needs."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from kmlip._base.record import expect_type

HEADROOM = 1.1  # A capacity grows to this multiple of what is needed, so that few batches need a new graph.

_COUNTS = ("n_atoms", "n_systems")


def _length_of(name: str, tensors: Mapping[str, Tensor]) -> int:
    for key, tensor in tensors.items():
        expect_type(key, tensor, Tensor)
    lengths = {tensor.shape[:1] for tensor in tensors.values()}
    if len(lengths) != 1 or () in lengths:
        shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
        raise ValueError(f"{name} must hold one or more tensors of one length; got {shapes}")
    return lengths.pop()[0]


def _form_of(per_atom: Mapping[str, Tensor], per_system: Mapping[str, Tensor]) -> list[object]:
    given = {**per_atom, **per_system}
    return [len(per_atom), *((name, value.shape[1:], value.dtype) for name, value in given.items())]


class PaddedBatch:
    """A padding atom has the number −1 and is in the last system. A padding system has a unit cell. The rest is 0."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._form: list[object] = []
        self.tensors: dict[str, Tensor] = {}
        self.max_atoms = self.max_systems = 0

    def fits(self, per_atom: Mapping[str, Tensor], per_system: Mapping[str, Tensor]) -> bool:
        n_atoms, n_systems = (len(next(iter(tensors.values()))) for tensors in (per_atom, per_system))
        return (
            _form_of(per_atom, per_system) == self._form and n_atoms <= self.max_atoms and n_systems <= self.max_systems
        )

    def fill(self, per_atom: Mapping[str, Tensor], per_system: Mapping[str, Tensor], *, waits: bool = True) -> bool:
        """Copies a batch into the buffers, and returns whether they had to be allocated again.

        Without `waits`, the copies only join the device's queue, so pinned tensors must stay as they are until then.
        """
        names = [*per_atom, *per_system, *_COUNTS]
        if not {"numbers", "positions", "batch"} <= set(per_atom) or len(set(names)) < len(names):
            raise ValueError(
                "per_atom must hold numbers, positions and batch, and no name may be repeated or be n_atoms or "
                f"n_systems; got {list(per_atom)} and {list(per_system)}"
            )
        n_atoms, n_systems = _length_of("per_atom", per_atom), _length_of("per_system", per_system)
        # The search checks `batch` too, but would take an index past the last real system for a padding system.
        if n_atoms and (last := int(per_atom["batch"][-1])) >= n_systems:
            raise ValueError(f"batch must name only the {n_systems} systems of per_system; got {last}")
        given, is_new = {**per_atom, **per_system}, not self.fits(per_atom, per_system)
        if is_new:
            # Padding atoms cost as much as real ones, so there are none until a batch is larger than the first.
            if n_atoms > self.max_atoms:
                self.max_atoms = math.ceil(HEADROOM * n_atoms) if self.max_atoms else n_atoms
            self.max_systems = max(self.max_systems, n_systems, 1)
            self.tensors = {name: torch.empty((), dtype=torch.int64, device=self._device) for name in _COUNTS}
            for name, value in given.items():
                length = self.max_atoms if name in per_atom else self.max_systems
                self.tensors[name] = value.new_empty((length, *value.shape[1:]), device=self._device)
            self._form = _form_of(per_atom, per_system)

        fillers = {"numbers": -1, "batch": self.max_systems - 1}
        for name, value in given.items():
            real, padding = self.tensors[name].split([len(value), len(self.tensors[name]) - len(value)])
            real.copy_(value.detach(), non_blocking=not waits)
            padding.fill_(fillers.get(name, 0))
            if name == "cell":
                padding.diagonal(0, 1, 2).fill_(1)
        self.tensors["n_atoms"].fill_(n_atoms)
        self.tensors["n_systems"].fill_(n_systems)
        return is_new
