"""Each message names the argument, what was expected and what came."""

import re

import pytest
import torch

import kmlip
from kmlip import Pairs, Segments, envsum, featsum, neighbor_list, pair_vectors, sensesum

NAN, INF = torch.nan, torch.inf


def ids(*values):
    return torch.tensor(values or [0, 1, 1])


def pairs():
    return Pairs(ids(), ids(), 2)


def atoms(x=1.0):
    return torch.tensor([[0, 0, 0], [x, 0, 0]])


def cube(*edges):
    return torch.tensor(edges or [5.0] * 3).diag()


def periodic():
    return neighbor_list(atoms(), 2, cube())


def layer(**options):
    return kmlip.nn.HipnnInteraction(4, 5, **{"cutoff": 3, "n_sensitivities": 2} | options)


def hipnn(elements=(1,), **options):
    return kmlip.nn.Hipnn(elements, cutoff=3, n_features=4, n_sensitivities=2, **options)


ones = torch.ones
CASES = {
    "sense must have shape (pairs, sensitivities) = [3, 4]; got [2, 4]": lambda: envsum(
        ones(2, 4), ones(2, 5), pairs()
    ),
    "features must have shape (atoms, features) = [2, 5]; got [9, 5]": lambda: envsum(ones(3, 4), ones(9, 5), pairs()),
    "features must have shape (atoms, features) = [2, 5]; got [2, 6]": lambda: sensesum(
        ones(2, 4, 5), ones(2, 6), pairs()
    ),
    "env must have shape (centers, sensitivities, features); got [2, 4]": lambda: featsum(
        ones(2, 4), ones(3, 4), pairs()
    ),
    "sense must be float32 or float64; got float16": lambda: envsum(ones(3, 4).half(), ones(2, 5).half(), pairs()),
    "features must have the dtype of sense, float32; got float64": lambda: envsum(
        ones(3, 4), ones(2, 5).double(), pairs()
    ),
    "pairs must be a Pairs, or the two tensors first and second": lambda: envsum(ones(3, 4), ones(2, 5), ids()),
    "first must be int32 or int64; got float32": lambda: Pairs(ones(3), ids(), 2),
    "first must be a Tensor; got list": lambda: Pairs([0], [0], 1),
    "second must have shape (pairs,) = [3]; got [2]": lambda: Pairs(ids(), ids(0, 1), 2),
    "n_atoms must be from 0 to 2147483647; got 2147483648": lambda: Pairs(ids(), ids(), 2**31),
    "n_centers must be from 0 to n_atoms, 2; got 3": lambda: Pairs(ids(), ids(), 2, n_centers=3),
    "first must hold indices in [0, 1); got 1 at position 1": lambda: Pairs(ids(), ids(), 2, n_centers=1),
    "int32 shift was out of range": lambda: Pairs(ids(0), ids(0), 1, shifts=ids(0, 0, 2**31)[None]),
    "n_systems must be from 0 to 2147483647; got -1": lambda: Pairs(ids(), ids(), 3, batch=ids(), n_systems=-1),
    "n_systems must be None or the 1 of positions; got -1": lambda: neighbor_list(atoms()[None], 1, n_systems=-1),
    "ids must be int32 or int64; got float32": lambda: Segments(ones(3), 2),
    "ids must have shape (items,); got [1, 3]": lambda: Segments(ids()[None], 2),
    "lists must hold at least one Pairs; got none": lambda: Pairs.cat([]),
    "lists must agree in half and device": lambda: Pairs.cat([pairs(), Pairs(ids(), ids(), 2, half=True)]),
    "n must be from 0 to 2147483647; got -1": lambda: Segments(ids(), -1),
    "values must have shape (items, ...) = [3, 4]; got [2, 4]": lambda: kmlip.segment_sum(
        ones(2, 4), Segments(ids(), 2)
    ),
    "positions must have shape (atoms, 3) = [2, 3]; got [2, 2]": lambda: neighbor_list(ones(2, 2), 1),
    "positions must be float32 or float64; got int64": lambda: neighbor_list(ones(2, 3).long(), 1),
    "positions must be finite; got [nan, 0, 0] for atom 1": lambda: neighbor_list(atoms(NAN), 1),
    "positions must be finite; got [inf, 0, 0] for atom 1": lambda: neighbor_list(atoms(INF), 1, cube()),
    "positions must lie within": lambda: neighbor_list(atoms(1e20), 1, cube()),
    "cutoff must be positive and finite; got 0": lambda: neighbor_list(atoms(), 0),
    "cutoff must be positive and finite; got nan": lambda: neighbor_list(atoms(), NAN),
    "cutoff must give at most 2147483647 pairs": lambda: neighbor_list(atoms(), 1e5, cube()),
    "cell must be finite": lambda: neighbor_list(atoms(), 1, cube(1, NAN, 1)),
    "cell must have independent, non-zero vectors": lambda: neighbor_list(atoms(), 1, cube(0.0, 1, 1)),
    "cell must be given where pbc is true": lambda: neighbor_list(atoms(), 1, pbc=True),
    "pbc must have shape (3,) or (systems, 3)": lambda: neighbor_list(atoms(), 1, cube(), [True, False]),
    "batch must be ascending": lambda: neighbor_list(atoms(), 1, batch=ids(1, 0)),
    "with values in [0, 1); got 1 for atom 1": lambda: neighbor_list(atoms(), 1, cube()[None], batch=ids(0, 1)),
    "batch must give the system of each atom": lambda: neighbor_list(atoms(), 1, cube().expand(2, 3, 3)),
    "cell must be given, since the pairs are periodic": lambda: pair_vectors(atoms(), periodic()),
    "cutoff must give at most 2147483647 pairs and periodic images; got 1,": lambda: neighbor_list(ones(50_000, 3), 1),
    "n_centers must be from 0 to the number of atoms, 2; got -1": lambda: neighbor_list(atoms(), 1, n_centers=-1),
    "max_pairs must be from 0 to 2147483647; got -1": lambda: neighbor_list(atoms(), 1, max_pairs=-1),
    "n_systems must be given with max_pairs": lambda: neighbor_list(atoms(), 1, batch=ids(0, 1), max_pairs=4),
    "n_systems must be from 0 to 134217728": lambda: neighbor_list(atoms(), 1, batch=ids(0, 1), n_systems=2**30),
    "with values in [0, 134217728); got -1 for atom 0": lambda: neighbor_list(atoms(), 1, batch=ids(-1, -1)),
    "mask must be bool; got int64": lambda: neighbor_list(atoms(), 1, mask=ids(0, 1)),
    "species must have shape (atoms,) = [2]; got [3]": lambda: neighbor_list(atoms(), 1, species=ids()),
    "must be None where positions is (systems, atoms, 3)": lambda: neighbor_list(atoms()[None], 1, batch=ids(0, 0)),
    "k must be from 0 to 2147483647; got -1": lambda: kmlip.nearest_neighbors(atoms(), 1, -1),
    "k times the number of centers must be": lambda: kmlip.nearest_neighbors(atoms(), 1, 2**30),
    "positions must be finite; got [-inf, 0, 0] for atom 1": lambda: kmlip.nearest_neighbors(atoms(-INF), 1, 2),
    "skin must be finite and not negative; got -1": lambda: kmlip.VerletList(2, -1),
    "cell must be None": lambda: pair_vectors(atoms(), pairs(), cube()),
    "(systems, 3, 3) = [1, 3, 3]; got [2, 3, 3]": lambda: pair_vectors(atoms(), periodic(), ones(2, 3, 3)),
    "positions must have shape (atoms, 3) = [2, 3]; got [5, 3]": lambda: pair_vectors(ones(5, 3), pairs()),
    "cutoff must be positive and finite; got -1.0": lambda: layer(cutoff=-1),
    "n_sensitivities must be at least 1; got 0": lambda: layer(n_sensitivities=0),
    "tensor_order must be 0, 1 or 2; got 3": lambda: layer(tensor_order=3),
    "tensor_order must be an integer; got 1.0": lambda: hipnn(tensor_order=1.0),
    "each of elements must be at least 0; got -1": lambda: hipnn([1, -1]),
    "pairs must be a Pairs; got Tensor": lambda: layer()(ones(2, 4), ones(3, 3), ids()),
    "features must be a Tensor; got list": lambda: layer()([1.0], ones(3, 3), pairs()),
    "(atoms, in_features) = [2, 4]; got [2, 7]": lambda: layer()(ones(2, 7), ones(3, 3), pairs()),
    "vectors must have shape (pairs, 3) = [3, 3]; got [2, 3]": lambda: layer()(ones(2, 4), ones(2, 3), pairs()),
    "vectors must have the dtype of the layer, float32": lambda: layer()(ones(2, 4), ones(3, 3).double(), pairs()),
}


@pytest.mark.parametrize("message", CASES)
def test_message(device, message):
    with device, pytest.raises((TypeError, ValueError, IndexError), match=re.escape(message)):
        CASES[message]()


def test_mixed_devices(gpu):
    with pytest.raises(ValueError, match="features must be on the device of sense, cuda:0; got cpu"):
        envsum(ones(3, 4, device=gpu), ones(2, 5), pairs().to(gpu))
    with pytest.raises(ValueError, match="the pairs or segments must be on the device of sense, cuda:0; got cpu"):
        envsum(ones(3, 4, device=gpu), ones(2, 5, device=gpu), pairs())
