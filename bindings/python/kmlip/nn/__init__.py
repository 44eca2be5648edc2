"""Networks and layers built on the operators."""

from kmlip._base.public import publish as _publish
from kmlip._ops.equivariant import ConvolutionPath
from kmlip.nn._aev import AEV
from kmlip.nn._ani import Ani
from kmlip.nn._capture.step import CapturedStep
from kmlip.nn._contraction import SymmetricContraction
from kmlip.nn._deep_pot import DeepPot
from kmlip.nn._ensemble import Ensemble
from kmlip.nn._equivariant import BesselBasis, EquivariantConvolution
from kmlip.nn._hipnn import Hipnn
from kmlip.nn._interaction import HipnnInteraction
from kmlip.nn._prediction import Prediction, PredictionWithFeatures, PredictionWithSpread

__all__ = [
    "AEV",
    "Ani",
    "BesselBasis",
    "CapturedStep",
    "ConvolutionPath",
    "DeepPot",
    "Ensemble",
    "EquivariantConvolution",
    "Hipnn",
    "HipnnInteraction",
    "Prediction",
    "PredictionWithFeatures",
    "PredictionWithSpread",
    "SymmetricContraction",
]

_publish(__name__, *(globals()[name] for name in __all__))
