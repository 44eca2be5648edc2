"""Several potentials that act as one."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from kmlip._base.storage import AnyPath
from kmlip.nn._ani import Ani
from kmlip.nn._deep_pot import DeepPot
from kmlip.nn._hipnn import Hipnn
from kmlip.nn._model import Model
from kmlip.nn._model_files import read_model, write_model
from kmlip.nn._prediction import Prediction

MODEL_TYPES: dict[str, type[Model]] = {model.kind: model for model in (Hipnn, Ani, DeepPot)}


class Ensemble(nn.Module):
    """The mean of its `members`, which must know the same elements. It is called as they are."""

    kind = "kmlip.nn.Ensemble"

    def __init__(self, members: Iterable[Model]) -> None:
        super().__init__()
        models = list(members)
        if not models or not all(isinstance(model, Model) for model in models):
            given = [type(model).__name__ for model in models]
            raise TypeError(f"members must hold one or more of Hipnn, Ani and DeepPot; got {given}")
        if len(known := {tuple(sorted(model.elements.tolist())) for model in models}) > 1:
            raise ValueError(f"members must know the same elements; got {sorted(known)}")
        self.members: Any = nn.ModuleList(models)
        self.cutoff = max(model.cutoff for model in models)

    @property
    def elements(self) -> Tensor:
        elements: Tensor = self.members[0].elements
        return elements

    @property
    def architecture(self) -> dict[str, Any]:
        return {"members": [member.architecture for member in self.members]}

    def forward(self, *arguments: Any, **keywords: Any) -> Prediction:
        return mean_of([member(*arguments, **keywords) for member in self.members])

    def save(self, path: AnyPath) -> None:
        members = [{"format": member.kind, **member._contents()} for member in self.members]
        write_model(path, self.kind, {"members": members})

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        return cls._of(read_model(path, cls.kind))

    @classmethod
    def _of(cls, contents: dict[str, Any]) -> Self:
        return cls(MODEL_TYPES[member["format"]]._of(member) for member in contents["members"])


def mean_of(predictions: Sequence[Prediction]) -> Prediction:
    """All have the same status, since a fault lies in the input."""
    if len(predictions) == 1:
        return predictions[0]
    *fields, statuses = list(zip(*predictions, strict=True))[: len(Prediction._fields)]
    means: list[Any] = [None if values[0] is None else torch.stack(values).mean(0) for values in fields]
    return Prediction._make([*means, statuses[0]])
