"""Checks the positions and cells of frames, and finds how close each two elements come."""

import numpy as np
import torch
from ase.data import chemical_symbols
from numpy.typing import NDArray

from kmlip._ops.neighbors.pair_list import neighbor_list, pair_vectors
from kmlip.data._errors import FrameError
from kmlip.data._frames import Arrays

N_NUMBERS = len(chemical_symbols)
_REACH = 5.0  # Elements that stay farther apart than this count as never meeting.
_SAME_PLACE = 1e-3  # Atoms closer than this have no finite energy.
_LEAST_VOLUME = 0.15  # In Å³ an atom. Hydrogen at 5 TPa has 0.5, and water that is read in nm has 0.01.


def shortest_distances(frames: Arrays, places: NDArray[np.int64]) -> NDArray[np.float64]:
    """The shortest distance by atomic numbers, or infinity. A fault is raised with its frame's entry in `places`."""
    try:
        return _shortest_distances(frames)
    except ValueError:
        for frame, place in zip(frames.each(), places.tolist(), strict=True):
            try:
                _shortest_distances(frame)
            except ValueError as error:
                raise FrameError(place, str(error)) from None
        raise


def _shortest_distances(frames: Arrays) -> NDArray[np.float64]:
    volumes = np.abs(np.linalg.det(np.nan_to_num(frames.cell))) / frames.sizes
    if (is_tiny := frames.pbc.all(1) & (volumes > 0) & (volumes < _LEAST_VOLUME)).any():
        raise ValueError(
            f"the cell has only {volumes[is_tiny][0]:.2g} Å³ for each atom; name its unit with --length-unit"
        )
    batch = frames.batch(torch.float64, torch.device("cpu"))
    pairs = neighbor_list(batch.positions, _REACH, batch.cell, batch.pbc, batch.batch, half=True, by_second=False)
    distances, first, second = pair_vectors(batch.positions, pairs, batch.cell).norm(dim=1), pairs.first, pairs.second
    if len(distances) and distances.min() < _SAME_PLACE:
        closest = distances.argmin()
        raise ValueError(f"atoms {int(first[closest])} and {int(second[closest])} are in the same place")
    table = distances.new_full((N_NUMBERS**2,), torch.inf)
    table.scatter_reduce_(0, N_NUMBERS * batch.numbers[first] + batch.numbers[second], distances, "amin")
    table = table.view(N_NUMBERS, N_NUMBERS)
    return np.asarray(table.minimum(table.T))
