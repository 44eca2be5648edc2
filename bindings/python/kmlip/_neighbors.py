"""Neighbour lists and pair vectors."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from kmlip._library import ops
from kmlip._pairs import Pairs
from kmlip._record import expect_type
from kmlip._segments import Segments, gather_rows

Periodicity = bool | Sequence[bool] | Sequence[Sequence[bool]] | Tensor

_PADDING_LENGTH_WITHOUT_CUTOFF = 1e3


def neighbor_list(
    positions: Tensor,
    cutoff: float,
    cell: Tensor | None = None,
    pbc: Periodicity | None = None,
    batch: Tensor | None = None,
    *,
    n_systems: int | None = None,
    by_second: bool = True,
) -> Pairs:
    """Every pair closer than `cutoff`, in both directions and sorted by `first`. Reads from the device once.

    Args:
        positions: (atoms, 3), wrapped or not.
        cutoff: A pair at exactly this distance is left out.
        cell: (3, 3) or (systems, 3, 3), with the vectors as rows. Those of open axes are not used.
        pbc: One bool, three, or (systems, 3). By default, periodic where a cell is given.
        batch: The system of each atom, ascending. Systems may be empty.
        n_systems: Needed only where the last systems are empty and neither `cell` nor `pbc` shows their number.
        by_second: With False the pairs are not grouped by sender, which `featsum` and most gradients need.
    """
    expect_type("positions", positions, Tensor)
    periodic = cell is not None
    if pbc is not None:
        flags = pbc if isinstance(pbc, Tensor) else torch.tensor(pbc, device="cpu").bool()
        if flags.is_cpu and not torch.compiler.is_compiling():
            periodic = bool(flags.any())
        pbc = (flags.expand(3) if flags.dim() == 0 else flags).to(positions.device)
    first, second, shifts, offsets, second_order, batch, batch_offsets = ops.neighbor_list.default(
        positions, cutoff, cell, pbc, batch, n_systems, by_second
    )
    tensors = {
        "first": first,
        "second": second,
        "shifts": None if cell is None else shifts,
        "first_offsets": offsets,
        "second_offsets": offsets if by_second else None,
        "second_order": second_order if by_second else None,
        "batch": batch,
        "batch_offsets": batch_offsets,
        "status": offsets.new_zeros(()),
    }
    return Pairs._assemble(tensors, {"half": False, "cutoff": float(cutoff), "periodic": periodic})


def _fake_neighbor_list(
    positions: Tensor,
    cutoff: float,
    cell: Tensor | None,
    pbc: Tensor | None,
    batch: Tensor | None,
    n_systems: int | None,
    by_second: bool,
) -> tuple[Tensor, ...]:
    context = torch.library.get_ctx()
    n_atoms, n_pairs = positions.shape[0], context.new_dynamic_size()
    systems: int | torch.SymInt
    if n_systems is not None:
        systems = n_systems
    elif cell is not None and cell.dim() == 3:
        systems = cell.shape[0]
    elif pbc is not None and pbc.dim() == 2:
        systems = pbc.shape[0]
    else:
        systems = 1 if batch is None else context.new_dynamic_size()
    return (
        positions.new_empty((n_pairs,), dtype=torch.int64),
        positions.new_empty((n_pairs,), dtype=torch.int64),
        positions.new_empty((n_pairs, 3), dtype=torch.int32),
        positions.new_empty((n_atoms + 1,), dtype=torch.int32),
        positions.new_empty((n_pairs if by_second else 0,), dtype=torch.int32),
        positions.new_empty((n_atoms,), dtype=torch.int64),
        positions.new_empty((systems + 1,), dtype=torch.int32),
    )


torch.library.register_fake("kmlip::neighbor_list", _fake_neighbor_list)


def pair_vectors(positions: Tensor, pairs: Pairs, cell: Tensor | None = None) -> Tensor:
    """`positions[second] − positions[first] + shifts @ cell`, differentiable to any order in positions and cell.

    Padding gets a constant vector beyond the cutoff.
    """
    expect_type("pairs", pairs, Pairs)
    padding_length = _PADDING_LENGTH_WITHOUT_CUTOFF if pairs.cutoff is None else 2 * pairs.cutoff
    if cell is None and pairs.periodic:
        raise ValueError("cell must be given, since the pairs are periodic; got None")
    atom_cells, shifts = (None, None) if cell is None else (_cell_of_each_atom(cell, pairs), pairs.shifts)
    return cast(Tensor, ops.pair_vectors.default(positions, atom_cells, shifts, padding_length, *pairs._arguments()))


def _cell_of_each_atom(cell: Tensor, pairs: Pairs) -> Tensor:
    expect_type("cell", cell, Tensor)
    if "shifts" not in pairs._tensors:
        raise ValueError("cell must be None, since the pairs were made without a cell or shifts; got a tensor")
    if not cell.is_floating_point() or cell.device != pairs.device:
        raise TypeError(
            f"cell must hold floats on the device of the pairs, {pairs.device}; got {cell.dtype} on {cell.device}"
        )
    if cell.shape == (3, 3):
        return gather_rows(cell.unsqueeze(0), Segments._single(pairs.n_atoms, pairs.status))
    if cell.shape != (pairs.n_systems, 3, 3):
        raise ValueError(f"cell must have shape (3, 3) or ({pairs.n_systems}, 3, 3); got {tuple(cell.shape)}")
    return gather_rows(cell, pairs._by_system())
