"""The arguments that all forms of a neighbour search share, as its operators take them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._base.library import is_traced, ops
from kmlip._base.record import expect_tensors, expect_type

Periodicity = bool | Sequence[bool] | Sequence[Sequence[bool]] | Tensor

_EVERY_AXIS = (True, True, True)


class Search(NamedTuple):
    positions: Tensor
    cutoff: float
    cell: Tensor | None
    pbc: Tensor | None
    axes: tuple[bool, ...]  # Periodicity that the host knows, which then needs no copy to the device.
    batch: Tensor | None
    n_systems: int | None
    mask: Tensor | None
    n_centers: int | None

    @property
    def periodic(self) -> bool:
        return self.cell is not None and True in self.axes


def search_of(
    positions: Tensor,
    cutoff: float,
    cell: Tensor | None,
    pbc: Periodicity | None,
    batch: Tensor | None,
    n_systems: int | None,
    mask: Tensor | None,
    species: Tensor | None,
    n_centers: int | None,
) -> Search:
    expect_type("positions", positions, Tensor)
    if mask is not None or species is not None:
        expect_tensors(mask=mask, species=species)
        mask = mask if species is None else ops._real_atoms.default(positions, mask, species)
    if pbc is None:
        return Search(positions, cutoff, cell, None, _EVERY_AXIS, batch, n_systems, mask, n_centers)
    flags, axes = periodicity_of(pbc, cell, positions.device)
    return Search(positions, cutoff, cell, flags, axes, batch, n_systems, mask, n_centers)


def periodicity_of(
    pbc: Periodicity, cell: Tensor | None, device: torch.device
) -> tuple[Tensor | None, tuple[bool, ...]]:
    """Turns any of Python's forms of `pbc` into a tensor on the device, plain bools, or both."""
    flags, axes = _flags_and_axes(pbc, device)
    if cell is None and flags is None and True in axes:
        raise ValueError("cell must be given where pbc is true; got None")
    return flags, axes


def _flags_and_axes(pbc: Periodicity, device: torch.device) -> tuple[Tensor | None, tuple[bool, ...]]:
    if isinstance(pbc, bool):
        return None, (pbc, pbc, pbc)
    if isinstance(pbc, tuple | list) and len(pbc) == 3 and all(isinstance(flag, int) for flag in pbc):
        return None, (bool(pbc[0]), bool(pbc[1]), bool(pbc[2]))
    flags = pbc if isinstance(pbc, Tensor) else torch.tensor(pbc, device="cpu").bool()
    flags = flags.expand(3) if flags.dim() == 0 else flags
    if not flags.is_cpu or is_traced() or flags.dtype != torch.bool or flags.shape[-1] != 3:
        return flags.to(device), _EVERY_AXIS
    if flags.dim() == 1:
        return None, tuple(flags.tolist())
    return flags.to(device), tuple(flags.reshape(-1, 3).any(0).tolist())
