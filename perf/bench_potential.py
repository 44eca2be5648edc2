"""Times the evaluator's energies and forces, search included, beside hippynn and TorchANI, and the ASE calculator."""

import argparse
from collections.abc import Iterator

import torch
from torch import Tensor

import kmlip
from harness import driver
from harness.driver import Trial
from potential.peers import Forces, peer_of
from potential.targets import verdicts
from potential.workloads import HIPNN_SIZES, MODELS, PROTEIN, REPEATS, Work

_MOST_ATOMS_OF_PEERS = 100_000  # With more, they do not fit in an H100.
_THROUGH_ASE = [f"ase-{model}-{size}" for size in ("192", "5184") for model in HIPNN_SIZES]
_ON_ANY_DEVICE = [*(f"{model}-{size}" for size in ("192", "5184", PROTEIN) for model in MODELS), *_THROUGH_ASE]
_LARGE = [f"{model}-{size}" for size in list(REPEATS)[2:] for model in MODELS if (model, size) != ("large", "5184000")]


def _step_through_ase(work: Work) -> Forces:
    calculator = kmlip.interop.ase.calculator(work.model)

    def step() -> Tensor:
        work.atoms.positions += 1e-6  # A calculator does nothing for atoms that have not moved.
        return torch.from_numpy(calculator.get_forces(work.atoms))

    return step


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    *_, model_name, structure = name.split("-")
    work = Work(model_name, structure, options.data, options.device)
    costs = (work.sizes(), 2 * work.inputs.positions.nbytes, work.operations())

    def trial(implementation: str, call: Forces, kept_bytes: int = 0) -> Trial:
        return Trial(
            name, "forces", implementation, torch.float32, *costs, call, lambda: work.error_of(call()), kept_bytes
        )

    if name in _THROUGH_ASE:
        yield trial("kmlip", _step_through_ase(work))
        return
    potential = kmlip.Potential(work.model)
    potential(*work.inputs)
    yield trial("kmlip", lambda: potential(*work.inputs).forces, potential.workspace_bytes)
    if not options.no_peers and len(work.atoms) <= _MOST_ATOMS_OF_PEERS:
        yield trial(*peer_of(work))


BENCHMARK = driver.Benchmark(
    __doc__, {"cuda": [*_ON_ANY_DEVICE, *_LARGE], "cpu": _ON_ANY_DEVICE}, [*_ON_ANY_DEVICE, *_LARGE], trials, verdicts
)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
