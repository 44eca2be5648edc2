"""gather_rows and segment_sum beside torch's own operators."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import kmlip
from harness.driver import Trial
from harness.measure import checked_error


def _checked(call: Callable[[], Tensor], expected: Callable[[], Tensor]) -> float:
    return checked_error("the result", call(), expected(), 1e-5)


def _trials(
    names: tuple[str, str],
    rows: Tensor,
    n_segments: int,
    calls: dict[str, Callable[[], Tensor]],
    expected: Callable[[], Tensor],
) -> Iterator[Trial]:
    sizes = (n_segments, len(rows), 0, rows.shape[1])
    n_bytes = rows.nbytes * (1 + n_segments / len(rows))
    for name, call in calls.items():
        yield Trial(*names, name, rows.dtype, sizes, n_bytes, 0, call, functools.partial(_checked, call, expected))


def gather_trials(workload: str, segments: kmlip.Segments, n_columns: int) -> Iterator[Trial]:
    ids = segments.ids
    values = torch.randn(segments.n, n_columns, device=ids.device)
    weights = torch.randn(len(ids), n_columns, device=ids.device)
    forward: dict[str, Callable[[], Tensor]] = {
        "kmlip": lambda: kmlip.gather_rows(values, segments),
        "torch": lambda: values.index_select(0, ids),
    }
    yield from _trials((workload, "gather_rows"), weights, segments.n, forward, lambda: values[ids])

    values.requires_grad_()
    ours, theirs = (call() for call in forward.values())

    def deterministic_backward() -> Tensor:
        before = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(True)
        try:
            return torch.autograd.grad(theirs, values, weights, retain_graph=True)[0]
        finally:
            torch.use_deterministic_algorithms(before)

    yield from _trials(
        (workload, "gather_rows backward"),
        weights,
        segments.n,
        {
            "kmlip": lambda: torch.autograd.grad(ours, values, weights, retain_graph=True)[0],
            "torch": deterministic_backward,
        },
        lambda: torch.zeros_like(values, dtype=torch.float64).index_add(0, ids, weights.double()),
    )


def one_segment_trials(workload: str, n_rows: int, n_columns: int, device: torch.device) -> Iterator[Trial]:
    rows = torch.randn(n_rows, n_columns, device=device)
    segments = kmlip.Segments(torch.zeros(n_rows, dtype=torch.int64, device=device), 1)
    calls: dict[str, Callable[[], Tensor]] = {
        "kmlip": lambda: kmlip.segment_sum(rows, segments),
        "torch": lambda: rows.sum(0),
    }
    yield from _trials((workload, "segment_sum"), rows, 1, calls, lambda: rows.double().sum(0))
