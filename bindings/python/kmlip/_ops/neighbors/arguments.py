"""The arguments that all forms of a neighbour search share, as its operators take them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._base.library import is_traced
from kmlip._base.record import expect_type

Periodicity = bool | Sequence[bool] | Sequence[Sequence[bool]] | Tensor

COMPLETE, TRUNCATED, FAULTED = range(3)  # The outcome of a search for a table.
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
        mask = _real_atoms(positions, mask, species)
    if positions.dim() == 3:
        if batch is not None or n_centers is not None:
            name, given = ("n_centers", n_centers) if batch is None else ("batch", "a tensor")
            raise ValueError(f"{name} must be None where positions is (systems, atoms, 3); got {given}")
        if n_systems not in (None, positions.shape[0]):
            raise ValueError(f"n_systems must be None or the {positions.shape[0]} of positions; got {n_systems}")
        n_systems = positions.shape[0]
        batch = torch.arange(n_systems, device=positions.device)[:, None].expand(positions.shape[:2]).flatten()
        positions = positions.flatten(0, 1)
    if pbc is None:
        return Search(positions, cutoff, cell, None, _EVERY_AXIS, batch, n_systems, mask, n_centers)
    flags, axes = periodicity_of(pbc, cell, positions.device)
    return Search(positions, cutoff, cell, flags, axes, batch, n_systems, mask, n_centers)


def _real_atoms(positions: Tensor, mask: Tensor | None, species: Tensor | None) -> Tensor | None:
    for name, given, dtypes in (("mask", mask, (torch.bool,)), ("species", species, (torch.int32, torch.int64))):
        if given is None:
            continue
        expect_type(name, given, Tensor)
        if given.dtype not in dtypes:
            raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}; got {given.dtype}")
        if given.shape != positions.shape[:-1] or given.device != positions.device:
            raise ValueError(
                f"{name} must have shape {tuple(positions.shape[:-1])} on {positions.device}, like positions; "
                f"got {tuple(given.shape)} on {given.device}"
            )
    if species is not None:
        mask = species >= 0 if mask is None else mask & (species >= 0)
    return None if mask is None else mask.flatten()


def periodicity_of(
    pbc: Periodicity, cell: Tensor | None, device: torch.device
) -> tuple[Tensor | None, tuple[bool, ...]]:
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
