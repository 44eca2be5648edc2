"""Tiny systems that lead every training batch, and hold the model to what the data alone would not.

An isolated atom of each element with a known energy gives the network's zero for that element. Two atoms that are
closer than any in the data must repel each other. The core is then added to a network that already pushes the right
way.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kmlip.data._frames import Arrays
from kmlip.nn._core import NEAREST_SHOWN
from kmlip.nn._model import Model

_FEWEST_DIMERS, _MOST_DIMERS = 8, 64
_FARTHEST = 1.05  # As a share of the shortest distance. It is above 1, so that that distance is well covered.
_LEAST_REPULSION = 0.2  # In eV/Å. The margin is for the distances between those tried, and for the noise of training.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Probes:
    def __init__(self, isolated: Mapping[int, float], with_core: Model | None, device: torch.device) -> None:
        self.isolated = list(isolated)
        self._isolated_energies = torch.tensor(list(isolated.values()), dtype=torch.float64, device=device)
        self._n_dimers = 0
        if with_core is not None and with_core.core is not None:
            ends = np.triu_indices(len(with_core.elements))
            self._pairs = with_core.elements.cpu().numpy()[np.stack(ends, 1)]
            self._shortest = with_core.core.shortest.double().cpu().numpy()[ends]
            self._n_dimers = min(max(2 * len(self._pairs), _FEWEST_DIMERS), _MOST_DIMERS)

    def systems(self, step: int) -> list[Arrays]:
        """Multiples of the golden ratio spread the distances over the steps, with no state to save."""
        found = [isolated_atoms(self.isolated)] if self.isolated else []
        if self._n_dimers:
            visit, pair = np.divmod(step * self._n_dimers + np.arange(self._n_dimers), len(self._pairs))
            # The square puts more of them near the data, where a network is the likeliest to attract.
            shares = _FARTHEST - (_FARTHEST - NEAREST_SHOWN) * (visit * _GOLDEN_RATIO % 1) ** 2
            found.append(dimers(self._pairs[pair], shares * self._shortest[pair]))
        return found

    def energy_shifts(self, energies: Tensor) -> Tensor:
        """What each of those elements' atoms must gain for its isolated atom to be exact."""
        return self._isolated_energies - energies[: len(self.isolated)]

    def attraction(self, forces: Tensor) -> Tensor | None:
        """The mean force by which the dimers fall short of the least repulsion."""
        if not self._n_dimers:
            return None
        start = len(self.isolated)
        return (_LEAST_REPULSION - forces[start + 1 : start + 2 * self._n_dimers : 2, 0]).relu().mean()


def isolated_atoms(elements: Sequence[int]) -> Arrays:
    return _unlabelled(np.array(elements)[:, None], np.zeros((len(elements), 1, 3)))


def dimers(elements: NDArray[np.int64], distances: NDArray[np.float64]) -> Arrays:
    positions = np.zeros((len(elements), 2, 3))
    positions[:, 1, 0] = distances
    return _unlabelled(elements, positions)


def _unlabelled(numbers: NDArray[np.int64], positions: NDArray[np.float64]) -> Arrays:
    n_systems, size = numbers.shape
    return Arrays(
        numbers=numbers.ravel().astype(np.uint8),
        positions=positions.reshape(-1, 3),
        forces=np.full((numbers.size, 3), np.nan),
        sizes=np.full(n_systems, size),
        cell=np.zeros((n_systems, 3, 3)),
        pbc=np.zeros((n_systems, 3), bool),
        energy=np.full(n_systems, np.nan),
        stress=np.full((n_systems, 6), np.nan),
    )
