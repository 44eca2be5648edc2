"""The pair list that all families share."""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import Record, expect_type
from kmlip._ops.segments import Segments, expect_indices, expect_integers

_MAX_ITEMS = 2**31 - 1


def _expect_alongside(name: str, tensor: Tensor, shape: tuple[int, ...], first: Tensor) -> None:
    expect_integers(name, tensor)
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {tuple(tensor.shape)}")
    if tensor.device != first.device:
        raise ValueError(f"{name} must be on the device of first, {first.device}; got {tensor.device}")


class Pairs(Record):
    """Groups anyone's pair list, once and on its device. Pair p has the receiver `first[p]` and the sender `second[p]`.

    The pairs keep their order, and may be unsorted, repeated, one-way or of an atom with itself. The indices
    are copied, so later changes to the arguments have no effect. The fields are copies too: a Pairs cannot be edited.

    Args:
        first, second: int32 or int64 atom indices.
        n_atoms: The number of atoms, ghosts included.
        check: Raise IndexError for an index out of range. With False nothing is read from the device: a bad
            index then sets `status`, turns the results to NaN, and is raised by `check()`.
        shifts: (pairs, 3) int32 cell shifts, for a periodic list.
        n_centers: Only the first `n_centers` atoms receive. The others are ghosts.
        batch, n_systems: The system of each atom, and how many there are.
        count: A scalar on the device. The entries from it on are padding, whatever they hold.
        half: Whether the list has only one of each pair and its reverse.
        cutoff: The distance within which the list is complete, where known.
    """

    def __init__(
        self,
        first: Tensor,
        second: Tensor,
        n_atoms: int,
        *,
        check: bool = True,
        shifts: Tensor | None = None,
        n_centers: int | None = None,
        batch: Tensor | None = None,
        n_systems: int | None = None,
        count: Tensor | None = None,
        half: bool = False,
        cutoff: float | None = None,
    ) -> None:
        expect_indices("first", first)
        _expect_alongside("second", second, (first.shape[0],), first)
        if not 0 <= n_atoms <= _MAX_ITEMS:
            raise ValueError(f"n_atoms must be from 0 to {_MAX_ITEMS}; got {n_atoms}")
        n_centers = n_atoms if n_centers is None else n_centers
        if not 0 <= n_centers <= n_atoms:
            raise ValueError(f"n_centers must be from 0 to n_atoms, {n_atoms}; got {n_centers}")
        if cutoff is not None and not 0 < cutoff < math.inf:
            raise ValueError(f"cutoff must be positive and finite; got {cutoff}")
        if (batch is None) != (n_systems is None):
            raise ValueError("batch and n_systems must be given together; got only one of them")
        if n_systems is not None and not 0 <= n_systems <= _MAX_ITEMS:
            raise ValueError(f"n_systems must be from 0 to {_MAX_ITEMS}; got {n_systems}")

        tensors: dict[str, Tensor | None] = {}
        status = None
        if count is not None:
            _expect_alongside("count", count, (), first)
            tensors["count"] = count = count.to(torch.int64, copy=True)
        if shifts is not None:
            _expect_alongside("shifts", shifts, (first.shape[0], 3), first)
            tensors["shifts"] = narrowed = shifts.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
            if shifts.dtype != torch.int32:
                too_large = (narrowed != shifts).any(1)
                if count is not None:
                    too_large &= torch.arange(first.shape[0], device=first.device) < count
                status = too_large.any().int()
        groupings = [("first", first, n_centers, count), ("second", second, n_atoms, count)]
        if batch is not None and n_systems is not None:
            _expect_alongside("batch", batch, (n_atoms,), first)
            groupings.append(("batch", batch, n_systems, None))
        for name, ids, n, n_real in groupings:
            tensors[name], tensors[f"{name}_offsets"], tensors[f"{name}_order"], faults = ops.group_ids.default(
                ids, n, n_real
            )
            status = faults if status is None else status | faults
        metadata = {
            "half": bool(half),
            "cutoff": None if cutoff is None else float(cutoff),
            "periodic": shifts is not None,
        }
        self._fill({**tensors, "status": status}, metadata)
        if check:
            self._tensors["status"] = self._checked_status()

    @property
    def first(self) -> Tensor:
        """The int64 receivers, −1 for padding."""
        return self._field("first")

    @property
    def second(self) -> Tensor:
        """The int64 senders, −1 for padding."""
        return self._field("second")

    @property
    def shifts(self) -> Tensor:
        """The (pairs, 3) int32 cell shifts: zeros for a list made without a cell."""
        if "shifts" in self._tensors:
            return self._field("shifts")
        return self.status.new_zeros((self._length, 3))

    @property
    def by_first(self) -> Segments:
        return self._segments("first")

    @property
    def by_second(self) -> Segments:
        if "second_offsets" not in self._tensors:
            raise ValueError("These pairs were searched with by_second=False")
        return self._segments("second")

    @property
    def n_atoms(self) -> int:
        offsets = self._tensors.get("second_offsets")
        return self._tensors["batch"].shape[0] if offsets is None else offsets.shape[0] - 1

    @property
    def n_centers(self) -> int:
        return self._tensors["first_offsets"].shape[0] - 1

    @property
    def batch(self) -> Tensor | None:
        """The int64 system of each atom, where known."""
        return self._field("batch") if "batch" in self._tensors else None

    @property
    def n_systems(self) -> int:
        return self._tensors["batch_offsets"].shape[0] - 1 if "batch" in self._tensors else 1

    @property
    def count(self) -> Tensor:
        """An int64 scalar on the device. The entries from it on are padding."""
        if "count" in self._tensors:
            return self._field("count")
        return self._tensors["first"].new_full((), self._length)

    @property
    def half(self) -> bool:
        return cast(bool, self._metadata["half"])

    @property
    def cutoff(self) -> float | None:
        return cast(float | None, self._metadata["cutoff"])

    @property
    def periodic(self) -> bool:
        """Whether the vectors of these pairs need a cell."""
        return cast(bool, self._metadata["periodic"])

    def check(self) -> None:
        """Reads `status`, and raises the fault that it holds."""
        self._checked_status()

    @classmethod
    def cat(cls, lists: Iterable["Pairs"]) -> "Pairs":
        """Joins the lists of consecutive systems into that of their batch, with no sort and no read."""
        parts = list(lists)
        _expect_joinable(parts)
        atom_starts = [0, *accumulate(part.n_atoms for part in parts)]
        pair_starts = [0, *accumulate(part._length for part in parts)]
        system_starts = [0, *accumulate(part.n_systems for part in parts)]
        if max(atom_starts[-1], pair_starts[-1]) > _MAX_ITEMS:
            raise ValueError(
                f"lists must hold at most {_MAX_ITEMS} atoms and pairs; got {atom_starts[-1]} and {pair_starts[-1]}"
            )

        tensors = {
            **_joined("first", [part.by_first for part in parts], atom_starts, pair_starts),
            **_joined("batch", [part._by_system() for part in parts], system_starts, atom_starts),
            "status": torch.stack([part.status for part in parts]).max(),
        }
        if all("second_offsets" in part._tensors for part in parts):
            tensors |= _joined("second", [part.by_second for part in parts], atom_starts, pair_starts)
        else:
            tensors["second"] = _shifted([part._operands()["second"] for part in parts], atom_starts)
        if any("shifts" in part._tensors for part in parts):
            tensors["shifts"] = torch.cat([part.shifts for part in parts])
        cutoffs = [part.cutoff for part in parts if part.cutoff is not None]
        metadata = {
            "half": parts[0].half,
            "cutoff": min(cutoffs, default=None),
            "periodic": any(part.periodic for part in parts),
        }
        return cls._assemble(tensors, metadata)

    @property
    def _length(self) -> int:
        """With any padding."""
        return self._tensors["first"].shape[0]

    def _segments(self, name: str) -> Segments:
        tensors = self._tensors
        segments = Segments._of(tensors[name], tensors[f"{name}_offsets"], tensors.get(f"{name}_order"), self.status)
        return segments._sharing_checks_with(self)

    def _as_one_system(self) -> Segments:
        return Segments._single(self.n_atoms, self.status)._sharing_checks_with(self)

    def _by_system(self) -> Segments:
        return self._segments("batch") if "batch" in self._tensors else self._as_one_system()

    def _checked_status(self) -> Tensor:
        sizes = {"first": self.n_centers, "second": self.n_atoms, "batch": self.n_systems}
        tensors = self._operands()
        names = [name for name in sizes if name in tensors]
        count = tensors.get("count")
        return cast(
            Tensor,
            ops.check_status.default(
                self.status,
                [tensors[name] for name in names],
                [sizes[name] for name in names],
                names,
                [None if name == "batch" else count for name in names],
            ),
        )

    def _arguments(self) -> tuple[Tensor | int | None, ...]:
        tensors = self._operands()
        return (
            tensors["first"],
            tensors["second"],
            tensors["first_offsets"],
            tensors.get("first_order"),
            tensors.get("second_offsets"),
            tensors.get("second_order"),
            tensors["status"],
            self.n_atoms,
        )

    def __repr__(self) -> str:
        return f"Pairs({self._length} pairs, n_atoms={self.n_atoms}, cutoff={self.cutoff}, device={self.device})"


