"""Runs trained models in ASE."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kmlip._potential.potential import Potential
from kmlip.nn import Ensemble
from kmlip.nn._model import Model

if TYPE_CHECKING:
    from ase.calculators.calculator import Calculator

__all__ = ["calculator"]


def calculator(model: Model | Ensemble | Sequence[Model] | Potential, *, skin: float = 1.0) -> "Calculator":
    """Gives energies, forces and stress on the model's device, in eV and Å.

    The evaluator runs every model that it supports. Any other runs in torch, on a Verlet list with this skin.
    For an ensemble, or a list of models, these are the means. `energy_spread` and `forces_spread` are then the standard
    deviations over the members.
    """
    from kmlip.interop.ase._calculator import ModelCalculator

    if isinstance(model, list | tuple):
        model = Ensemble(model)
    if not isinstance(model, Model | Ensemble | Potential):
        raise TypeError(f"model must be a Hipnn, Ani, DeepPot, Ensemble or Potential; got {type(model).__name__}")
    return ModelCalculator(model, skin)
