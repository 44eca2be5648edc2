"""Neighbour lists and pair vectors."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.neighbors.arguments import Periodicity, Search, search_of
from kmlip._ops.pairs import Pairs


def neighbor_list(
    positions: Tensor,
    cutoff: float,
    cell: Tensor | None = None,
    pbc: Periodicity | None = None,
    batch: Tensor | None = None,
    *,
    half: bool = False,
    max_pairs: int | None = None,
    n_systems: int | None = None,
    by_second: bool = True,
    n_centers: int | None = None,
    mask: Tensor | None = None,
    species: Tensor | None = None,
) -> Pairs:
    """Every pair closer than `cutoff`, sorted by `first`. Reads from the device once, or with `max_pairs` not at all.

    Args:
        positions: (atoms, 3), wrapped or not. Or (systems, atoms, 3), with the atoms numbered across all systems.
        cutoff: A pair at exactly this distance is left out.
        cell: (3, 3) or (systems, 3, 3), with the vectors as rows. Those of open axes are not used.
        pbc: One bool, three, or (systems, 3). By default, periodic where a cell is given.
        batch: The system of each atom, ascending. Systems may be empty.
        half: Lists a pair only where first < second, or where they are equal and the first non-zero shift is positive.
        max_pairs: A fixed length, filled up with padding. A fault, or more pairs than this, then sets `status`,
            turns the results to NaN, and is raised by `check()`.
        n_systems: Needed with `batch` if the last systems are empty or `max_pairs` is given, unless `cell` or `pbc` is
            per system.
        by_second: With False the pairs are not grouped by sender, which `featsum`, `tensor_interaction`, the AEV of a
            half list and most gradients need.
        n_centers: Only the first `n_centers` atoms are ever `first`. The others are ghosts.
        mask, species: An atom is padding where `mask` is False or `species` negative. Its position is never read.
    """
    search = search_of(positions, cutoff, cell, pbc, batch, n_systems, mask, species, n_centers)
    return pairs_of(search, search_arrays(search, half, by_second, max_pairs), half, by_second)


def search_arrays(search: Search, half: bool, by_second: bool, max_pairs: int | None) -> Sequence[Tensor]:
    if max_pairs is None:
        return cast(Sequence[Tensor], ops.neighbor_list.default(*search, half, by_second))
    return cast(Sequence[Tensor], ops.padded_neighbor_list.default(*search, half, by_second, max_pairs))


def pairs_of(search: Search, arrays: Sequence[Tensor], half: bool, by_second: bool) -> Pairs:
    first, second, shifts, first_offsets, second_offsets, second_order, batch, batch_offsets, status, *count = arrays
    tensors = {
        "batch": batch,
        "batch_offsets": batch_offsets,
        "count": count[0] if count else None,
        "first": first,
        "first_offsets": first_offsets,
        "second": second,
        "second_offsets": second_offsets if by_second else None,
        "second_order": second_order if by_second else None,
        "shifts": None if search.cell is None else shifts,
        "status": status,
    }
    return Pairs._assemble(tensors, {"cutoff": float(search.cutoff), "half": bool(half), "periodic": search.periodic})


def _fake_neighbor_list(*arguments: Any) -> tuple[Tensor, ...]:
    *given, half, by_second = arguments
    search, context = Search(*given), torch.library.get_ctx()
    per_system = (search.cell is not None and search.cell.dim() == 3) or (
        search.pbc is not None and search.pbc.dim() == 2
    )
    if search.n_systems is None and search.batch is not None and not per_system:
        search = search._replace(n_systems=cast(int, context.new_dynamic_size()))
    return tuple(ops.padded_neighbor_list.default(*search, half, by_second, context.new_dynamic_size())[:-1])


torch.library.register_fake("kmlip::neighbor_list", _fake_neighbor_list)


def pair_vectors(positions: Tensor, pairs: Pairs, cell: Tensor | None = None) -> Tensor:
    """`positions[second] − positions[first] + shifts @ cell`, differentiable to any order in positions and cell.

    Padding gets a constant vector beyond the cutoff.
    """
    expect_type("pairs", pairs, Pairs)
    expect_type("positions", positions, Tensor)
    if cell is not None:
        expect_type("cell", cell, Tensor)
    return cast(Tensor, ops._vectors_of.default(positions, cell, *pairs._whole()))
