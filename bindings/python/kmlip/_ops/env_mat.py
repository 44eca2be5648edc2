"""DeePMD's environment matrix, force and virial."""

import operator
import warnings
from collections.abc import Sequence
from typing import Literal, cast

from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import Record, expect_tensors, expect_type
from kmlip._ops.neighbors.arguments import Periodicity, periodicity_of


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
        ops._check_env_mat.default(self.status, self._operands()["nlist"], self._metadata["n_atoms"])

    def _arguments(self) -> tuple[Tensor | float | None, ...]:
        """The fields that the force and virial operators take, in their order."""
        tensors = map(self._operands().get, ("rij", "nlist", "status", "types", "dstd"))
        return *tensors, *map(self._metadata.get, ("n_atoms", "rcut", "rcut_smth", "protection"))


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
        deriv: Also stores `em_deriv`. It is for your own code; kmlip does not use it.
        truncation: "per_type" keeps the nearest of each type, as DeePMD-kit's compiled operators do. "nearest" first
            keeps the nearest `sum(sel)` of any type, as its PyTorch back end does.
        protection: Added to each distance in a denominator.
        nlist: A table of (frames, centers, slots) to use as it is, with no search. The centres are the first atoms.
        shifts: With `nlist` and a cell, the (frames, centers, slots, 3) int32 cell shifts of its entries.
        check: After a search, reads from the device once, to raise any fault and to warn if neighbours were dropped.
            With `nlist` nothing is read: a fault turns results to NaN, and `check()` raises it.
    """
    expect_type("positions", positions, Tensor)
    expect_type("types", types, Tensor)
    expect_tensors(cell=cell, davg=davg, dstd=dstd, nlist=nlist, shifts=shifts)
    periodicity = (None, None) if pbc is None else periodicity_of(pbc, cell, positions.device)
    terms = (rcut, rcut_smth, *_blocks_of(sel), davg, dstd, deriv)
    arguments = (positions, types, cell, *terms, *periodicity, str(truncation), protection, nlist, shifts)
    *results, outcome = ops._env_mat.default(*arguments)
    tensors = dict(zip(("em", "em_deriv", "rij", "nlist", "dropped", "status", "types", "dstd"), results, strict=True))
    metadata = {
        "n_atoms": positions.shape[1],
        "protection": float(protection),
        "rcut": float(rcut),
        "rcut_smth": float(rcut_smth),
    }
    env = EnvMat._assemble(tensors, metadata)
    if check and outcome is not None and (found := outcome.item()):
        ops._raise_env_mat_fault.default(*arguments, env.status, found)
        warnings.warn(f"Some atoms have more neighbours than sel={sel} holds; `dropped` counts them", stacklevel=2)
    return env


def prod_force(net_deriv: Tensor, env: EnvMat) -> Tensor:
    """The (frames, atoms, 3) forces of an energy whose gradient for `env.em` is `net_deriv`."""
    expect_type("env", env, EnvMat)
    expect_type("net_deriv", net_deriv, Tensor)
    return cast(Tensor, ops._prod_force.default(net_deriv, *env._arguments()))


def prod_virial(net_deriv: Tensor, env: EnvMat) -> tuple[Tensor, Tensor]:
    """The (frames, 3, 3) virial, −∂E/∂strain, and the (frames, atoms, 3, 3) virial per atom.

    In the virial per atom, each pair's term goes to the neighbour.
    """
    expect_type("env", env, EnvMat)
    expect_type("net_deriv", net_deriv, Tensor)
    return cast(tuple[Tensor, Tensor], ops._prod_virial.default(net_deriv, *env._arguments()))


def _blocks_of(sel: Sequence[int] | int) -> tuple[list[int], bool]:
    """The size of each block, and whether one block holds all types."""
    try:
        is_mixed = isinstance(sel, int) or getattr(sel, "ndim", 1) == 0
        return [operator.index(size) for size in ([sel] if is_mixed else sel)], is_mixed  # type: ignore[arg-type, union-attr]
    except TypeError:
        raise TypeError(f"sel must be a whole number, or one for each type; got {sel!r}") from None
