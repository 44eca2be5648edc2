"""Calls the AEV operators, for both kmlip.nn.AEV and the TorchANI adapter."""

from typing import NamedTuple

from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.neighbors.arguments import Periodicity, search_of
from kmlip._ops.pairs import Pairs


class Terms(NamedTuple):
    """The constants of an AEV, in the order in which the operators take them."""

    radial_eta: Tensor
    radial_shifts: Tensor
    angular_eta: Tensor
    zeta: Tensor
    angular_shifts: Tensor
    sections: Tensor
    n_species: int
    radial_cutoff: float
    angular_cutoff: float
    smooth: bool

    @property
    def cutoff(self) -> float:
        return max(self.radial_cutoff, self.angular_cutoff)


class Computed(NamedTuple):
    features: Tensor
    status: Tensor
    first: Tensor | None  #: With `n_pairs`, it tells how long a padded list had to be.
    n_pairs: Tensor | None


def aev_of_pairs(terms: Terms, species: Tensor, vectors: Tensor, pairs: Pairs) -> Computed:
    expect_type("species", species, Tensor)
    expect_type("pairs", pairs, Pairs)
    features, status = ops._aev_of_pairs.default(species, vectors, *terms, *pairs._whole())
    return Computed(features, status, pairs._tensors["first"], pairs._tensors.get("count"))


def aev_of_systems(
    terms: Terms,
    species: Tensor,
    positions: Tensor,
    cell: Tensor | None,
    pbc: Periodicity | None,
    batch: Tensor | None = None,
    max_pairs: int | None = None,
    n_systems: int | None = None,
) -> Computed:
    """Reads from the device once, and raises any fault, unless `max_pairs` is given."""
    expect_type("species", species, Tensor)
    search = search_of(positions, terms.cutoff, cell, pbc, batch, n_systems, None, None, None)
    return Computed(*ops._aev_of_systems.default(species, *search, *terms, max_pairs)[:4])
