"""ANI's atomic environment vectors."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from kmlip._base.library import ops
from kmlip._ops.aev import Computed, Terms, aev_of_pairs, aev_of_systems
from kmlip._ops.neighbors.arguments import Periodicity
from kmlip._ops.pairs import Pairs
from kmlip.nn._interaction import as_count

CutoffFunction = Literal["cosine", "smooth"]
Numbers = Sequence[float] | Tensor

_CONSTANTS = Terms._fields[:6]


class AEV(nn.Module):
    """The radial and angular features of each atom, in TorchANI's layout and conventions.

    Args:
        n_species: Species are numbered from 0. An atom of species −1 is padding, and gets a row of zeros.
        radial_eta, radial_shifts: The width and the centres of the Gaussians in a neighbour's distance.
        angular_eta, angular_shifts: Those of the Gaussians in the mean distance of two neighbours.
        zeta, sections: The sharpness and the centres, in radians, of the peaks in the angle between them.
        cutoff_function: "cosine" or "smooth".
        dtype: The constants are rounded to this dtype, which is by default torch's default dtype.
    """

    def __init__(
        self,
        n_species: int,
        *,
        radial_cutoff: float,
        radial_eta: float,
        radial_shifts: Numbers,
        angular_cutoff: float,
        angular_eta: float,
        zeta: float,
        angular_shifts: Numbers,
        sections: Numbers,
        cutoff_function: CutoffFunction = "cosine",
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        n_species = as_count("n_species", n_species)
        self._form = (n_species, float(radial_cutoff), float(angular_cutoff), cutoff_function == "smooth")
        constants = (radial_eta, radial_shifts, angular_eta, zeta, angular_shifts, sections)
        for name, values in zip(_CONSTANTS, constants, strict=True):
            constant = torch.as_tensor(values, dtype=dtype or torch.get_default_dtype())
            self.register_buffer(name, constant.detach().flatten().clone())
        ops._check_aev_terms.default(*self._terms(), str(cutoff_function))
        self._last: tuple[Any, ...] = ()  # The status, and the arguments with which check_status names a culprit.

    @classmethod
    def ani1x(cls, n_species: int = 4, *, cutoff_function: CutoffFunction = "cosine") -> Self:
        """ANI-1x's constants. Its species are H, C, N and O."""
        return cls._preset("ani1x", n_species, cutoff_function)

    @classmethod
    def ani2x(cls, n_species: int = 7, *, cutoff_function: CutoffFunction = "cosine") -> Self:
        """ANI-2x's constants. Its species are H, C, N, O, S, F and Cl."""
        return cls._preset("ani2x", n_species, cutoff_function)

    @property
    def n_features(self) -> int:
        terms = self._terms()
        n_angular = len(terms.angular_shifts) * len(terms.sections)
        return terms.n_species * len(terms.radial_shifts) + math.comb(terms.n_species + 1, 2) * n_angular

    @property
    def cutoff(self) -> float:
        """The least cutoff that a list for `from_pairs` must have."""
        return self._terms().cutoff

    def forward(
        self,
        species: Tensor,
        positions: Tensor,
        cell: Tensor | None = None,
        pbc: Periodicity | None = None,
        *,
        batch: Tensor | None = None,
        max_pairs: int | None = None,
        n_systems: int | None = None,
    ) -> Tensor:
        """Takes (molecules, atoms) or (atoms,) species, and the rest as `neighbor_list` does. Returns a row for each.

        With `max_pairs` nothing is read from the device: a fault then turns results to NaN, and `check()` raises it.
        """
        return self._noted(aev_of_systems(self._terms(), species, positions, cell, pbc, batch, max_pairs, n_systems))

    def from_pairs(self, species: Tensor, vectors: Tensor, pairs: Pairs) -> Tensor:
        """A row for each centre of a full or half list. It reads nothing, so a fault is left to `check()`."""
        return self._noted(aev_of_pairs(self._terms(), species, vectors, pairs))

    def check(self) -> None:
        """Reads the status of the last call, or of its last replay in a graph, and raises the fault that it holds."""
        if self._last:
            ops.check_status.default(*self._last)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_last": ()}  # type: ignore[no-untyped-call]

    def _terms(self) -> Terms:
        buffers: Any = self._buffers
        return Terms(*[buffers[name] for name in _CONSTANTS] + list(self._form))

    def _noted(self, computed: Computed) -> Tensor:
        features, status, first, n_pairs = computed
        # Under torch.compile, is_exporting() is always true in torch 2.11.
        if not getattr(torch.compiler, "_is_exporting_flag", torch.compiler.is_exporting()):
            if n_pairs is None:
                self._last = (status, [], [], [], [])
            else:
                self._last = (status, [first], [math.prod(features.shape[:-1])], ["first"], [n_pairs])
        return features

    @classmethod
    def _preset(cls, name: str, n_species: int, cutoff_function: CutoffFunction) -> Self:
        operator = ops._aev_preset.default
        constants = {result.name: value for result, value in zip(operator._schema.returns, operator(name), strict=True)}
        return cls(n_species, **constants, cutoff_function=cutoff_function)
