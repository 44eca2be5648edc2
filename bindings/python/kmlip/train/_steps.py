"""The loop of optimiser steps."""

import contextlib
import itertools
import math
import random
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kmlip._ops.pairs import Pairs
from kmlip.data import Batch, DataError, Frames
from kmlip.data._frames import Arrays
from kmlip.nn import CapturedStep
from kmlip.train._calling import cutoff_of, potential_in, takes_stress, weight_of
from kmlip.train._loss import Loss
from kmlip.train._probes import Probes
from kmlip.train._ranks import own_share, with_shared_gradients
from kmlip.train._settings import Settings

_WARM_UP_SHARE = 0.02
_PER_ATOM = ("numbers", "positions", "batch", "forces")

_Gathered = tuple[Batch, Tensor | None]  # The arguments of Loss.


def adam_for(model: nn.Module, settings: Settings) -> torch.optim.Adam:
    """Each group has its `share` of the learning rate. The weights are told by name, which hippynn's layers share."""
    by_share: dict[float, list[Tensor]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            by_share.setdefault(settings.interaction_rate if name.endswith("int_weights") else 1.0, []).append(weight)
    groups = [{"params": weights, "share": share} for share, weights in by_share.items()]
    return torch.optim.Adam(groups, betas=(0.9, settings.beta2), fused=True)


def shuffled_batches(n_frames: int, size: int, seed: int) -> Iterator[list[int]]:
    """Yields batches forever. Every frame is used once before any is used again."""
    generator = random.Random(seed)
    size = min(size, n_frames)
    waiting: list[int] = []
    while True:
        if len(waiting) < size:
            waiting = generator.sample(range(n_frames), n_frames) + waiting
        yield [waiting.pop() for _ in range(size)]


class Stepper:
    """Takes Adam steps with a warm-up and a cosine decay. With `capture`, each is one GPU graph."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Adam,
        frames: Frames,
        probes: Probes,
        settings: Settings,
        capture: bool,
    ) -> None:
        self._model, self._optimizer, self._frames, self._probes = model, optimizer, frames, probes
        self._settings = settings
        self.with_stress = settings.stress_weight > 0 and bool(frames._has_stress().any())
        if self.with_stress and not takes_stress(model):
            raise DataError("the frames have a stress, but the model takes no stress=; pass stress_weight=0")
        self._with_cells = self.with_stress or (capture and bool(frames._per_frame("pbc").any()))
        loss = self._loss = with_shared_gradients(Loss(model, probes, settings, self.with_stress))

        # This must not refer to self, since CapturedStep watches all that it can reach.
        def padded_loss(padded: Mapping[str, Tensor], pairs: Pairs) -> Any:
            fields: dict[str, Any] = {name: padded.get(name) for name in Batch._fields}
            return loss(Batch(**fields), padded.get("isolated_counts"), pairs)

        self.captured = CapturedStep(padded_loss, optimizer, cutoff_of(model)) if capture else None

    def steps(self, n_done: int = 0, warm_up_start: int = 0) -> Generator[list[Tensor], None, None]:
        """Yields what `Loss` returns."""
        settings = self._settings
        assert settings.batch_size is not None
        batches = enumerate(shuffled_batches(len(self._frames), settings.batch_size, settings.seed))
        gathered = itertools.starmap(self._gather, itertools.islice(batches, n_done, settings.steps))
        prepared = gathered if self.captured is None else itertools.starmap(self._by_length, gathered)
        upcoming: list[Any] = list(itertools.islice(prepared, 1))

        def prepare_next() -> None:
            upcoming.extend(itertools.islice(prepared, 1))
            if upcoming and self.captured is not None:
                self.captured._stage(*upcoming[0])

        with self._core_bypassed():
            for step in range(n_done, settings.steps):
                warmed = min((step + 1 - warm_up_start) / (_WARM_UP_SHARE * (settings.steps - warm_up_start)), 1)
                rate = settings.learning_rate * (warmed * (1 + math.cos(math.pi * step / settings.steps)) / 2)
                for group in self._optimizer.param_groups:
                    group["lr"] = group["share"] * rate
                if self.captured is None:
                    yield self._eager_step(upcoming.pop(), prepare_next)
                else:
                    yield self.captured(*upcoming.pop(), meanwhile=prepare_next)

    @contextlib.contextmanager
    def _core_bypassed(self) -> Iterator[None]:
        core = getattr(potential_in(self._model), "core", None) if self._settings.core else None
        try:
            if core is not None:
                core.is_bypassed = True
            yield
        finally:
            if core is not None:
                core.is_bypassed = False

    def _gather(self, step: int, indices: list[int]) -> _Gathered:
        frames, weight = own_share(self._frames[indices]), weight_of(self._model)
        device = weight.device if self.captured is None else torch.device("cpu")
        arrays = Arrays.joined([*self._probes.systems(step), frames._arrays()])
        batch = arrays.batch(weight.dtype, device, self._with_cells)
        if not self._probes.isolated:
            return batch, None
        counts = np.pad(frames._counts(self._probes.isolated), [(len(arrays.sizes) - len(frames), 0), (0, 0)])
        return batch, torch.from_numpy(counts).to(device)

    def _eager_step(self, gathered: _Gathered, prepare_next: Callable[[], None]) -> list[Tensor]:
        loss, squares = self._loss(*gathered)
        self._optimizer.zero_grad()
        # Naming the weights spares the gradient of the positions, which costs a pass over the pairs in every layer.
        loss.backward(inputs=[weight for group in self._optimizer.param_groups for weight in group["params"]])
        self._optimizer.step()
        prepare_next()
        return [loss.detach(), squares]

    def _by_length(self, batch: Batch, counts: Tensor | None) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The arguments of a captured step: the tensors with a row for each atom, and for each system."""
        fields = batch._asdict()
        fields.update(isolated_counts=counts, stress=batch.stress if self.with_stress else None)
        per_atom = {name: fields.pop(name) for name in _PER_ATOM}
        per_system = {name: values for name, values in fields.items() if values is not None}
        return per_atom, per_system
