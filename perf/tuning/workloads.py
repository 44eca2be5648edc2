"""The calls by which perf/tune.py judges each family's tile sizes. They need no data."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import kmlip
from message_passing.workloads import Case, Workload
from neighbors.workloads import CUTOFF, Structures, fcc

Call = Callable[[], Sequence[Tensor]]


def _sum(kernel: str, case: Case, device: torch.device) -> Call:
    work = Workload.of(case, None, device)
    pairs = kmlip.Pairs(work.first, work.second, len(work.env))
    return lambda: [getattr(kmlip, kernel)(*work.inputs(kernel), pairs)]


def _grouping(crystal: Structures) -> Call:
    ids = kmlip.neighbor_list(crystal.positions, CUTOFF, crystal.cell).second
    return lambda: [kmlip.Segments(ids, len(crystal.positions), check=False).order]


def _search(crystal: Structures) -> Call:
    def call() -> list[Tensor]:
        pairs = kmlip.neighbor_list(crystal.positions, CUTOFF, crystal.cell)
        return [pairs.second, pairs.by_second.order]

    return call


def _nearest(crystal: Structures) -> Call:
    return lambda: kmlip.nearest_neighbors(crystal.positions, CUTOFF, 32, crystal.cell, check=False)[:3]


def _env(crystal: Structures) -> Call:
    positions = crystal.positions[None]
    types = positions.new_zeros(positions.shape[:2], dtype=torch.int64)

    def call() -> list[Tensor]:
        env = kmlip.env_mat(positions, types, crystal.cell, rcut=CUTOFF, rcut_smth=1, sel=[48], deriv=True, check=False)
        return [part for part in (env.em, env.em_deriv) if part is not None]

    return call


def _aev(crystal: Structures) -> Call:
    aev = kmlip.nn.AEV.ani2x().to(crystal.positions.device)
    pairs = kmlip.neighbor_list(crystal.positions, aev.cutoff, crystal.cell)
    vectors = kmlip.pair_vectors(crystal.positions, pairs, crystal.cell).requires_grad_()
    species = torch.arange(len(crystal.positions), device=vectors.device) % 2

    def call() -> list[Tensor]:
        features = aev.from_pairs(species, vectors, pairs)
        return [features, *torch.autograd.grad(features, vectors, features)]

    return call


def _with_gradient(module: Callable[..., Tensor], inputs: list[Tensor], pairs: kmlip.Pairs) -> Call:
    inputs = [tensor.requires_grad_() for tensor in inputs]

    def call() -> list[Tensor]:
        result = module(*inputs, pairs)
        return [result, *torch.autograd.grad(result, inputs, result)]

    return call


def _band(crystal: Structures) -> Call:
    pairs, device = kmlip.neighbor_list(crystal.positions, CUTOFF, crystal.cell), crystal.positions.device
    layer = kmlip.nn.HipnnInteraction(64, 64, cutoff=CUTOFF, n_sensitivities=20, tensor_order=2).to(device)
    features = torch.randn(len(crystal.positions), 64, device=device)
    return _with_gradient(layer, [features, kmlip.pair_vectors(crystal.positions, pairs, crystal.cell)], pairs)


def _equivariant(crystal: Structures) -> Call:
    pairs, device = kmlip.neighbor_list(crystal.positions, CUTOFF, crystal.cell), crystal.positions.device
    layer = kmlip.nn.EquivariantConvolution([(16, 1)], [(0, 1, 0), (0, 0, 1)])
    shapes = (len(crystal.positions), 48), (len(pairs.first), 4), (len(pairs.first), 32)
    return _with_gradient(layer, [torch.randn(shape, device=device) for shape in shapes], pairs)


@functools.lru_cache(1)
def workloads_of(family: str, device: torch.device) -> list[Call]:
    """`family` is the first word of a size's name."""
    if family == "scratch":
        return [workloads_of(user, device)[1] for user in ("envsum", "sensesum", "featsum", "search", "nearest")]
    if family.endswith("sum"):
        scale = 1 if device.type == "cpu" else 20
        cases = [Case(50 * scale, 20, 80), Case(50 * scale, 20, 128), Case(25 * scale, 100, 128)]
        return [_sum(family, case, device) for case in (*cases, Case(25 * scale, 20, 64, torch.float64))]
    # search_threads also caps the threads of the k-nearest search, so it is timed on both.
    kinds = {
        "grouping": [_grouping],
        "search": [_search, _nearest],
        "nearest": [_nearest],
        "env": [_env],
        "aev": [_aev],
        "band": [_band],
        "equivariant": [_equivariant],
    }
    return [kind(fcc(repeats).to(device, torch.float32)) for kind in kinds[family] for repeats in (15, 35)]
