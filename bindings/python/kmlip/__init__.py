"""Portable kernels for machine-learned interatomic potentials, as differentiable PyTorch operators."""

import importlib
from types import ModuleType

from kmlip import interop, nn
from kmlip._base.library import build_info
from kmlip._base.public import publish as _publish
from kmlip._ops.env_mat import EnvMat, env_mat, prod_force, prod_virial
from kmlip._ops.equivariant import spherical_harmonics
from kmlip._ops.interaction import tensor_interaction
from kmlip._ops.message_passing import envsum, featsum, sensesum
from kmlip._ops.neighbors.nearest import NeighborTable, nearest_neighbors
from kmlip._ops.neighbors.pair_list import neighbor_list, pair_vectors
from kmlip._ops.neighbors.verlet import VerletList
from kmlip._ops.pairs import Pairs
from kmlip._ops.segments import Segments, gather_rows, segment_sum
from kmlip._potential.potential import Potential
from kmlip.nn._loading import load

__all__ = [
    "EnvMat",
    "NeighborTable",
    "Pairs",
    "Potential",
    "Segments",
    "VerletList",
    "build_info",
    "env_mat",
    "envsum",
    "featsum",
    "gather_rows",
    "interop",
    "load",
    "nearest_neighbors",
    "neighbor_list",
    "nn",
    "pair_vectors",
    "prod_force",
    "prod_virial",
    "segment_sum",
    "sensesum",
    "spherical_harmonics",
    "tensor_interaction",
]

_publish(__name__, NeighborTable, Potential, VerletList)


def __getattr__(name: str) -> ModuleType:
    # These two need the packages of the `train` extra, so they are imported on use.
    if name in ("data", "train"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
