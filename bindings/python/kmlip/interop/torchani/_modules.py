"""TorchANI's AEV computer and neighbour lists on kmlip's kernels. TorchScript compiles their plain forms instead."""

import math
import types
import warnings
from typing import Any, cast

import torch
from torch import Tensor
from torchani import aev, cutoffs, neighbors
from torchani.neighbors import Neighbors

from kmlip._base.library import has_kernels, ops
from kmlip._ops.aev import Terms, aev_of_pairs, aev_of_systems
from kmlip._ops.neighbors.pair_list import neighbor_list, pair_vectors
from kmlip._ops.pairs import Pairs
from kmlip.interop._swap import Swapped
from kmlip.nn._residual import is_plain


def _is_smooth(function: Any) -> bool:
    return is_plain(function, cutoffs.CutoffSmooth) and (function.order, function.eps) == (2, 1e-10)


def unsupported_parts_of(module: Any) -> list[str]:
    """The terms of an AEV computer that the kernels do not have."""
    if not isinstance(module, aev.AEVComputer):
        return []
    found = []
    for name, term, kind in (("radial", module.radial, aev.ANIRadial), ("angular", module.angular, aev.ANIAngular)):
        function = term.cutoff_fn
        if not is_plain(term, kind):
            found.append(f"{name} ({'hooked ' * (type(term) is kind)}{type(term).__name__})")
        elif term._parameters or any(buffer.requires_grad for buffer in term._buffers.values()):
            found.append(f"{name} (trainable constants)")
        elif not (is_plain(function, cutoffs.CutoffCosine) or _is_smooth(function)):
            found.append(f"{name}.cutoff_fn ({function})")
    if not found and type(module.radial.cutoff_fn) is not type(module.angular.cutoff_fn):
        found.append("angular.cutoff_fn (not that of the radial term)")
    return found


def terms_of(computer: Any, geometry: Tensor) -> Terms | None:
    """The computer's constants, promoted with the geometry's dtype, or None where kmlip cannot compute this AEV."""
    if obstacles := unsupported_parts_of(computer):
        warnings.warn(f"kmlip leaves this AEV to TorchANI, since it now has {', '.join(obstacles)}", stacklevel=2)
        return None
    radial, angular = computer.radial, computer.angular
    constants: Any = (radial.eta, radial.shifts, angular.eta, angular.zeta, angular.shifts, angular.sections)
    if radial.eta.dtype != geometry.dtype:
        constants = [constant.to(torch.promote_types(constant.dtype, geometry.dtype)) for constant in constants]
    if not has_kernels(constants[0]):
        return None
    return Terms._make([*constants, computer.num_species, radial.cutoff, angular.cutoff, _is_smooth(radial.cutoff_fn)])


def _like(tensor: Tensor | None, other: Tensor) -> Any:
    return tensor if tensor is None or tensor.dtype == other.dtype else tensor.to(other.dtype)


def is_known_search(search: Any) -> bool:
    """Whether this is an unmodified neighbour list of TorchANI's, so that kmlip's search gives the same pairs."""
    return is_plain(search, *_LISTS, *SWAPS.values())


def _expect_both_or_neither(cell: Tensor | None, pbc: Tensor | None) -> None:
    if (cell is None) != (pbc is None):
        raise ValueError("cell and pbc must be given together; got only one of them")


def features_of_systems(
    terms: Terms, species: Tensor, positions: Tensor, cell: Tensor | None, pbc: Tensor | None
) -> Tensor:
    _expect_both_or_neither(cell, pbc)
    return aev_of_systems(terms, species, _like(positions, terms.zeta), _like(cell, terms.zeta), pbc).features


def features_of_neighbors(terms: Terms, species: Tensor, positions: Tensor, neighbors: Neighbors) -> Tensor:
    first, second = neighbors.indices
    pairs = Pairs(first, second, species.numel(), half=True, check=False)
    # TorchANI's vectors have the opposite sign to kmlip's, which changes no length and no angle.
    computed = aev_of_pairs(terms, species, _like(neighbors.diff_vectors, terms.zeta), pairs)
    ops._check_aev.default(computed.status, species, positions, terms.n_species)
    return computed.features


def renamed(method: Any, name: str) -> Any:
    """Copies a method under a new name, since TorchScript goes by a function's `__name__` and not by its attribute."""
    twin = types.FunctionType(method.__code__, method.__globals__, name, method.__defaults__, method.__closure__)
    twin.__annotations__ = method.__annotations__
    return twin


class AEVComputer(Swapped, aev.AEVComputer):  # type: ignore[misc]
    _plain_forward = renamed(aev.AEVComputer.forward, "_plain_forward")
    _plain_from_neighbors = renamed(aev.AEVComputer.compute_from_neighbors, "_plain_from_neighbors")

    def forward(
        self, elem_idxs: Tensor, coords: Tensor | None = None, cell: Tensor | None = None, pbc: Tensor | None = None
    ) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            warnings.warn("A scripted TorchANI model runs without kmlip", stacklevel=1)
            return self._plain_forward(elem_idxs, coords, cell, pbc)  # type: ignore[no-any-return]
        terms = None if coords is None or isinstance(elem_idxs, tuple) else terms_of(self, coords)
        if terms is None or not is_known_search(self.neighborlist):
            return cast(Tensor, self._plain_forward(elem_idxs, coords, cell, pbc))
        return features_of_systems(terms, elem_idxs, cast(Tensor, coords), cell, pbc)

    def compute_from_neighbors(self, elem_idxs: Tensor, coords: Tensor, neighbors: Neighbors) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            warnings.warn("A scripted TorchANI model runs without kmlip", stacklevel=1)
            return self._plain_from_neighbors(elem_idxs, coords, neighbors)  # type: ignore[no-any-return]
        terms = terms_of(self, neighbors.diff_vectors)
        if terms is None:
            return cast(Tensor, self._plain_from_neighbors(elem_idxs, coords, neighbors))
        return features_of_neighbors(terms, elem_idxs, coords, neighbors)


class _Search(Swapped):
    def forward(
        self, cutoff: float, species: Tensor, coords: Tensor, cell: Tensor | None = None, pbc: Tensor | None = None
    ) -> Neighbors:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._plain_forward(cutoff, species, coords, cell, pbc)  # type: ignore[operator]
        # With no cutoff every pair is wanted, so there is nothing to search for.
        if cutoff == math.inf or not has_kernels(coords):
            return self._plain_forward(cutoff, species, coords, cell, pbc)  # type: ignore[operator]
        _expect_both_or_neither(cell, pbc)
        cell = _like(cell, coords)
        # TorchANI keeps a pair at exactly the cutoff.
        pairs = neighbor_list(coords, math.nextafter(cutoff, math.inf), cell, pbc, half=True, mask=species != -1)
        vectors = -pair_vectors(coords, pairs, cell)
        return Neighbors(torch.stack([pairs._tensors["first"], pairs._tensors["second"]]), vectors.norm(dim=1), vectors)


def _accelerated(kind: Any) -> type:
    members = {"_plain_forward": renamed(kind.forward, "_plain_forward"), "__module__": __name__}
    return type(kind.__name__, (_Search, kind), members)


_NAMES = ("AllPairs", "CellList", "FastCellList", "AdaptiveList", "FastAdaptiveList", "VerletCellList")
_LISTS = [getattr(neighbors, name) for name in _NAMES]

BASES = (aev.AEVComputer, neighbors.Neighborlist)
SWAPS: dict[type, type] = {aev.AEVComputer: AEVComputer, **{kind: _accelerated(kind) for kind in _LISTS}}
