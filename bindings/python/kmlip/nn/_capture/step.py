"""A training step whose neighbour search, loss and gradients are one GPU graph."""

import contextlib
import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._ops.neighbors.pair_list import neighbor_list
from kmlip._ops.pairs import Pairs
from kmlip.nn._capture.backward import backward_except_to
from kmlip.nn._capture.external_state import ExternalState, Snapshot
from kmlip.nn._capture.padded_batch import HEADROOM, PaddedBatch

Loss = Callable[[Mapping[str, Tensor], Pairs], Tensor | Sequence[Tensor]]


class _StepResults(NamedTuple):
    """The results of one search, loss and backward pass. Replaying a graph writes to the same tensors again."""

    pairs: Pairs
    outputs: list[Tensor]
    parameter_grads: list[Tensor | None]
    is_unusable: Tensor  # 1.0 if the optimiser must skip this step, and otherwise 0.0.
    outcome: Tensor  # is_unusable and the list's status and count, stacked so that the host reads only once.
    state_before: Snapshot


class CapturedStep:
    """Searches, computes a loss, and takes an optimiser step, over batches of any size.

    Batches are padded to capacities that grow as needed. A step with more pairs than fit leaves the weights, the
    buffers and the optimiser untouched, and is done again at a larger capacity. On a CPU the same padded step runs with
    no graph.

    The optimiser's step follows the graph and is no part of it, so its settings may change at every step. The host
    enqueues it while the graph runs.

    Args:
        loss_of: Takes the padded batch and its pairs, and returns the loss, or the loss and other tensors. It is
            called only to record the graph, so it must read nothing from the device. The graph is recorded again when
            a module or tensor that it uses is replaced.
        optimizer: Adam or AdamW with `fused=True`.
        cutoff: The cutoff of the neighbour search.
    """

    def __init__(self, loss_of: Loss, optimizer: torch.optim.Adam, cutoff: float) -> None:
        if not isinstance(optimizer, torch.optim.Adam) or not all(group["fused"] for group in optimizer.param_groups):
            raise ValueError(
                f"optimizer must be Adam or AdamW with fused=True, which can skip a step on the device; got {optimizer}"
            )
        self._loss_of, self._optimizer, self._cutoff = loss_of, optimizer, cutoff
        self._device = self._parameters()[0].device
        self._external_state: ExternalState | None = None
        self._recorded_for: list[object] = []
        self._staged: tuple[Mapping[str, Tensor], Mapping[str, Tensor]] | None = None
        self._reset()

    def __call__(
        self,
        per_atom: Mapping[str, Tensor],
        per_system: Mapping[str, Tensor],
        *,
        meanwhile: Callable[[], object] | None = None,
    ) -> list[Tensor]:
        """Returns what `loss_of` does, detached. A loss that is not finite takes no step, and changes no buffer.

        Args:
            per_atom: `numbers`, `positions`, `batch` and any labels, on any device.
            per_system: Any labels, and `cell` and `pbc` where systems are periodic. It must not be empty.
            meanwhile: Called once while the device works, for instance to gather the next batch.
        """
        try:
            staged, self._staged = self._staged, None
            is_staged = staged is not None and staged[0] is per_atom and staged[1] is per_system
            if not is_staged and self._batch.fill(per_atom, per_system):
                self._grow_capacity(self._search(None)._length)
            while True:
                results = (
                    self._replay() if self._device.type == "cuda" else self._compute(self._current_external_state())
                )
                self._optimize(results)
                if meanwhile is not None:
                    meanwhile()
                    meanwhile = None
                is_unusable, status, count = results.outcome.tolist()
                if is_unusable:
                    results.state_before.restore()
                if is_unusable and self._staged is not None:  # A repeat or an error message needs this batch again.
                    self._staged = None
                    self._batch.fill(per_atom, per_system)
                if count <= self._max_pairs:
                    break
                self._grow_capacity(count)
        except BaseException:
            # The graph may point into buffers that were replaced, and the new capacities may not fit in memory.
            self._reset()
            raise
        if status:
            self._search(None)  # Without a capacity, the search raises an error that names the bad input.
            results.pairs.check()
        return [output.clone() for output in results.outputs]

    def _stage(self, per_atom: Mapping[str, Tensor], per_system: Mapping[str, Tensor]) -> None:
        """From `meanwhile`, queues the copies of the next batch behind this step, which shortens the gap after it.

        The next call must get these very mappings, unchanged. `loss_of` must return no view of its batch.
        """
        if self._batch.fits(per_atom, per_system):
            self._batch.fill(per_atom, per_system, waits=False)
            self._staged = per_atom, per_system

    def _reset(self) -> None:
        self._staged = None
        self._recording: tuple[torch.cuda.CUDAGraph, _StepResults] | None = None
        self._batch = PaddedBatch(self._device)
        self._max_pairs = 0

    def _grow_capacity(self, n_pairs: int) -> None:
        self._max_pairs = max(self._max_pairs, math.ceil(HEADROOM * n_pairs), 1)
        self._recording = None

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._optimizer.param_groups for parameter in group["params"]]

    def _search(self, max_pairs: int | None) -> Pairs:
        batch = self._batch.tensors
        where = (batch["positions"], self._cutoff, batch.get("cell"), batch.get("pbc"), batch["batch"])
        return neighbor_list(*where, species=batch["numbers"], n_systems=self._batch.max_systems, max_pairs=max_pairs)

    def _current_external_state(self) -> ExternalState:
        if self._external_state is None or self._external_state.has_changed():
            self._external_state = ExternalState(self._loss_of)
        return self._external_state

    def _compute(self, external_state: ExternalState) -> _StepResults:
        state_before = external_state.snapshot(self._device)
        self._optimizer.zero_grad()
        pairs = self._search(self._max_pairs)
        with torch.enable_grad():
            outputs = self._loss_of({name: tensor.detach() for name, tensor in self._batch.tensors.items()}, pairs)
            outputs = [outputs] if isinstance(outputs, Tensor) else outputs
            backward_except_to(self._batch.tensors["positions"], outputs[0])
        external_state.find_constants(state_before)
        is_unusable = (pairs.status != 0) | ~outputs[0].isfinite().reshape(())
        return _StepResults(
            pairs,
            [output.detach() for output in outputs],
            [parameter.grad for parameter in self._parameters()],
            is_unusable.float(),
            torch.stack([is_unusable, pairs.status, pairs.count]),
            state_before,
        )

    def _optimize(self, results: _StepResults) -> None:
        for parameter, gradient in zip(self._parameters(), results.parameter_grads, strict=True):
            if parameter.grad is not gradient:  # The caller may have called zero_grad since the recording.
                parameter.grad = gradient
        # A fused optimiser skips its step if `found_inf` is 1. GradScaler uses the same attribute.
        vars(self._optimizer)["found_inf"] = results.is_unusable
        try:
            self._optimizer.step()
        finally:
            del vars(self._optimizer)["found_inf"]

    def _replay(self) -> _StepResults:
        with torch.cuda.device(self._device):
            parameters: list[object] = [(item.data_ptr(), item.requires_grad) for item in self._parameters()]
            is_stale = self._external_state is None or self._external_state.has_changed()
            if self._recording is None or is_stale or parameters != self._recorded_for:
                self._recording = None  # Frees the old graph's memory before recording the new one.
                self._recording, self._recorded_for = self._record(), parameters
            graph, results = self._recording
            graph.replay()
        return results

    def _record(self) -> tuple[torch.cuda.CUDAGraph, _StepResults]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        for parameter in self._parameters():
            _renew_accumulator(parameter)
        stream.wait_stream(torch.cuda.current_stream())
        warm_up = self._current_external_state()
        with torch.cuda.stream(stream):
            # Run once outside the graph, since the setup that a first call does cannot be captured.
            self._compute(warm_up).state_before.restore_for_capture()
        with _without_garbage_collection(), torch.cuda.graph(graph, stream=stream):
            results = self._compute(ExternalState(self._loss_of, warm_up))
            results.state_before.repeat_assignments_as_copies()
        torch.cuda.current_stream().wait_stream(stream)
        self._external_state = ExternalState(self._loss_of)  # Look again, as loss_of may have replaced tensors.
        return graph, results


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The collector may free the graph of an earlier step, and freeing a graph during a capture breaks the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _renew_accumulator(parameter: Tensor) -> None:
    """Makes torch create a new AccumulateGrad node for the parameter, by changing its dtype and changing it back.

    A tensor that the caller keeps, such as a validation loss, keeps the old node alive. That node runs on the stream
    where it was made, which a capture may not use.
    """
    values = parameter.data
    parameter.data = values.new_empty(0, dtype=torch.float32 if values.dtype == torch.float64 else torch.float64)
    parameter.data = values
