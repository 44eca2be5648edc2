"""What a run works out from its frames before the first step."""

import numpy as np
import torch
from ase.data import covalent_radii
from torch import nn

from kmlip._ops.neighbors.pair_list import neighbor_list, pair_vectors
from kmlip.data import DataError, Frames
from kmlip.nn import DeepPot
from kmlip.nn._core import ZblCore
from kmlip.nn._model import Model
from kmlip.train._calling import batch_for, cutoff_of, expect_known_elements, potential_in, weight_of
from kmlip.train._probes import Probes
from kmlip.train._reference_energies import isolated_energies, sample_of, set_reference_energies
from kmlip.train._settings import Settings

_MOST_VALIDATION_FRAMES = 2000
_FEWEST_TO_VALIDATE = 5  # With fewer frames than this, none is held out, and the last weights are kept.
_FRAMES_FOR_STATISTICS = 20
_SHORTEST_BOND = 0.75  # As a share of the sum of the covalent radii. That of N₂ is 0.77.


def hold_out(frames: Frames, count: int, cutoff: float, settings: Settings) -> tuple[Frames, Frames]:
    must_stay = frames._is_isolated(cutoff) if settings.exact_isolated_atoms else np.zeros(len(frames), bool)
    return frames._split(count, settings.seed, must_stay)


def with_validation(frames: Frames, cutoff: float, settings: Settings) -> tuple[Frames, Frames]:
    is_wanted = settings.valid_share > 0 and len(frames) >= _FEWEST_TO_VALIDATE
    count = min(max(round(settings.valid_share * len(frames)), 1), _MOST_VALIDATION_FRAMES)
    return hold_out(frames, count if is_wanted else 0, cutoff, settings)


def take_out_isolated(model: nn.Module, frames: Frames, settings: Settings) -> tuple[Frames, dict[int, float]]:
    """Returns the frames for the batches, and the energies that are met exactly."""
    expect_known_elements(model, frames)
    potential = potential_in(model)
    if potential is None:
        if settings.reference_energies:
            raise DataError("reference_energies needs a model of kmlip's, or a module that wraps one")
        return frames, {}
    is_isolated = frames._is_isolated(cutoff_of(model)) & settings.exact_isolated_atoms
    if is_isolated.all():
        raise DataError("the frames are all isolated atoms, so there is nothing to train on")
    isolated = isolated_energies(frames[is_isolated], settings.reference_energies)
    known = potential.elements.tolist()
    return frames[~is_isolated] if is_isolated.any() else frames, {z: e for z, e in isolated.items() if z in known}


def prepare(model: nn.Module, frames: Frames, valid: Frames, isolated: dict[int, float], settings: Settings) -> None:
    """Sets what a model of kmlip's does not learn by gradients."""
    if (potential := potential_in(model)) is None:
        return
    if isinstance(potential, DeepPot):
        _normalise(potential, sample_of(frames, _FRAMES_FOR_STATISTICS))
    if settings.core:
        _fit_core(potential, frames, valid)
    set_reference_energies(model, potential, frames, isolated)


def probes_for(model: nn.Module, isolated: dict[int, float], settings: Settings) -> Probes:
    return Probes(isolated, potential_in(model) if settings.core else None, weight_of(model).device)


def _fit_core(potential: Model, frames: Frames, valid: Frames) -> None:
    """An earlier core only shrinks. Two elements that never meet get one that lies within any bond."""
    elements = potential.elements.tolist()
    shortest = np.minimum(frames.shortest_distances(elements), valid.shortest_distances(elements))
    if potential.core is not None:
        earlier = potential.core.shortest.double().cpu().numpy()
        shortest = np.minimum(shortest, np.where(earlier > 0, earlier, np.inf))
    radii = covalent_radii[elements]
    shortest = np.where(shortest < potential.cutoff, shortest, _SHORTEST_BOND * (radii[:, None] + radii))
    potential.core = ZblCore(torch.tensor(shortest.clip(max=potential.cutoff)).to(weight_of(potential)))


def _normalise(model: DeepPot, frames: Frames) -> None:
    batch = batch_for(model, frames)
    pairs = neighbor_list(batch.positions, model.cutoff, batch.cell, batch.pbc, batch.batch)
    species = (batch.numbers.unsqueeze(1) == model.elements).int().argmax(1)
    model._normalise(species, pair_vectors(batch.positions, pairs, batch.cell).to(model.davg.dtype), pairs)
