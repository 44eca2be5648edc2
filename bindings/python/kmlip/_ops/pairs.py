"""The pair list that the searches return and the other operators take."""

from collections.abc import Iterable
from typing import cast

from torch import Tensor
from torch.nn.functional import pad

from kmlip._base.library import ops
from kmlip._base.record import Record, expect_tensors, expect_type
from kmlip._ops.segments import Segments

# The tensors of a list, in the order in which the composite operators take and return them.
_NAMES = (
    *("first", "first_offsets", "first_order"),
    *("second", "second_offsets", "second_order"),
    *("batch", "batch_offsets", "batch_order"),
    *("shifts", "count", "status"),
)


class Pairs(Record):
    """Groups your own pair list, once and on its device. Pair p has the receiver `first[p]` and the sender `second[p]`.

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
        expect_type("first", first, Tensor)
        expect_type("second", second, Tensor)
        expect_tensors(shifts=shifts, batch=batch, count=count)
        half, cutoff = bool(half), None if cutoff is None else float(cutoff)
        options = (bool(check), shifts, n_centers, batch, n_systems, count, half, cutoff)
        tensors = dict(zip(_NAMES, ops._group_pairs.default(first, second, n_atoms, *options), strict=True))
        self._fill(tensors, {"half": half, "cutoff": cutoff, "periodic": shifts is not None})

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
        ops._check_pairs.default(*self._whole())

    @classmethod
    def cat(cls, lists: Iterable["Pairs"]) -> "Pairs":
        """Joins the lists of consecutive systems into that of their batch, with no sort and no read."""
        parts = list(lists)
        for index, part in enumerate(parts):
            expect_type(f"lists[{index}]", part, Pairs)
        if not parts:
            raise ValueError("lists must hold at least one Pairs; got none")
        given = [tensor for part in parts for tensor in map(part._operands().get, _NAMES)]
        joined = ops._cat_pairs.default(given, [part.n_atoms for part in parts], [part.half for part in parts])
        cutoffs = [part.cutoff for part in parts if part.cutoff is not None]
        metadata = {
            "half": parts[0].half,
            "cutoff": min(cutoffs, default=None),
            "periodic": any(part.periodic for part in parts),
        }
        return cls._assemble(dict(zip(_NAMES, joined, strict=True)), metadata)

    @property
    def _length(self) -> int:
        """The number of entries, padding included."""
        return self._tensors["first"].shape[0]

    def _segments(self, name: str) -> Segments:
        tensors = self._tensors
        segments = Segments._of(tensors[name], tensors[f"{name}_offsets"], tensors.get(f"{name}_order"), self.status)
        return segments._sharing_checks_with(self)

    def _by_system(self) -> Segments:
        if "batch" in self._tensors:
            return self._segments("batch")
        return Segments._single(self.n_atoms, self.status)._sharing_checks_with(self)

    def _at_both_ends(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The value of each pair's receiver and sender. An index of −1 or out of range gets 0 or False."""
        n_atoms, own = values.shape[0], self._tensors
        padded = pad(values, (0, 1))
        return padded[own["first"].clamp(-1, n_atoms)], padded[own["second"].clamp(-1, n_atoms)]

    def _whole(self) -> tuple[Tensor | int | float | None, ...]:
        """All of the list, as the composite operators take it."""
        tensors, metadata = self._operands(), self._metadata
        return *map(tensors.get, _NAMES), self.n_atoms, metadata["half"], metadata["cutoff"], metadata["periodic"]

    def _arguments(self) -> tuple[Tensor | int | None, ...]:
        """The part of the list that the sums take."""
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
