"""DeePMD's environment matrix, force and virial."""

import operator
import warnings
from collections.abc import Sequence
from typing import Literal, cast

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import Record, expect_type
from kmlip._ops.env_table import ANY_TYPE, Table, name_fault
from kmlip._ops.neighbors.arguments import COMPLETE, FAULTED, TRUNCATED, Periodicity, periodicity_of


class EnvMat(Record):
    """What `env_mat` returns. It is a pytree, pickles, and has `.to(device)`."""

    @property
    def em(self) -> Tensor:
        """(frames, centers, slots, 4). An empty slot holds −davg / dstd, and the row of a padding atom zeros."""
        return self._tensors["em"]

    @property
    def em_deriv(self) -> Tensor | None:
        """(frames, centers, slots, 4, 3): the derivative of `em` for the centre's position, with `deriv=True`."""
        return self._tensors.get("em_deriv")

    @property
    def rij(self) -> Tensor:
        """(frames, centers, slots, 3), from the centre to its neighbour; zeros in an empty slot."""
        return self._field("rij")

    @property
    def nlist(self) -> Tensor:
        """(frames, centers, slots), int64: the atom of the frame that the neighbour is an image of, or −1."""
        return self._field("nlist")

    @property
    def dropped(self) -> Tensor:
        """(frames,), int32: the neighbours within `rcut` that `sel` left out."""
        own = self._tensors
        return own["dropped"] if "dropped" in own else self.status.new_zeros(len(own["nlist"]))

    def check(self) -> None:
        """Reads `status`, and raises the fault that it holds."""
        self._table().check()

    def _table(self) -> Table:
        return Table(self._operands()["nlist"], None, self.status, self._metadata["n_atoms"])

    def _gradient(self, net_deriv: Tensor) -> Tensor:
        """That of the energy for `rij`."""
        expect_type("net_deriv", net_deriv, Tensor)
        own, metadata = self._operands(), self._metadata
        lengths = metadata["rcut"], metadata["rcut_smth"], metadata["protection"]
        rows = (own["nlist"], own["types"], None, own.get("dstd"), *lengths)
        wanted = (True, False, False)
        return cast(Tensor, ops._env_rows_derivative.default(own["rij"], net_deriv, None, None, wanted, *rows)[0])


def env_mat(
    positions: Tensor,
    types: Tensor,
    cell: Tensor | None = None,
    *,
    rcut: float,
    rcut_smth: float,
    sel: Sequence[int] | int,
    davg: Tensor | None = None,
    dstd: Tensor | None = None,
    deriv: bool = False,
    pbc: Periodicity | None = None,
    truncation: Literal["per_type", "nearest"] = "per_type",
    protection: float = 0.0,
    nlist: Tensor | None = None,
    shifts: Tensor | None = None,
    check: bool = True,
) -> EnvMat:
    """The environment matrix of DeePMD's se_e2_a, twice differentiable in positions and cell.

    Args:
        positions, types: (frames, atoms, 3), wrapped or not, and (frames, atoms). A negative type marks padding.
        cell, pbc: As for `neighbor_list`.
        sel: The number of slots for each type of neighbour, or one number for a single block of all types.
        davg, dstd: (types, slots, 4), by the type of the centre.
        deriv: Also stores `em_deriv`. Nothing of kmlip's needs it.
        truncation: "per_type" keeps the nearest of each type, as DeePMD-kit's compiled operators do. "nearest" first
            keeps the nearest `sum(sel)` of any type, as its PyTorch back end does.
        protection: Added to each distance in a denominator.
        nlist: A table of (frames, centers, slots) to use as it is, with no search. The centres are the first atoms.
        shifts: With `nlist` and a cell, the (frames, centers, slots, 3) int32 cell shifts of its entries.
        check: After a search, reads from the device once, to raise any fault and to warn if neighbours were dropped.
            With `nlist` nothing is read: a fault turns results to NaN, and `check()` raises it.
    """
    blocks, n_types = _blocks_of(sel, davg, dstd)
    if truncation not in ("per_type", "nearest"):
        raise ValueError(f"truncation must be 'per_type' or 'nearest'; got {truncation!r}")
    expect_type("positions", positions, Tensor)
    expect_type("types", types, Tensor)
    if positions.dim() != 3 or types.dim() != 2:
        given = f"{tuple(positions.shape)} and {tuple(types.shape)}"
        raise ValueError(f"positions and types must have shapes (frames, atoms, 3) and (frames, atoms); got {given}")
    if cell is not None:
        expect_type("cell", cell, Tensor)
        cell = cell.expand(len(positions), 3, 3) if cell.shape == (3, 3) else cell
    terms = (davg, dstd, rcut, rcut_smth, protection)
    if nlist is None:
        if shifts is not None:
            raise ValueError("shifts must be None without nlist; got a tensor")
        for_cell = cell is not None and cell.requires_grad
        search = (*_periodicity(positions, cell, pbc), blocks, truncation == "nearest", for_cell)
        results = ops.env_mat.default(positions, cell, *search, n_types, deriv, types, *terms)
        table, dropped, outcome = results[3:6]
    else:
        table, types = _given_table(positions, types, pbc, nlist, sum(blocks))
        results = ops.env_mat_of_table.default(positions, cell, shifts, False, n_types, deriv, table, types, *terms)
        dropped = outcome = None
    # The caller may refill its tensors before it asks for the forces.
    copies = ops._env_copies.default(types, table if table is nlist else None, dstd)
    tensors = {
        "dropped": dropped,
        "dstd": None if dstd is None else copies[-1],
        "em": results[0],
        "em_deriv": results[-1] if deriv else None,
        "nlist": copies[1] if table is nlist else table,
        "rij": results[1],
        "status": results[2],
        "types": copies[0],
    }
    metadata = {
        "n_atoms": positions.shape[1],
        "protection": float(protection),
        "rcut": float(rcut),
        "rcut_smth": float(rcut_smth),
    }
    env = EnvMat._assemble(tensors, metadata)
    found = outcome.item() if check and outcome is not None else COMPLETE
    if found == FAULTED:
        name_fault(positions, types, cell, pbc, n_types, rcut)
        env.check()
    if found == TRUNCATED:
        warnings.warn(f"Some atoms have more neighbours than sel={sel} holds; `dropped` counts them", stacklevel=2)
    return env


