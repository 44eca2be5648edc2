"""Compares a model's results with the labels."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from kmlip.data import Frames
from kmlip.nn._ensemble import Ensemble
from kmlip.nn._model import Model
from kmlip.train._calling import batch_for, expect_known_elements, results_of, takes_stress

Floats = NDArray[np.float64]

_ATOMS_PER_CALL = 2048


class Errors(NamedTuple):
    """In eV per atom, eV/Å and eV/Å³, over components. An error is None where no frame has that label."""

    n_frames: int
    energy_rmse: float | None
    energy_mae: float | None
    force_rmse: float | None
    force_mae: float | None
    stress_rmse: float | None
    stress_mae: float | None

    @classmethod
    def of(cls, sums: Floats) -> Self:
        """Takes the total of some frames' `Comparison.sums`."""
        pairs = [(float(np.sqrt(squares / n)), float(sizes / n)) if n else (None, None) for squares, sizes, n in sums]
        return cls._make([int(sums[0, 2]), *(error for pair in pairs for error in pair)])


class Comparison(NamedTuple):
    """Each list holds the energies per atom, the forces and the stresses, with a row for each frame or atom."""

    frames: Frames
    labels: list[Floats]
    results: list[Floats]

    def sums(self) -> Floats:
        """(frames, 3, 3): for each of the three quantities, the summed squared and absolute errors, and their count."""
        by_row = []
        for labels, results in zip(self.labels, self.results, strict=True):
            is_labelled = ~np.isnan(labels)
            errors = np.where(is_labelled, np.abs(results - labels), 0)
            by_row.append(np.stack([errors**2, errors, is_labelled], 1).sum(2))
        sizes = self.frames.sizes
        by_row[1] = np.add.reduceat(by_row[1], sizes.cumsum() - sizes)
        return np.stack(by_row, 1)


def evaluate(model: nn.Module, data: Frames) -> Errors:
    """The model's errors on these frames, on the model's device."""
    expect_known_elements(model, data)
    return Errors.of(summed_errors(model, data, takes_stress(model)))


def summed_errors(model: nn.Module, frames: Frames, with_stress: bool = True) -> Floats:
    return sum((part.sums().sum(0) for part in comparisons(model, frames, with_stress)), np.zeros((3, 3)))


def comparisons(model: nn.Module, frames: Frames, with_stress: bool = True) -> Iterator[Comparison]:
    for part in frames._parts(_ATOMS_PER_CALL):
        batch = batch_for(model, part)
        with evaluating(model):
            energy, forces, stress = results_of(model, batch, with_stress and bool(part._has_stress().any()))
        absent = torch.full_like(batch.stress, torch.nan)
        labels = [(batch.energy / batch.sizes)[:, None], batch.forces, absent if stress is None else batch.stress]
        results = [(energy / batch.sizes)[:, None], forces, absent if stress is None else stress]
        yield Comparison(
            part, *([values.detach().double().cpu().numpy() for values in side] for side in (labels, results))
        )


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Grad mode stays on for a user's module, which may need it for its forces."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.set_grad_enabled(not isinstance(model, Model | Ensemble)):
            yield
    finally:
        for module, is_training in modes.items():
            module.training = is_training
