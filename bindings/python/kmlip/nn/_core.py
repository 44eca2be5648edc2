"""The repulsion that keeps atoms apart at distances where a model has seen no data."""

import torch
from torch import Tensor, nn

from kmlip._ops.pairs import Pairs
from kmlip._ops.segments import segment_sum

# The core is switched on between these shares of the shortest distance in the data.
_OFF_ABOVE, _ON_BELOW = 0.9, 0.6
# The network is shown no distance below this share of it.
NEAREST_SHOWN = (_OFF_ABOVE + _ON_BELOW) / 2

# The universal screened repulsion of Ziegler, Biersack and Littmark, in eV and Å.
_COULOMB = 14.399645
_SCREENING_LENGTH, _SCREENING_POWER = 0.46850, 0.23
_SCREENING_TERMS = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


class ZblCore(nn.Module):
    """Hands a close pair over from the network to the ZBL repulsion.

    Adding the repulsion alone would not be safe, since a network can give any energy outside its data. So the distance
    that the network is shown stops falling, at the rate at which the repulsion is switched on.

    Args:
        shortest: (elements, elements) the shortest distance of each two elements in the data. 0 gives them no core.
    """

    shortest: Tensor

    def __init__(self, shortest: Tensor) -> None:
        super().__init__()
        self.register_buffer("shortest", shortest)
        self.is_bypassed = False  # Training sets this for its steps, since no frame of its data reaches the core.

    def forward(
        self, elements: Tensor, species: Tensor, vectors: Tensor, pairs: Pairs, may_read: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the vectors for the network, and each atom's repulsion, or None if no pair is within the core."""
        first, second = pairs._at_both_ends(species)
        shortest, distances = self.shortest[first, second], vectors.norm(dim=1)
        start = _OFF_ABOVE * shortest
        if may_read and not (distances < start).any():
            return vectors, None
        width = (_OFF_ABOVE - _ON_BELOW) * shortest.where(shortest > 0, 1)
        depth = ((start - distances) / width).clamp(0, 1)
        switch = depth**3 * (10 + depth * (6 * depth - 15))
        switch_integral = depth**4 * (2.5 + depth * (depth - 3))
        shown = torch.where(depth > 0, start - width * (depth - switch_integral), distances)
        charges = elements.to(vectors.dtype)
        repulsion = switch * _zbl(charges[first], charges[second], distances)
        return vectors * (shown / distances).unsqueeze(1), segment_sum(repulsion, pairs.by_first) / 2


def _zbl(first: Tensor, second: Tensor, distances: Tensor) -> Tensor:
    reduced = distances * ((first**_SCREENING_POWER + second**_SCREENING_POWER) / _SCREENING_LENGTH)
    screening = sum(weight * torch.exp(-decay * reduced) for weight, decay in _SCREENING_TERMS)
    return _COULOMB * first * second * screening / distances
