"""Runs trained models in ASE."""

from typing import TYPE_CHECKING

from kmlip._base.record import expect_type
from kmlip.nn import Hipnn

if TYPE_CHECKING:
    from ase.calculators.calculator import Calculator

__all__ = ["calculator"]


def calculator(model: Hipnn, *, skin: float = 1.0) -> "Calculator":
    """Gives energies, forces and stress on the model's device, from a Verlet list with this skin."""
    from kmlip.interop.ase._calculator import ModelCalculator

    expect_type("model", model, Hipnn)
    return ModelCalculator(model, skin)
