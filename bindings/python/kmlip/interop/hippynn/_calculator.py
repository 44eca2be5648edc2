"""hippynn's ASE calculator on kmlip's search."""

from types import SimpleNamespace
from typing import Any

import torch
from ase import Atoms
from hippynn.interfaces import ase_interface

from kmlip._ops.neighbors.verlet import VerletList
from kmlip.interop._swap import StoredAsPlain

_SEARCH = "_kmlip_search"


class _Search:
    """A Verlet list with the part of the interface of ASE's NeighborList that the calculator uses."""

    def __init__(self, cutoff: float, skin: float, device: torch.device) -> None:
        self.settings = cutoff, skin, device
        self._verlet, self._device = VerletList(cutoff, skin, by_second=False), device

    def update(self, atoms: Atoms) -> None:
        positions = torch.tensor(atoms.positions, device=self._device)
        cell = positions.new_tensor(atoms.cell[:]) if atoms.pbc.any() else None
        pairs = self._verlet(positions, cell, atoms.pbc.tolist())
        self.nl = SimpleNamespace(pair_first=pairs.first, pair_second=pairs.second, offset_vec=pairs.shifts)


# Python lets an instance change its class only if the first base, which sets the memory layout, is the old class.
class HippynnCalculator(ase_interface.HippynnCalculator, StoredAsPlain):  # type: ignore[misc]
    """ASE's list stays among the attributes, unused, so that the calculator pickles as hippynn's own."""

    @property
    def nl(self) -> _Search:
        settings = self.min_radius * self.dist_unit, self._skin, self.device
        search: _Search | None = self.__dict__.get(_SEARCH)
        if search is None or search.settings != settings:
            search = self.__dict__[_SEARCH] = _Search(*settings)
        return search

    @nl.setter
    def nl(self, theirs: object) -> None:
        self.__dict__["nl"] = theirs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != _SEARCH}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
