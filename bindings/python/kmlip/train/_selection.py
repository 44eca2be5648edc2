"""Chooses the weights that a run keeps."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kmlip.data import Frames
from kmlip.train._calling import potential_in, weight_of
from kmlip.train._evaluation import summed_errors
from kmlip.train._loss import weighted
from kmlip.train._ranks import own_share, summed
from kmlip.train._reference_energies import meet_isolated_energies
from kmlip.train._reports import Rmses, rmses_of
from kmlip.train._settings import Settings

_DECAY = 0.995


class Selection:
    """Tries the latest weights and their moving average on the validation frames. `kept` is the best so far."""

    def __init__(self, model: nn.Module, valid: Frames, isolated: Mapping[int, float], settings: Settings) -> None:
        self._model, self._valid, self._isolated, self._settings = model, valid, isolated, settings
        self._chooses = settings.keep_best and len(valid) > 0
        self._weights = [weight.detach() for weight in model.parameters() if weight.requires_grad]
        self._averages = [weight.clone() for weight in self._weights] if self._chooses else []
        self._candidate, self.kept = copy.deepcopy(model), copy.deepcopy(model)
        self._least_loss = math.inf
        self.kept_step, self.is_averaged = 0, False

    def average(self, step: int) -> None:
        """The average is short at first, so that it forgets the random start."""
        if self._chooses:
            torch._foreach_lerp_(self._averages, self._weights, 1 - min(_DECAY, step / (step + 9)))

    def validate(self, step: int, with_stress: bool) -> Rmses:
        """Returns the errors of the better of the two."""
        tried = []
        for is_averaged in (False, True)[: 1 + self._chooses]:
            self._load_candidate(self._averages if is_averaged else self._weights)
            sums = torch.from_numpy(summed_errors(self._candidate, own_share(self._valid), with_stress))
            squares = summed(sums.to(weight_of(self._model).device)).T[::2]
            errors = rmses_of(squares)
            loss = weighted([0.0 if error is None else error for error in errors], self._settings)
            tried.append((loss, errors))
            if loss < self._least_loss or not self._chooses:
                self._least_loss, self.kept_step, self.is_averaged = loss, step, is_averaged
                self.kept.load_state_dict(self._candidate.state_dict())
        return min(tried, key=lambda entry: entry[0])[1]

    def state(self) -> dict[str, Any]:
        facts = {"loss": self._least_loss, "step": self.kept_step, "is_averaged": self.is_averaged}
        return {"averages": self._averages, "weights": self.kept.state_dict(), **facts}

    def restore(self, state: dict[str, Any]) -> None:
        for average, stored in zip(self._averages, state["averages"], strict=True):
            average.copy_(stored)
        self.kept.load_state_dict(self.kept.state_dict() | state["weights"])
        self._least_loss, self.kept_step, self.is_averaged = state["loss"], state["step"], state["is_averaged"]

    def _load_candidate(self, weights: list[Tensor]) -> None:
        self._candidate.load_state_dict(self._model.state_dict())
        own = [weight.detach() for weight in self._candidate.parameters() if weight.requires_grad]
        torch._foreach_copy_(own, weights)
        if (potential := potential_in(self._candidate)) is not None:
            meet_isolated_energies(self._candidate, potential, self._isolated)
