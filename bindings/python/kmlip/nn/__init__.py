"""Networks and layers built on the operators."""

from kmlip._base.public import publish as _publish
from kmlip.nn._aev import AEV
from kmlip.nn._capture import CapturedStep
from kmlip.nn._hipnn import Hipnn
from kmlip.nn._interaction import HipnnInteraction
from kmlip.nn._prediction import Prediction

__all__ = ["AEV", "CapturedStep", "Hipnn", "HipnnInteraction", "Prediction"]

_publish(__name__, AEV, CapturedStep, Hipnn, HipnnInteraction, Prediction)