def _expect_joinable(parts: list[Pairs]) -> None:
    if not parts:
        raise ValueError("lists must hold at least one Pairs; got none")
    for index, part in enumerate(parts):
        expect_type(f"lists[{index}]", part, Pairs)
        if "count" in part._tensors or part.n_centers != part.n_atoms:
            raise ValueError(f"lists must have no padding and no ghost atoms; lists[{index}] has")
        if part.half != parts[0].half or part.device != parts[0].device:
            raise ValueError(
                f"lists must agree in half and device; got half={parts[0].half} on {parts[0].device} for lists[0], "
                f"and half={part.half} on {part.device} for lists[{index}]"
            )


def _shifted(tensors: list[Tensor], starts: list[int]) -> Tensor:
    return torch.cat([tensor + start for tensor, start in zip(tensors, starts, strict=False)])


def _joined(name: str, parts: list[Segments], id_starts: list[int], item_starts: list[int]) -> dict[str, Tensor | None]:
    own = [part._operands() for part in parts]
    offsets = [tensors["offsets"][:-1] for tensors in own[:-1]] + [own[-1]["offsets"]]
    ordered = any("order" in tensors for tensors in own)
    return {
        name: _shifted([tensors["ids"] for tensors in own], id_starts),
        f"{name}_offsets": _shifted(offsets, item_starts),
        f"{name}_order": _shifted([part.order for part in parts], item_starts) if ordered else None,
    }