def prod_force(net_deriv: Tensor, env: EnvMat) -> Tensor:
    """The (frames, atoms, 3) forces of an energy whose gradient for `env.em` is `net_deriv`."""
    expect_type("env", env, EnvMat)
    return -cast(Tensor, ops._env_vectors_transpose.default(env._gradient(net_deriv), None, *env._table())[0])


def prod_virial(net_deriv: Tensor, env: EnvMat) -> tuple[Tensor, Tensor]:
    """The (frames, 3, 3) virial, −∂E/∂strain, and its (frames, atoms, 3, 3) shares, by each pair's neighbour."""
    expect_type("env", env, EnvMat)
    by_atom, by_frame = ops._env_outer_sums.default(env._gradient(net_deriv), env._tensors["rij"], *env._table())
    return -by_frame, -by_atom


def _blocks_of(sel: Sequence[int] | int, davg: Tensor | None, dstd: Tensor | None) -> tuple[list[int], int]:
    """The size of each block, and the number of types."""
    try:
        is_mixed = isinstance(sel, int) or getattr(sel, "ndim", 1) == 0
        blocks = [operator.index(size) for size in ([sel] if is_mixed else sel)]  # type: ignore[arg-type, union-attr]
    except TypeError:
        raise TypeError(f"sel must be a whole number, or one for each type; got {sel!r}") from None
    n_types = ANY_TYPE if is_mixed else len(blocks)
    for name, table in (("davg", davg), ("dstd", dstd)):
        if table is None:
            continue
        expect_type(name, table, Tensor)
        if n_types == ANY_TYPE:
            n_types = len(table) if table.dim() else 1
        if table.shape != (n_types, sum(blocks), 4):
            shape = f"(types, slots, 4) = ({n_types}, {sum(blocks)}, 4)"
            raise ValueError(f"{name} must have shape {shape}; got {tuple(table.shape)}")
    return blocks, n_types


def _periodicity(
    positions: Tensor, cell: Tensor | None, pbc: Periodicity | None
) -> tuple[Tensor | None, tuple[bool, ...]]:
    flags, axes = periodicity_of(cell is not None if pbc is None else pbc, cell, positions.device)
    return flags.expand(len(positions), -1) if flags is not None and flags.dim() == 1 else flags, axes


def _given_table(
    positions: Tensor, types: Tensor, pbc: Periodicity | None, nlist: Tensor, n_slots: int
) -> tuple[Tensor, Tensor]:
    """The table in int64, and the types of its centres."""
    expect_type("nlist", nlist, Tensor)
    if nlist.dtype != torch.int64:
        if nlist.dtype != torch.int32:
            raise TypeError(f"nlist must be int32 or int64; got {nlist.dtype}")
        nlist = nlist.long()
    shape = nlist.shape
    if len(shape) != 3 or shape[2] != n_slots:
        raise ValueError(f"nlist must have shape (frames, centers, {n_slots}), to suit sel; got {tuple(shape)}")
    if pbc is not None:
        raise ValueError(f"pbc must be None with nlist, whose shifts tell the images; got {pbc}")
    if shape[1] < types.shape[1] == positions.shape[1]:
        types = types[:, : shape[1]].contiguous()
    return nlist, types
