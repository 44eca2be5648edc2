"""Times the equivariant convolution and whole models on water, beside e3nn, cuEquivariance and OpenEquivariance.

MACE needs its own e3nn. With PYTHONPATH=.venv/mace this times MACE, and without it everything else.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch
from ase import Atoms

torch.serialization.add_safe_globals([slice])  # e3nn 0.4.4 unpickles its constants when it is imported.

from equivariant import layers, models  # noqa: E402
from equivariant.gpu_peers import GPU_PEERS  # noqa: E402
from equivariant.targets import verdicts  # noqa: E402
from harness import driver  # noqa: E402
from harness.driver import Trial  # noqa: E402
from harness.measure import checked_error  # noqa: E402
from potential.workloads import REPEATS, read_structure  # noqa: E402

_MODELS = {"mace": models.Mace, "sevennet": models.SevenNet}
_MOST_ATOMS_OF_E3NN = 192  # It stores every message, several times over.
_NAMES = ["mace"] if find_spec("mace") else [*layers.LAYERS, "sevennet"]
_SMALL, _LARGE = ([f"{name}-{n_atoms}" for name in _NAMES] for n_atoms in (192, 5184))


def _has_e3nn(atoms: Atoms, options: argparse.Namespace) -> bool:
    return not options.no_peers and options.device.type == "cpu" and len(atoms) <= _MOST_ATOMS_OF_E3NN


def _of_layer(name: str, layer: str, atoms: Atoms, options: argparse.Namespace) -> Iterator[Trial]:
    torch.manual_seed(0)
    product = layers.product_of(layer).to(options.device)
    graph = layers.Graph(*models.edges_of(atoms, models.MACE_CUTOFF, options.device)[:2], len(atoms))
    arrays, sizes = layers.Arrays.random(product, graph), (len(atoms), len(graph.senders), 0, product.weight_numel)
    sides: dict[str, Callable[..., layers.Implementation]] = {"kmlip": layers.by_kmlip}
    if _has_e3nn(atoms, options):
        sides["e3nn"] = layers.by_e3nn
    if options.device.type == "cuda" and not options.no_peers:
        sides |= GPU_PEERS

    def trial(label: str, side: layers.Implementation, kernel: str) -> Trial:
        call = layers.pass_of(kernel, side, arrays)

        def check() -> float:
            return layers.error_of(call(), kernel, side, product, graph, arrays)

        return Trial(name, kernel, label, torch.float32, sizes, arrays.least_bytes(kernel), 0, call, check)

    for label, make in sides.items():
        yield from map(functools.partial(trial, label, make(product, graph)), layers.PASSES)


def _of_model(name: str, kind: str, unit: Atoms, atoms: Atoms, options: argparse.Namespace) -> Iterator[Trial]:
    plain = _MODELS[kind]("e3nn", unit, options.device)
    expected = plain.forces().repeat(len(atoms) // len(unit), 1)
    sizes = len(atoms), len(models.edges_of(atoms, _MODELS[kind].cutoff, options.device)[0]), 0, 128

    def trial(side: str, kernel: str, call: Callable[[], torch.Tensor]) -> Trial:
        costs = sizes, 2 * expected.nbytes, (2 if kernel == "forces" else 6) * sizes[1] * plain.operations_per_pair()
        return Trial(
            name, kernel, side, torch.float32, *costs, call, lambda: checked_error(kernel, call(), expected, 1e-3)
        )

    on_gpu_with_peers = options.device.type == "cuda" and not options.no_peers
    for side in ["kmlip"] + ["e3nn"] * _has_e3nn(atoms, options) + ["cuequivariance"] * on_gpu_with_peers:
        whole = _MODELS[kind](side, atoms, options.device)
        optimizer = torch.optim.Adam(whole.model.parameters(), 1e-9, fused=True)
        yield trial(side, "forces", whole.forces)
        yield trial(side, "training step", functools.partial(whole.training_step, optimizer))


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    kind, _, size = name.rpartition("-")
    unit = read_structure(size, options.data)
    atoms = unit.repeat(REPEATS[size])
    return _of_model(name, kind, unit, atoms, options) if kind in _MODELS else _of_layer(name, kind, atoms, options)


BENCHMARK = driver.Benchmark(
    __doc__,
    {"cpu": _SMALL, "cuda": [*_LARGE, *(name for name in _SMALL if name.rpartition("-")[0] in _MODELS)]},
    [*_SMALL, *_LARGE],
    trials,
    verdicts,
)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
