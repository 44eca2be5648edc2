"""Times each public call on four atoms, where the kernels take next to nothing and the time is the host's."""

import argparse
import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import kmlip
from harness import driver, measure
from harness.driver import Trial

_N_ATOMS, _CUTOFF = 4, 3.0
_Function = Callable[[Tensor], Tensor]


def functions_on(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, dict[str, _Function]]:
    """Seeded positions, and each call as a function of them."""
    torch.manual_seed(0)
    positions, cell = (2 * torch.rand(_N_ATOMS, 3)).to(device, dtype), 12 * torch.eye(3, device=device, dtype=dtype)
    species = torch.arange(_N_ATOMS, device=device) % 2
    pairs = kmlip.neighbor_list(positions, _CUTOFF, cell)
    first, second, segments = pairs.first, pairs.second, pairs.by_first
    sense, features = torch.rand(len(first), 4).to(positions), torch.rand(_N_ATOMS, 4).to(positions)
    aev = kmlip.nn.AEV.ani1x(2).to(positions)
    layer = kmlip.nn.HipnnInteraction(4, 4, cutoff=_CUTOFF, n_sensitivities=4, tensor_order=2).to(positions)
    verlet = kmlip.VerletList(_CUTOFF, 0.5, max_pairs=20)

    def matrix(x: Tensor, nlist: Tensor | None = None) -> kmlip.EnvMat:
        return kmlip.env_mat(x[None], species[None], rcut=_CUTOFF, rcut_smth=1, sel=[2, 2], nlist=nlist)

    table = matrix(positions).nlist
    return positions, {
        "neighbor_list": lambda x: kmlip.pair_vectors(x, kmlip.neighbor_list(x, _CUTOFF, cell), cell),
        "Pairs": lambda x: kmlip.pair_vectors(x, kmlip.Pairs(first, second, _N_ATOMS)),
        "VerletList": lambda x: kmlip.pair_vectors(x, verlet(x, cell), cell),
        "nearest_neighbors": lambda x: kmlip.nearest_neighbors(x, _CUTOFF, 3, cell).vectors,
        "gather_rows": lambda x: kmlip.gather_rows(x, segments),
        "envsum": lambda x: kmlip.envsum(sense, x, pairs),
        "HipnnInteraction": lambda x: layer(features, kmlip.pair_vectors(x, pairs, cell), pairs),
        "AEV-molecule": lambda x: aev(species[None], x[None]),
        "AEV-cell": lambda x: aev(species, x, cell),
        "env_mat": lambda x: matrix(x).em,
        "env_mat-table": lambda x: matrix(x, table).em,
    }


def _values(function: _Function, positions: Tensor) -> Tensor:
    with torch.no_grad():
        return function(positions)


def _gradient(function: _Function, positions: Tensor, order: int = 1) -> Tensor:
    """Each result serves as its own weight, so that torch adds no reduction."""
    result = function(positions)
    for remaining in reversed(range(order)):
        (result,) = torch.autograd.grad(result, positions, result, create_graph=remaining > 0)
    return result


_PASSES: dict[str, Callable[[_Function, Tensor], Tensor]] = {
    "values": _values,
    "gradient": _gradient,
    "second derivative": functools.partial(_gradient, order=2),
}


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    sides = [functions_on(options.device, torch.float32), functions_on(torch.device("cpu"), torch.float64)]
    for kernel, run in _PASSES.items():
        call, in_float64 = (functools.partial(run, functions[name], x.requires_grad_()) for x, functions in sides)
        check = functools.partial(measure.checked_error, name, call().cpu(), in_float64(), 1e-3)
        yield Trial(name, kernel, "kmlip", torch.float32, (_N_ATOMS, 0, 0, 0), 12 * _N_ATOMS, 0, call, check)


_ALL = list(functions_on(torch.device("cpu"), torch.float32)[1])
BENCHMARK = driver.Benchmark(__doc__, {"cuda": _ALL, "cpu": _ALL}, [], trials, lambda _: [])

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
