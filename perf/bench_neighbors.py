"""Times the neighbour search and the row operators, beside the peers that are installed."""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import kmlip
from harness import driver
from harness.driver import Trial
from harness.measure import replayed
from neighbors.peers import installed_peers
from neighbors.targets import verdicts
from neighbors.workloads import CUTOFF, Structures, copies, fcc, molecules, periodic_frame, shuffled
from segments.workloads import gather_trials, one_segment_trials

PAIR_BYTES = 28
LISTS = ("list", "list with by_second")


class Case(NamedTuple):
    load: Callable[[Path], Structures]
    forms: tuple[str, ...] = LISTS
    dtype: torch.dtype = torch.float32
    against_peers: bool = False


_INPUTS: dict[str, Callable[[Path], Structures]] = {
    "6W8H": lambda data: periodic_frame(data / "structures/6W8H.xyz"),
    "1C17": lambda data: molecules(data / "structures/1C17.pdb"),
    "water-box": lambda data: periodic_frame(data / "water.xyz", 8),
    "fcc": lambda _: fcc(50),
    "conformers-13": lambda data: molecules(data / "conformers/13.xyz"),
    "conformers-28": lambda data: molecules(data / "conformers/28.xyz"),
    "conformers-50": lambda data: molecules(data / "conformers/50.xyz"),
}
CPU_CASES = {f"{name}-float64": Case(load, LISTS, torch.float64, True) for name, load in _INPUTS.items()}
GPU_CASES = {
    **{name: Case(_INPUTS[name], against_peers=True) for name in ("6W8H", "1C17")},
    "fcc": Case(_INPUTS["fcc"], (*LISTS, "captured list with by_second"), against_peers=True),
    "water-box": Case(_INPUTS["water-box"], (*LISTS, "half list", "64 nearest", "Verlet step"), against_peers=True),
    **{name: CPU_CASES[name] for name in ("water-box-float64", "fcc-float64")},
    "fcc-256x500": Case(lambda _: copies(fcc(5), 256)),
    "fcc-256x108": Case(lambda _: copies(fcc(3), 256), tuple(f"captured {form}" for form in LISTS)),
    "fcc-10M": Case(lambda _: fcc(136)),
    "fcc-shuffled": Case(lambda _: shuffled(fcc(50))),
    "conformers-13": Case(_INPUTS["conformers-13"]),
    "1C17+conformers-13": Case(lambda data: molecules(data / "structures/1C17.pdb", data / "conformers/13.xyz")),
}
CASES = GPU_CASES | CPU_CASES
ROW_CASES = ("1C17-rows", "one-segment")


class Form(NamedTuple):
    call: Callable[[], object]
    check: Callable[[], float]
    n_bytes: int  # The size of the result.


def _rows_in(pairs: kmlip.Pairs, keep: Tensor | None = None) -> Callable[[int], Tensor]:
    def rows_of(atom: int) -> Tensor:
        mine = (pairs.first == atom if keep is None else (pairs.first == atom) & keep).nonzero()[:, 0]
        return torch.column_stack([pairs.second[mine], pairs.shifts[mine]])

    return rows_of


def _list_form(name: str, work: Structures, n_pairs: int) -> Form:
    by_second, half = name.endswith("by_second"), name.startswith("half")
    search = functools.partial(
        kmlip.neighbor_list, work.positions, CUTOFF, work.cell, None, work.batch, half=half, by_second=by_second
    )
    is_captured = name.startswith("captured") and work.positions.is_cuda
    call = replayed(functools.partial(search, max_pairs=n_pairs)) if is_captured else search

    def check() -> float:
        pairs = call()
        if by_second and not torch.equal(pairs.second[pairs.by_second.order], pairs.first):
            raise RuntimeError("the grouping by second is wrong")
        return work.expect_rows(_rows_in(pairs), (lambda atom, rows: rows[rows[:, 0] > atom]) if half else None)

    return Form(call, check, n_pairs * (PAIR_BYTES + 4 * by_second) // (2 if half else 1))


def _nearest_form(work: Structures, k: int) -> Form:
    species = torch.zeros_like(work.positions[:, 0], dtype=torch.int64)
    call = functools.partial(kmlip.nearest_neighbors, work.positions, CUTOFF, k, work.cell, species=species)

    def check() -> float:
        table = call()
        return work.expect_rows(
            lambda atom: torch.column_stack([table.indices[atom], table.shifts[atom]])[table.indices[atom] >= 0],
            lambda _, rows: rows[:k],
        )

    return Form(call, check, len(species) * k * (PAIR_BYTES + 3 * work.positions.element_size()))


def _verlet_form(work: Structures) -> Form:
    verlet = kmlip.VerletList(CUTOFF, skin=1.0, by_second=False)
    verlet(work.positions + 0.2 * torch.rand_like(work.positions), work.cell)
    call = functools.partial(verlet, work.positions, work.cell)

    def check() -> float:
        pairs, exact = call(), work.to(work.positions.device, torch.float64)
        if verlet.rebuilt:
            raise RuntimeError("the Verlet step searched again")
        within = kmlip.pair_vectors(exact.positions, pairs, exact.cell).norm(dim=1) < CUTOFF
        return work.expect_rows(_rows_in(pairs, within))

    return Form(call, check, work.positions.nbytes)


def search_trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    case = CASES[name]
    loaded = case.load(options.data)
    work = loaded.to(options.device, case.dtype)
    n_pairs = len(kmlip.neighbor_list(work.positions, CUTOFF, work.cell, None, work.batch, by_second=False).first)
    sizes = (len(work.positions), n_pairs, 0, 0)
    for kernel in case.forms:
        if kernel == "64 nearest":
            form = _nearest_form(work, 64)
        else:
            form = _verlet_form(work) if kernel == "Verlet step" else _list_form(kernel, work, n_pairs)
        yield Trial(name, kernel, "kmlip", case.dtype, sizes, work.positions.nbytes + form.n_bytes, 0, *form[:2])
    if case.against_peers and not options.no_peers:
        exact = loaded.to(options.device, torch.float64)
        n_bytes = work.positions.nbytes + n_pairs * PAIR_BYTES
        for peer in installed_peers(exact):
            check = functools.partial(exact.expect_rows, peer.rows_of())
            yield Trial(name, "list", peer.name, torch.float64, sizes, n_bytes, 0, peer.search_all, check)


def trials(name: str, options: argparse.Namespace) -> Iterator[Trial]:
    if name == "1C17-rows":
        positions = _INPUTS["1C17"](options.data).positions.to(options.device)
        found = gather_trials(name, kmlip.neighbor_list(positions, CUTOFF).by_second, 128)
    elif name == "one-segment":
        found = one_segment_trials(name, 84_751, 194, options.device)
    else:
        found = search_trials(name, options)
    yield from (trial for trial in found if trial.implementation == "kmlip" or not options.no_peers)


BENCHMARK = driver.Benchmark(
    __doc__,
    {"cuda": [*GPU_CASES, *ROW_CASES], "cpu": CPU_CASES},
    [name for name in [*CASES, *ROW_CASES] if not name.startswith(("fcc", "one-segment"))],
    trials,
    verdicts,
)

if __name__ == "__main__":
    driver.main(BENCHMARK, None)
