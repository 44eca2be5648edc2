"""The loss of a batch."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from kmlip._ops.pairs import Pairs
from kmlip.data import Batch
from kmlip.train._calling import results_of
from kmlip.train._probes import Probes
from kmlip.train._ranks import summed
from kmlip.train._settings import Settings

_ATTRACTION_WEIGHT = 0.1

Value = TypeVar("Value", Tensor, float)


def weighted(errors: Sequence[Value], settings: Settings) -> Value:
    """Takes the RMSEs of the energy per atom and of the forces, and perhaps that of the stress."""
    total = settings.energy_weight * errors[0] + errors[1]
    return total + settings.stress_weight * errors[2] if len(errors) > 2 else total


class Loss(nn.Module):
    def __init__(self, model: nn.Module, probes: Probes, settings: Settings, with_stress: bool) -> None:
        super().__init__()
        self.model, self._probes, self._settings, self.with_stress = model, probes, settings, with_stress

    def forward(
        self, batch: Batch, isolated_counts: Tensor | None, pairs: Pairs | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the loss, and a row of summed squared errors over a row of their counts.

        Args:
            batch: It starts with the probes, and may end with padding.
            isolated_counts: (systems, elements) how many atoms a system has of each element of the isolated probes.
        """
        energy, forces, stress = results_of(self.model, batch, self.with_stress, pairs)
        if isolated_counts is not None:
            energy = energy + (isolated_counts * self._probes.energy_shifts(energy)).sum(1)
        is_system = batch.sizes > 0
        terms = [
            _squares(energy, batch.energy, is_system, batch.sizes.clamp(min=1)),
            _squares(forces, batch.forces, (batch.numbers >= 0).unsqueeze(1)),
            *([] if stress is None else [_squares(stress, batch.stress, is_system.unsqueeze(1))]),
        ]
        squares = summed(torch.stack(terms, 1))
        # Add 1e-12, because the square root has no derivative at 0, which is the error where no frame has the label.
        loss = weighted((squares[0] / squares[1].clamp(min=1) + 1e-12).sqrt().unbind(), self._settings)
        if (attraction := self._probes.attraction(forces)) is not None:
            loss = loss + _ATTRACTION_WEIGHT * attraction
        return loss, squares.detach()


def _squares(results: Tensor, labels: Tensor, is_real: Tensor, divisor: Tensor | None = None) -> Tensor:
    counts = is_real & ~labels.isnan()
    errors = (results - labels).where(counts, 0)
    errors = errors if divisor is None else errors / divisor
    return torch.stack([errors.square().sum().double(), counts.sum()])
