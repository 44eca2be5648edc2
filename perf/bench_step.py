"""Times a training step on energies and forces, and inference, for hippynn's networks with and without kmlip."""

import argparse
import functools
from collections.abc import Iterator

import hippynn

from harness import driver
from harness.driver import Trial
from training_step.network import operations
from training_step.targets import verdicts
from training_step.workloads import NETWORKS, Potential, frames_for

_TRAINED = [f"{data}-{network}" for data in ("molecules", "water") for network in NETWORKS]
_INFERRED = [f"{data}-{network}" for data in ("1C17", "water-box") for network in NETWORKS if network != "hop"]


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    on_gpu = options.device.type == "cuda"
    peer = "triton" if on_gpu else "numba"
    hippynn.settings.WARN_LOW_DISTANCES = False
    data, network = name.rsplit("-", 1)
    work = frames_for(data, options.data, options.device)
    for side in ["kmlip"] if options.no_peers else ["kmlip", f"hippynn-{peer}"]:
        potential = Potential(network, work, accelerated=side == "kmlip", kernels=peer)
        trial = functools.partial(
            Trial,
            workload=name,
            implementation=side,
            dtype=work.positions.dtype,
            sizes=potential.sizes,
            n_bytes=work.positions.nbytes,
            n_operations=operations(*potential.sizes[:2], training=name in _TRAINED),
            check=potential.error,
        )
        kernel, call = ("inference", potential.infer) if name in _INFERRED else ("eager", potential.train)
        call()  # A peer autotunes on its first input, so that must be the timed one and not the check's small one.
        yield trial(kernel=kernel, call=call)
        if on_gpu and name in _TRAINED and network != "hop":
            yield trial(kernel="captured", call=potential.replay)


BENCHMARK = driver.Benchmark(
    __doc__,
    {"cuda": [*_TRAINED, *_INFERRED], "cpu": [name for name in _TRAINED if not name.endswith("hop")]},
    [*_TRAINED, *_INFERRED],
    trials,
    verdicts,
)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
