"""Portable kernels for machine-learned interatomic potentials, as differentiable PyTorch operators."""

from kmlip import interop, nn
from kmlip._env_mat import EnvMat, env_mat, prod_force, prod_virial
from kmlip._interaction import tensor_interaction
from kmlip._library import build_info
from kmlip._message_passing import envsum, featsum, sensesum
from kmlip._nearest import NeighborTable, nearest_neighbors
from kmlip._neighbors import neighbor_list, pair_vectors
from kmlip._pairs import Pairs
from kmlip._public import publish as _publish
from kmlip._segments import Segments, gather_rows, segment_sum
from kmlip._verlet import VerletList

__all__ = [
    "EnvMat",
    "NeighborTable",
    "Pairs",
    "Segments",
    "VerletList",
    "build_info",
    "env_mat",
    "envsum",
    "featsum",
    "gather_rows",
    "interop",
    "nearest_neighbors",
    "neighbor_list",
    "nn",
    "pair_vectors",
    "prod_force",
    "prod_virial",
    "segment_sum",
    "sensesum",
    "tensor_interaction",
]

_publish(__name__, NeighborTable, VerletList)
