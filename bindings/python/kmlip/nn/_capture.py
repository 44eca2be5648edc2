"""A whole training step, neighbour search included, as one GPU graph."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from kmlip._neighbors import neighbor_list
from kmlip._pairs import Pairs
from kmlip.nn._padding import HEADROOM, PaddedBatch

Loss = Callable[[Mapping[str, Tensor], Pairs], Tensor | Sequence[Tensor]]


class CapturedStep:
    """Searches, computes a loss, and takes an optimiser step, over batches of any size.

    Batches are padded to capacities that grow as needed. A step with more pairs than fit leaves the weights and the
    optimiser untouched, and is done again at a larger capacity. On a CPU the same padded step runs with no graph.

    Args:
        loss_of: Takes the padded batch and its pairs, and returns the loss, or the loss and other tensors. It is
            called only to record the graph, so it must read nothing from the device.
        optimizer: Adam or AdamW with `fused=True`. On a GPU its learning rates become tensors, so schedulers work.
        cutoff: Of the search.
    """

    def __init__(self, loss_of: Loss, optimizer: torch.optim.Adam, cutoff: float) -> None:
        if not isinstance(optimizer, torch.optim.Adam) or not all(group["fused"] for group in optimizer.param_groups):
            raise ValueError(
                f"optimizer must be Adam or AdamW with fused=True, which can skip a step on the device; got {optimizer}"
            )
        self._loss_of, self._optimizer, self._cutoff = loss_of, optimizer, cutoff
        self._device: torch.device = optimizer.param_groups[0]["params"][0].device
        self._rates: dict[int, Tensor] = {}
        self._recorded: list[object] = []
        self._results: tuple[Pairs, Tensor, list[Tensor]]
        self._start_afresh()

    def __call__(self, per_atom: Mapping[str, Tensor], per_system: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns what `loss_of` does, detached. A loss that is not finite takes no step.

        Args:
            per_atom: `numbers`, `positions`, `batch` and any labels, on any device.
            per_system: Any labels, and `cell` and `pbc` where systems are periodic. At least one tensor.
        """
        try:
            if self._batch.fill(per_atom, per_system):
                self._make_room(len(self._search(None).first))
            while True:
                pairs, outcome, outputs = self._run() if self._device.type == "cuda" else self._step()
                status, count = outcome.tolist()
                if count <= self._max_pairs:
                    break
                self._make_room(count)
        except BaseException:
            # The graph may point into buffers that were replaced, and the new capacities may not fit in memory.
            self._start_afresh()
            raise
        if status:
            self._search(None)  # It meets the same fault, and names the culprit.
            pairs.check()
        return [output.clone() for output in outputs]

    def _start_afresh(self) -> None:
        self._graph: torch.cuda.CUDAGraph | None = None
        self._batch = PaddedBatch(self._device)
        self._max_pairs = 0

    def _make_room(self, n_pairs: int) -> None:
        self._max_pairs = max(self._max_pairs, math.ceil(HEADROOM * n_pairs), 1)
        self._graph = None

    def _search(self, max_pairs: int | None) -> Pairs:
        batch = self._batch.tensors
        where = (batch["positions"], self._cutoff, batch.get("cell"), batch.get("pbc"), batch["batch"])
        return neighbor_list(*where, species=batch["numbers"], n_systems=self._batch.max_systems, max_pairs=max_pairs)

    def _step(self, rehearsal: bool = False) -> tuple[Pairs, Tensor, list[Tensor]]:
        self._optimizer.zero_grad()
        pairs = self._search(self._max_pairs)
        with torch.enable_grad():
            outputs = self._loss_of({name: tensor.detach() for name, tensor in self._batch.tensors.items()}, pairs)
            outputs = [outputs] if isinstance(outputs, Tensor) else outputs
            outputs[0].backward()
        # A fused optimiser reads this attribute, which GradScaler sets in the same way.
        vars(self._optimizer)["found_inf"] = ((pairs.status != 0) | ~outputs[0].isfinite() | rehearsal).float()
        try:
            self._optimizer.step()
        finally:
            del vars(self._optimizer)["found_inf"]
        return pairs, torch.stack([pairs.status.long(), pairs.count]), [output.detach() for output in outputs]

    def _run(self) -> tuple[Pairs, Tensor, list[Tensor]]:
        with torch.cuda.device(self._device):
            settings = self._settings()
            if self._graph is None or settings != self._recorded:
                self._graph = None  # Frees its memory for the next.
                self._graph, self._recorded = self._record(), self._settings()
            self._graph.replay()
        return self._results

    def _settings(self) -> list[object]:
        """What a graph holds by value or by address. Learning rates move to tensors, which it reads anew."""
        settings: list[object] = []
        for index, group in enumerate(self._optimizer.param_groups):
            if index not in self._rates:
                self._rates[index] = torch.zeros((), dtype=torch.float32, device=self._device)
            if group["lr"] is not self._rates[index]:
                group["lr"] = self._rates[index].fill_(float(group["lr"]))
            group["capturable"] = True
            settings += [group[name] for name in ("betas", "eps", "weight_decay", "amsgrad", "maximize")]
            for parameter in group["params"]:
                moment = self._optimizer.state.get(parameter, {}).get("exp_avg", parameter)
                settings.append((parameter.data_ptr(), parameter.requires_grad, moment.data_ptr()))
        return settings

    def _record(self) -> torch.cuda.CUDAGraph:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        for group in self._optimizer.param_groups:
            for parameter in group["params"]:
                _renew_accumulator(parameter)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._results = self._step(rehearsal=True)
        with torch.cuda.graph(graph, stream=stream):
            self._results = self._step()
        torch.cuda.current_stream().wait_stream(stream)
        return graph


def _renew_accumulator(parameter: Tensor) -> None:
    """A tensor that the caller keeps, such as a validation loss, ties the parameter's AccumulateGrad node to its own
    stream, which a capture may not touch. Torch forgets that node when the dtype changes."""
    values = parameter.data
    parameter.data = values.new_empty(0, dtype=torch.float32 if values.dtype == torch.float64 else torch.float64)
    parameter.data = values
