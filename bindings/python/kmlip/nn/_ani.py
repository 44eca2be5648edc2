"""The ANI potential."""

import math
from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor

from kmlip.nn._aev import AEV
from kmlip.nn._element_networks import DescriptorModel
from kmlip.nn._model import Surroundings

_NEAREST_SHIFT = 0.8
_N_RADIAL, _N_ANGULAR_SHIFTS, _N_SECTIONS = 16, 8, 4


class Ani(DescriptorModel):
    """A network for each element on the AEV, with ANI-2x's constants and its shifts spread evenly up to the cutoffs.

    Args:
        elements: The atomic numbers that the model knows.
        cutoff, angular_cutoff: The reach of the radial and of the angular terms.
        widths: The widths of the hidden layers.
    """

    kind = "kmlip.nn.Ani"

    def __init__(
        self,
        elements: Iterable[int],
        cutoff: float = 5.1,
        angular_cutoff: float = 3.5,
        widths: Iterable[int] = (96, 96, 96),
    ) -> None:
        super().__init__(elements, cutoff)
        if not _NEAREST_SHIFT < angular_cutoff <= cutoff < math.inf:
            raise ValueError(f"{_NEAREST_SHIFT} < angular_cutoff <= cutoff must hold; got {angular_cutoff}, {cutoff}")
        self._arguments["angular_cutoff"] = float(angular_cutoff)
        self.aev = AEV(
            len(self.elements),
            radial_cutoff=cutoff,
            radial_eta=19.7,
            radial_shifts=torch.linspace(_NEAREST_SHIFT, cutoff, _N_RADIAL + 1)[:-1],
            angular_cutoff=angular_cutoff,
            angular_eta=12.5,
            zeta=14.1,
            angular_shifts=torch.linspace(_NEAREST_SHIFT, angular_cutoff, _N_ANGULAR_SHIFTS + 1)[:-1],
            sections=(torch.arange(_N_SECTIONS) + 0.5) * math.pi / _N_SECTIONS,
        )
        self._add_networks(self.aev.n_features, widths)

    def _describe(self, species: Tensor, atoms: Surroundings) -> Tensor:
        return self.aev.from_pairs(species, atoms.vectors, atoms.pairs)

    def _copy_weights_of(self, narrower: Self) -> None:
        # The AEV has a block of columns for each element, and then one for each pair of elements.
        n_known, n_elements = len(narrower.elements), len(self.elements)
        radial = (torch.arange(n_elements) < n_known).repeat_interleave(_N_RADIAL)
        _, larger = torch.triu_indices(n_elements, n_elements)
        columns = torch.cat([radial, (larger < n_known).repeat_interleave(_N_ANGULAR_SHIFTS * _N_SECTIONS)])
        self.aev.load_state_dict(narrower.aev.state_dict())
        for network, trained in zip(self.networks, narrower.networks, strict=False):
            first = network.get_parameter("0.weight").clone()
            first[:, columns] = trained.get_parameter("0.weight")
            network.load_state_dict(trained.state_dict() | {"0.weight": first})
