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


def _constant(name: str, values: Numbers | float, dtype: torch.dtype | None, *, single: bool = False) -> Tensor:
    constant = torch.as_tensor(values, dtype=dtype or torch.get_default_dtype()).detach().flatten().clone()
    if single and not (len(constant) == 1 and 0 <= constant.item() < math.inf):
        raise ValueError(f"{name} must be one finite number, not negative; got {constant.tolist()}")
    if len(constant) == 0 or not constant.isfinite().all():
        raise ValueError(f"{name} must hold finite numbers, at least one; got {constant.tolist()}")
    return constant


def _steps(start: float, stop: float, count: int) -> list[float]:
    return [start + k * (stop - start) / count for k in range(count)]


class AEV(nn.Module):
    """The radial and angular features of each atom, in TorchANI's layout and conventions.

    Args:
        n_species: Species are numbered from 0. An atom of species −1 is padding, and gets a row of zeros.
        radial_eta, radial_shifts: The width and the centres of the Gaussians in a neighbour's distance.
        angular_eta, angular_shifts: Those of the Gaussians in the mean distance of two neighbours.
        zeta, sections: The sharpness and the centres, in radians, of the peaks in the angle between them.
        cutoff_function: "cosine" or "smooth".
        dtype: That of the constants, by default torch's. They are rounded to it.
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
        for name, cutoff in (("radial_cutoff", radial_cutoff), ("angular_cutoff", angular_cutoff)):
            if not 0 < cutoff < math.inf:
                raise ValueError(f"{name} must be positive and finite; got {cutoff}")
        if cutoff_function not in ("cosine", "smooth"):
            raise ValueError(f"cutoff_function must be 'cosine' or 'smooth'; got {cutoff_function!r}")
        self._form = (n_species, float(radial_cutoff), float(angular_cutoff), cutoff_function == "smooth")
        self.register_buffer("radial_eta", _constant("radial_eta", radial_eta, dtype, single=True))
        self.register_buffer("radial_shifts", _constant("radial_shifts", radial_shifts, dtype))
        self.register_buffer("angular_eta", _constant("angular_eta", angular_eta, dtype, single=True))
        self.register_buffer("zeta", _constant("zeta", zeta, dtype, single=True))
        self.register_buffer("angular_shifts", _constant("angular_shifts", angular_shifts, dtype))
        self.register_buffer("sections", _constant("sections", sections, dtype))
        self._last: tuple[Any, ...] = ()  # The status, and the arguments with which check_status names a culprit.

    @classmethod
    def ani1x(cls, n_species: int = 4, *, cutoff_function: CutoffFunction = "cosine") -> Self:
        """ANI-1x's constants. Its species are H, C, N and O."""
        return cls._preset(n_species, cutoff_function, 0.9, 5.2, (16.0, 8.0, 32.0), 4, 8)

    @classmethod
    def ani2x(cls, n_species: int = 7, *, cutoff_function: CutoffFunction = "cosine") -> Self:
        """ANI-2x's constants. Its species are H, C, N, O, S, F and Cl."""
        return cls._preset(n_species, cutoff_function, 0.8, 5.1, (19.7, 12.5, 14.1), 8, 4)

    @property
    def n_features(self) -> int:
        terms = self._terms()
        n_angular = len(terms.angular_shifts) * len(terms.sections)
        return terms.n_species * len(terms.radial_shifts) + math.comb(terms.n_species + 1, 2) * n_angular

    @property
    def cutoff(self) -> float:
        """How far a list for `from_pairs` must reach."""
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
        features, status, pairs = computed
        # Under torch.compile, is_exporting() is always true in torch 2.11.
        if not getattr(torch.compiler, "_is_exporting_flag", torch.compiler.is_exporting()):
            if pairs is not None and "count" in pairs._tensors:
                own = pairs._tensors
                self._last = (status, [own["first"]], [pairs.n_centers], ["first"], [own["count"]])
            else:
                self._last = (status, [], [], [], [])
        return features

    @classmethod
    def _preset(
        cls,
        n_species: int,
        cutoff_function: CutoffFunction,
        start: float,
        radial_cutoff: float,
        sharpness: tuple[float, float, float],
        n_shifts: int,
        n_sections: int,
    ) -> Self:
        def rounded(values: Sequence[float]) -> Any:
            return torch.tensor(values, dtype=torch.float32)  # As the published weights had them.

        radial_eta, angular_eta, zeta = rounded(sharpness)
        first_section = math.pi / n_sections / 2
        return cls(
            n_species,
            radial_cutoff=radial_cutoff,
            radial_eta=radial_eta,
            radial_shifts=rounded(_steps(start, radial_cutoff, 16)),
            angular_cutoff=3.5,
            angular_eta=angular_eta,
            zeta=zeta,
            angular_shifts=rounded(_steps(start, 3.5, n_shifts)),
            sections=rounded(_steps(first_section, first_section + math.pi, n_sections)),
            cutoff_function=cutoff_function,
        )
