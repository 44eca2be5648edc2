"""Times LAMMPS' own loop for NVE water with pair_style kmlip, beside the evaluator alone and hippynn's ML-IAP.

It takes the LAMMPS and the plugin that `make lammps-plugin` leaves in the build folder. With --kokkos it times
kmlip/kk, and takes the plugin of `make test-lammps-kokkos`.
"""

import argparse
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import kmlip
from harness import measure
from harness.results import Verdict, at_least, markdown_table
from potential.lammps import Lammps, Program, save_for_both
from potential.workloads import HIPNN_SIZES, REPEATS, Work

_ROOT = Path(__file__).parents[1]
_LEAST_SHARE_ON_A_GPU = {"kmlip": 0.6, "kmlip/kk": 0.85}
_LEAST_OVER_MLIAP, _LEAST_ON_16_RANKS = 8, 12

Row = tuple[str, str, int, float, int | None]


def _time_and_energy_alone(work: Work, folder: Path) -> tuple[float, float]:
    kmlip.Potential(work.model).save(folder / "model.safetensors")
    potential = kmlip.Potential(folder / "model.safetensors", device=work.inputs.positions.device)
    timing = measure.time_of(lambda: potential(*work.inputs), potential.device)
    return timing.median_ms, potential(*work.inputs).energy.item()


def _measure(name: str, options: argparse.Namespace, folder: Path, verdicts: list[Verdict]) -> Iterator[Row]:
    work = Work(name, options.atoms, options.data, torch.device(options.device))
    program = Program.with_kokkos(options.kokkos) if options.kokkos else Program.in_prefix(options.lammps)
    style_name = "kmlip/kk" if options.kokkos else "kmlip"
    lammps = Lammps(program, options.plugin, folder, work.atoms, options.steps)
    alone, energy = _time_and_energy_alone(work, folder)
    torch.cuda.empty_cache()  # LAMMPS needs that memory.
    yield name, "the evaluator alone", 1, alone, None

    def timed(style: str, n_ranks: int, right: float) -> tuple[float, int]:
        run = lammps.run(style, n_ranks)
        if not math.isclose(run.first_energy, right, rel_tol=1e-4):
            raise SystemExit(f"error: the energy in LAMMPS is {run.first_energy}, and not {right}")
        return run.step_ms, run.n_ghosts

    ours = f"pair_style {style_name}\npair_coeff * * model.safetensors H O"
    times = {}
    for n_ranks in options.ranks:
        times[n_ranks], n_ghosts = timed(ours, n_ranks, energy)
        yield name, style_name, n_ranks, times[n_ranks], n_ghosts
    if options.device == "cuda" and 1 in times:
        least = _LEAST_SHARE_ON_A_GPU[style_name]
        verdicts.append(at_least(name, "share of the evaluator's rate", least, alone / times[1]))
    if options.device == "cpu" and {1, 16} <= set(times):
        verdicts.append(at_least(name, "16 ranks over one", _LEAST_ON_16_RANKS, times[1] / times[16]))
    if options.device == "cpu" and not options.no_peers and not options.kokkos:
        n_ranks, label = max(options.ranks), f"{name}, one interaction"
        theirs = save_for_both(HIPNN_SIZES[name], program, folder)
        energy = kmlip.Potential(folder / "model.safetensors")(*work.inputs).energy.item()
        own, peer = (timed(style, n_ranks, energy) for style in (ours, theirs))
        yield from [(label, "kmlip", n_ranks, *own), (label, "hippynn-mliap", n_ranks, *peer)]
        verdicts.append(at_least(label, "over hippynn", _LEAST_OVER_MLIAP, peer[0] / own[0]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(HIPNN_SIZES), default=list(HIPNN_SIZES))
    add("--atoms", choices=list(REPEATS), default="5184")
    add("--ranks", nargs="+", type=int, default=[1, 2], help="each has one thread, as has the evaluator alone")
    add("--steps", type=int, default=10)
    add("--device", choices=["cpu", "cuda"], default="cpu", help="that of the plugin")
    add("--lammps", type=Path, default=_ROOT / "build/lammps/program", metavar="PREFIX")
    add("--kokkos", type=Path, metavar="FOLDER", help="the build of a LAMMPS with KOKKOS, to run instead")
    add("--plugin", type=Path, metavar="FILE")
    add("--data", type=Path, default=os.environ.get("KMLIP_DATA"), metavar="FOLDER", help="the real inputs")
    add("--no-peers", action="store_true", help="time kmlip alone")
    options = parser.parse_args(arguments)
    if options.data is None:
        parser.error("this needs --data FOLDER or KMLIP_DATA; docs/building.md lists the inputs")
    built = "lammps-kokkos/lib/kmlipkkplugin.so" if options.kokkos else "openmp/lib/kmlipplugin.so"
    options.plugin = options.plugin or _ROOT / "build" / built
    torch.set_num_threads(1)
    verdicts: list[Verdict] = []
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in options.models for row in _measure(name, options, Path(folder), verdicts)]
    print(markdown_table(["model", "implementation", "ranks", "ms per step", "ghosts per rank"], rows))
    if verdicts:
        judged = [(*verdict[:-1], "yes" if verdict.met else "NO") for verdict in verdicts]
        print("", markdown_table(["model", "measure", "target", "measured", "met"], judged), sep="\n")


if __name__ == "__main__":
    main()
