"""The routes to the AEV operator, which kmlip's module and TorchANI's accelerated one share."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.neighbors.arguments import Periodicity, search_of
from kmlip._ops.neighbors.pair_list import pair_vectors, pairs_of, search_arrays
from kmlip._ops.pairs import Pairs

# Up to this size, looking at every pair in a molecule is cheaper than a search.
_MOST_ATOMS_WITHOUT_SEARCH = 128


class Terms(NamedTuple):
    """In the operator's order."""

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
    pairs: Pairs | None


def aev_of_pairs(terms: Terms, species: Tensor, vectors: Tensor, pairs: Pairs) -> Computed:
    expect_type("species", species, Tensor)
    expect_type("pairs", pairs, Pairs)
    if pairs.cutoff is not None and pairs.cutoff < terms.cutoff:
        raise ValueError(f"pairs must reach the AEV's cutoff, {terms.cutoff}; got a list for {pairs.cutoff}")
    if species.dim() not in (1, 2) or species.numel() != pairs.n_atoms:
        raise ValueError(f"species must hold the {pairs.n_atoms} atoms of the pairs; got shape {tuple(species.shape)}")
    if pairs.n_centers != species.numel():
        species = species.flatten()
    features, status = ops.aev.default(vectors, species, *terms, *pairs._arguments()[:-1], pairs.half)
    return Computed(features, status, pairs)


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
    expect_type("positions", positions, Tensor)
    if species.dim() not in (1, 2) or positions.shape != (*species.shape, 3):
        given = f"{tuple(species.shape)} and {tuple(positions.shape)}"
        raise ValueError(
            "species and positions must have shapes (atoms,) and (atoms, 3), or (molecules, atoms) and "
            f"(molecules, atoms, 3); got {given}"
        )
    if species.device != positions.device:
        raise ValueError(f"species must be on the device of positions, {positions.device}; got {species.device}")
    if max_pairs is not None and max_pairs < 0:
        raise ValueError(f"max_pairs must not be negative; got {max_pairs}")
    is_plain = species.dim() == 2 and cell is None and pbc is None and batch is None
    if is_plain and species.shape[1] <= _MOST_ATOMS_WITHOUT_SEARCH and n_systems in (None, species.shape[0]):
        features, status = ops.aev.default(positions, species, *terms)
        computed = Computed(features, status, None)
    elif max_pairs is None and not torch.compiler.is_compiling():
        pairs = _checked_search(terms, species, positions, cell, pbc, batch, n_systems)
        return aev_of_pairs(terms, species, pair_vectors(positions, pairs, cell), pairs)
    else:
        search = search_of(positions, terms.cutoff, cell, pbc, batch, n_systems, species != -1, None, None)
        pairs = pairs_of(search, search_arrays(search, False, True, max_pairs), False, True)
        computed = aev_of_pairs(terms, species, pair_vectors(positions, pairs, cell), pairs)
    return computed if max_pairs is not None else checked(computed, terms, species, positions)


def checked(computed: Computed, terms: Terms, species: Tensor, positions: Tensor) -> Computed:
    try:
        status = cast(Tensor, ops.check_status.default(computed.status, [], [], [], []))
    except (ValueError, IndexError):
        _name_culprit(terms, species, positions)
        raise
    return Computed(computed.features, status, computed.pairs)


def _checked_search(
    terms: Terms,
    species: Tensor,
    positions: Tensor,
    cell: Tensor | None,
    pbc: Periodicity | None,
    batch: Tensor | None,
    n_systems: int | None,
) -> Pairs:
    """An atom of no species gets a position of NaN, so that the search's one read finds it too."""
    screened, is_real = ops._aev_screen.default(positions, species, terms.n_species)
    if species.dim() == 2 and not (species.shape[0] == 1 and batch is None and n_systems is None):
        screened = screened.view_as(positions)
    search = search_of(screened, terms.cutoff, cell, pbc, batch, n_systems, None, None, None)._replace(mask=is_real)
    try:
        return pairs_of(search, search_arrays(search, False, True, None), False, True)
    except ValueError:
        _name_culprit(terms, species, positions)
        raise


def _name_culprit(terms: Terms, species: Tensor, positions: Tensor) -> None:
    in_range = f"be from 0 to {terms.n_species - 1}, or -1 for padding"
    for name, values, wrong, expected in (
        ("species", species, (species < -1) | (species >= terms.n_species), in_range),
        ("positions", positions, (species >= 0) & ~positions.isfinite().all(-1), "be finite"),
    ):
        for place in wrong.nonzero()[:1].tolist():
            raise ValueError(f"{name} must {expected}; got {values[tuple(place)].tolist()} at {place}") from None
