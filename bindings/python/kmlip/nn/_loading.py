"""Opens a saved model of any kind."""

from kmlip._base.storage import AnyPath
from kmlip.nn._ensemble import MODEL_TYPES, Ensemble
from kmlip.nn._model import Model
from kmlip.nn._model_files import read_model


def load(path: AnyPath) -> Model | Ensemble:
    """Opens any model that kmlip saves, on the CPU and in the dtype that it had."""
    stored = read_model(path)
    return Ensemble._of(stored) if stored["format"] == Ensemble.kind else MODEL_TYPES[stored["format"]]._of(stored)
