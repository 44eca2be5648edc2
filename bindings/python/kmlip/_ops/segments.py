"""Items grouped by id, and the two linear maps that a grouping defines."""

from typing import cast

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import Record, expect_type


class Segments(Record):
    """Groups `ids`, which lie in [0, n) in any order, once and on their device.

    An id out of range raises IndexError. With `check=False` nothing is read from the device: a bad id then sets
    `status`, turns the results to NaN, and is raised by `check()`.
    """

    def __init__(self, ids: Tensor, n: int, *, check: bool = True) -> None:
        expect_type("ids", ids, Tensor)
        ids, offsets, order, status = ops.group_ids.default(ids, n, None)
        if check:
            status = ops.check_status.default(status, [ids], [n], ["ids"], [None])
        self._fill({"ids": ids, "offsets": offsets, "order": order, "status": status}, {})

    @classmethod
    def _of(cls, ids: Tensor, offsets: Tensor, order: Tensor | None, status: Tensor) -> "Segments":
        return cls._assemble({"ids": ids, "offsets": offsets, "order": order, "status": status}, {})

    @classmethod
    def _single(cls, n_items: int, status: Tensor) -> "Segments":
        offsets = torch.arange(2, dtype=torch.int32, device=status.device) * n_items
        return cls._of(status.new_zeros(n_items, dtype=torch.int64), offsets, None, status)

    @property
    def ids(self) -> Tensor:
        """An int64 copy of the ids."""
        return self._field("ids")

    @property
    def n(self) -> int:
        return self._tensors["offsets"].shape[0] - 1

    @property
    def offsets(self) -> Tensor:
        """Segment s holds the items `order[offsets[s]:offsets[s + 1]]`. int32."""
        return self._field("offsets")

    @property
    def order(self) -> Tensor:
        """The items by segment, with any padding last. int32."""
        if "order" in self._tensors:
            return self._field("order")
        return torch.arange(self._tensors["ids"].shape[0], dtype=torch.int32, device=self.device)

    def check(self) -> None:
        """Reads `status`, and raises the fault that it holds."""
        ops.check_status.default(self.status, [self._operands()["ids"]], [self.n], ["ids"], [None])

    def _arguments(self) -> tuple[Tensor | None, ...]:
        tensors = self._operands()
        return tensors["ids"], tensors["offsets"], tensors.get("order"), tensors["status"]

    def __repr__(self) -> str:
        return f"Segments({self._tensors['ids'].shape[0]} items, n={self.n}, device={self.device})"


def gather_rows(values: Tensor, segments: Segments) -> Tensor:
    """`values[segments.ids]`, of floats or integers, with zeros for padding. Its backward is `segment_sum`."""
    expect_type("segments", segments, Segments)
    return cast(Tensor, ops.gather_rows.default(values, *segments._arguments()))


def segment_sum(values: Tensor, segments: Segments) -> Tensor:
    """Sums the rows of `values` that share an id, with the same bits every time. Its backward is `gather_rows`."""
    expect_type("segments", segments, Segments)
    return cast(Tensor, ops.segment_sum.default(values, *segments._arguments()))
