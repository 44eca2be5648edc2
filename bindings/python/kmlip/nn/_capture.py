"""A training step whose neighbour search, loss and gradients are one GPU graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._ops.neighbors.pair_list import neighbor_list
from kmlip._ops.pairs import Pairs
from kmlip.nn._padded_batch import HEADROOM, PaddedBatch
from kmlip.nn._surroundings import Snapshot, Surroundings

Loss = Callable[[Mapping[str, Tensor], Pairs], Tensor | Sequence[Tensor]]


class _Gradients(NamedTuple):
    """What one pass through the loss leaves. A graph's replay fills the same tensors again."""

    pairs: Pairs
    outputs: list[Tensor]
    by_parameter: list[Tensor | None]
    is_unusable: Tensor  # 1.0 where the optimiser must not take them.
    outcome: Tensor  # That flag, the list's status and its count, for the host to read at once.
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
        cutoff: Of the search.
    """

    def __init__(self, loss_of: Loss, optimizer: torch.optim.Adam, cutoff: float) -> None:
        if not isinstance(optimizer, torch.optim.Adam) or not all(group["fused"] for group in optimizer.param_groups):
            raise ValueError(
                f"optimizer must be Adam or AdamW with fused=True, which can skip a step on the device; got {optimizer}"
            )
        self._loss_of, self._optimizer, self._cutoff = loss_of, optimizer, cutoff
        self._device = self._parameters()[0].device
        self._surroundings: Surroundings | None = None
        self._recorded_for: list[object] = []
        self._start_afresh()

    def __call__(self, per_atom: Mapping[str, Tensor], per_system: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns what `loss_of` does, detached. A loss that is not finite takes no step, and changes no buffer.

        Args:
            per_atom: `numbers`, `positions`, `batch` and any labels, on any device.
            per_system: Any labels, and `cell` and `pbc` where systems are periodic. At least one tensor.
        """
        try:
            if self._batch.fill(per_atom, per_system):
                self._make_room(self._search(None)._length)
            while True:
                gradients = self._replay() if self._device.type == "cuda" else self._compute(self._watch())
                self._optimize(gradients)
                is_unusable, status, count = gradients.outcome.tolist()
                if is_unusable:
                    gradients.state_before.restore()
                if count <= self._max_pairs:
                    break
                self._make_room(count)
        except BaseException:
            # The graph may point into buffers that were replaced, and the new capacities may not fit in memory.
            self._start_afresh()
            raise
        if status:
            self._search(None)  # It meets the same fault, and names the culprit.
            gradients.pairs.check()
        return [output.clone() for output in gradients.outputs]

    def _start_afresh(self) -> None:
        self._recording: tuple[torch.cuda.CUDAGraph, _Gradients] | None = None
        self._batch = PaddedBatch(self._device)
        self._max_pairs = 0

    def _make_room(self, n_pairs: int) -> None:
        self._max_pairs = max(self._max_pairs, math.ceil(HEADROOM * n_pairs), 1)
        self._recording = None

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._optimizer.param_groups for parameter in group["params"]]

    def _search(self, max_pairs: int | None) -> Pairs:
        batch = self._batch.tensors
        where = (batch["positions"], self._cutoff, batch.get("cell"), batch.get("pbc"), batch["batch"])
        return neighbor_list(*where, species=batch["numbers"], n_systems=self._batch.max_systems, max_pairs=max_pairs)

    def _watch(self) -> Surroundings:
        if self._surroundings is None or self._surroundings.has_changed():
            self._surroundings = Surroundings(self._loss_of)
        return self._surroundings

    def _compute(self, surroundings: Surroundings) -> _Gradients:
        state_before = surroundings.snapshot(self._device)
        self._optimizer.zero_grad()
        pairs = self._search(self._max_pairs)
        with torch.enable_grad():
            outputs = self._loss_of({name: tensor.detach() for name, tensor in self._batch.tensors.items()}, pairs)
            outputs = [outputs] if isinstance(outputs, Tensor) else outputs
            outputs[0].backward()
        surroundings.find_constants(state_before)
        is_unusable = (pairs.status != 0) | ~outputs[0].isfinite().reshape(())
        return _Gradients(
            pairs,
            [output.detach() for output in outputs],
            [parameter.grad for parameter in self._parameters()],
            is_unusable.float(),
            torch.stack([is_unusable, pairs.status, pairs.count]),
            state_before,
        )

    def _optimize(self, gradients: _Gradients) -> None:
        for parameter, gradient in zip(self._parameters(), gradients.by_parameter, strict=True):
            if parameter.grad is not gradient:  # The caller may have called zero_grad since the recording.
                parameter.grad = gradient
        # A fused optimiser reads this attribute, which GradScaler sets in the same way.
        vars(self._optimizer)["found_inf"] = gradients.is_unusable
        try:
            self._optimizer.step()
        finally:
            del vars(self._optimizer)["found_inf"]

    def _replay(self) -> _Gradients:
        with torch.cuda.device(self._device):
            parameters: list[object] = [(item.data_ptr(), item.requires_grad) for item in self._parameters()]
            is_stale = self._surroundings is None or self._surroundings.has_changed()
            if self._recording is None or is_stale or parameters != self._recorded_for:
                self._recording = None  # Frees its memory for the next.
                self._recording, self._recorded_for = self._record(), parameters
            graph, gradients = self._recording
            graph.replay()
        return gradients

    def _record(self) -> tuple[torch.cuda.CUDAGraph, _Gradients]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        for parameter in self._parameters():
            _renew_accumulator(parameter)
        stream.wait_stream(torch.cuda.current_stream())
        rehearsed = self._watch()
        with torch.cuda.stream(stream):
            self._compute(rehearsed).state_before.restore_for_capture()  # First uses cannot be captured.
        with torch.cuda.graph(graph, stream=stream):
            gradients = self._compute(Surroundings(self._loss_of, rehearsed))
            gradients.state_before.repeat_assignments_as_copies()
        torch.cuda.current_stream().wait_stream(stream)
        self._surroundings = Surroundings(self._loss_of)  # With whatever loss_of itself has replaced.
        return graph, gradients


def _renew_accumulator(parameter: Tensor) -> None:
    """A tensor that the caller keeps, such as a validation loss, ties the parameter's AccumulateGrad node to its own
    stream, which a capture may not touch. Torch forgets that node when the dtype changes."""
    values = parameter.data
    parameter.data = values.new_empty(0, dtype=torch.float32 if values.dtype == torch.float64 else torch.float64)
    parameter.data = values
