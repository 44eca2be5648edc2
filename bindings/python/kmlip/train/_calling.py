"""Calls a model on a batch, whether it is kmlip's or the user's own."""

import inspect
from typing import Any, NamedTuple

import torch
from ase.data import chemical_symbols
from torch import Tensor, nn

from kmlip._ops.pairs import Pairs
from kmlip.data import Batch, DataError, Frames
from kmlip.nn._ensemble import Ensemble
from kmlip.nn._model import Model

_USUAL_CUTOFF = 6.0


class Results(NamedTuple):
    """As in a batch."""

    energy: Tensor
    forces: Tensor
    stress: Tensor | None


def results_of(model: nn.Module, batch: Batch, with_stress: bool, pairs: Pairs | None = None) -> Results:
    """A user's module gets `stress` and `pairs` only where they are needed, and positions in its own dtype."""
    positions, cell = batch.positions, batch.cell
    if not isinstance(model, Model | Ensemble):
        dtype = weight_of(model).dtype
        positions, cell = positions.to(dtype), None if cell is None else cell.to(dtype)
    keywords: dict[str, Any] = ({"stress": True} if with_stress else {}) | ({} if pairs is None else {"pairs": pairs})
    out = model(batch.numbers, positions, cell, batch.pbc, batch.batch, **keywords)
    for name, values, labels in (("energy", out.energy, batch.energy), ("forces", out.forces, batch.forces)):
        if (shape := getattr(values, "shape", None)) != labels.shape:
            raise ValueError(f"the model's {name} must have shape {tuple(labels.shape)}; got {shape and tuple(shape)}")
    return Results(out.energy, out.forces, _voigt(out.stress) if with_stress else None)


def takes_stress(model: nn.Module) -> bool:
    parameters = inspect.signature(model.forward).parameters.values()
    return any(parameter.name == "stress" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _voigt(stress: Tensor) -> Tensor:
    # These are slices, since a list of indices would be copied to the device, which a graph cannot capture.
    flat = stress.flatten(1)
    return torch.cat([flat[:, ::4], flat[:, 5:6], flat[:, 2:3], flat[:, 1:2]], 1)


def weight_of(model: nn.Module) -> Tensor:
    return next(model.parameters())


def batch_for(model: nn.Module, frames: Frames) -> Batch:
    return frames.batch(weight_of(model).dtype, weight_of(model).device)


def potential_in(model: nn.Module) -> Model | None:
    """The model itself, or the one model of kmlip's that it wraps."""
    found = [module for module in model.modules() if isinstance(module, Model)]
    return found[0] if len(found) == 1 else None


def cutoff_of(model: nn.Module) -> float:
    return float(getattr(potential_in(model) or model, "cutoff", _USUAL_CUTOFF))


def expect_known_elements(model: nn.Module, frames: Frames) -> None:
    owner = model if isinstance(model, Ensemble) else potential_in(model)
    if owner is not None and (unknown := sorted(set(frames.elements) - set(owner.elements.tolist()))):
        raise DataError(f"the frames hold elements that the model does not know: {symbols_of(unknown)}")


def symbols_of(elements: list[int]) -> str:
    return ", ".join(chemical_symbols[number] for number in elements)
