"""Trains a potential on energies and forces, and reports its errors."""

import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import tqdm

import kmlip
from common.frames import Batch, DataError, Frame, Predict, collate, shuffled_batches
from common.ranks import own_rank, own_share, summed, with_shared_gradients
from kmlip._base.storage import write_whole

_N_REPORTS = 20
_WARM_UP_SHARE = 0.02


class Settings(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float
    energy_weight: float
    seed: int
    dtype: torch.dtype
    device: torch.device
    captured_cutoff: float | None = None  # Where given, each step is one GPU graph, with a search at this cutoff.


class Errors(NamedTuple):
    """Root mean squares, in thousandths of the labels' units."""

    energy_per_atom: float
    force: float

    def __str__(self) -> str:
        return f"{self.energy_per_atom:8.2f} meV/atom {self.force:8.1f} meV/Å"


class Report(NamedTuple):
    step: int
    train: Errors  # Over the batches since the last report.
    test: Errors


def squared_errors(predict: Predict, batch: Batch) -> Tensor:
    """A 2 × 2 tensor: the summed squared errors of the energy per atom and of the forces, then their term counts."""
    energy, forces = predict(batch)
    per_atom = (energy - batch.energy) / batch.sizes.clamp(min=1)
    sums = torch.stack([per_atom.square().sum(), (forces - batch.forces).square().sum()])
    return torch.stack([sums, torch.stack([batch.sizes.count_nonzero(), 3 * batch.sizes.sum()])])


def _errors_of(squares: Tensor) -> Errors:
    return Errors(*(1000 * (squares[0] / squares[1]).sqrt()).tolist())


@torch.no_grad()
def evaluate(predict: Predict, frames: Sequence[Frame], settings: Settings) -> Errors:
    frames = own_share(frames)
    parts = (frames[start : start + settings.batch_size] for start in range(0, len(frames), settings.batch_size))
    squares = [squared_errors(predict, collate(part, settings.dtype, settings.device)) for part in parts]
    return _errors_of(summed(sum(squares, torch.zeros(2, 2, dtype=torch.float64, device=settings.device))))


def _stepper(
    predict: Predict, optimizer: torch.optim.Adam, periodic: bool, settings: Settings
) -> Callable[[Sequence[Frame]], list[Tensor]]:
    def loss_of(batch: Batch) -> tuple[Tensor, Tensor]:
        squares = summed(squared_errors(predict, batch))
        # Add 1e-12, because the square root has no derivative at 0 and isolated atoms have a force error of exactly 0.
        energy_error, force_error = (squares[0] / squares[1] + 1e-12).sqrt()
        return settings.energy_weight * energy_error + force_error, squares

    def eager(frames: Sequence[Frame]) -> list[Tensor]:
        loss, squares = loss_of(collate(frames, settings.dtype, settings.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return [loss.detach(), squares.detach()]

    if settings.captured_cutoff is None:
        return eager

    def padded_loss(padded: Mapping[str, Tensor], pairs: kmlip.Pairs) -> tuple[Tensor, Tensor]:
        fields: dict[str, Any] = {name: padded.get(name) for name in Batch._fields}
        return loss_of(Batch(**fields)._replace(pairs=pairs))

    step = kmlip.nn.CapturedStep(padded_loss, optimizer, settings.captured_cutoff)

    def captured(frames: Sequence[Frame]) -> list[Tensor]:
        batch = collate(frames, settings.dtype, torch.device("cpu"), with_cells=periodic)._asdict()
        per_atom = {name: batch.pop(name) for name in ("numbers", "positions", "batch", "forces")}
        return step(per_atom, {name: value for name, value in batch.items() if value is not None})

    return captured


def adam_for(parameters: Iterable[Tensor]) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, fused=True)


def training_steps(
    predict: Predict, optimizer: torch.optim.Adam, frames: Sequence[Frame], settings: Settings, n_done: int = 0
) -> Iterator[tuple[Tensor, Tensor]]:
    """Takes Adam steps with a warm-up and a cosine decay. Yields each loss and its squared errors."""

    def rate_at(step: int) -> float:
        warmed = min((step + 1) / (_WARM_UP_SHARE * settings.steps), 1)
        return warmed * (1 + math.cos(math.pi * step / settings.steps)) / 2

    (group,) = optimizer.param_groups
    predict = with_shared_gradients(predict, group["params"])
    take_step = _stepper(predict, optimizer, any(frame.pbc.any() for frame in frames), settings)
    batches = enumerate(shuffled_batches(frames, settings.batch_size, settings.seed))
    for step, batch in itertools.islice(batches, n_done, settings.steps):
        group["lr"] = settings.learning_rate * rate_at(step)
        loss, squares = take_step(own_share(batch))
        yield loss, squares


def train(
    predict: Predict,
    optimizer: torch.optim.Adam,
    train_frames: Sequence[Frame],
    test_frames: Sequence[Frame],
    settings: Settings,
    n_done: int,
) -> Iterator[Report]:
    """Shows progress, and yields a report at intervals and after the last step."""
    print(f"{'step':>7} {'training RMSE':>32}   {'test RMSE':>32}", flush=True)
    steps = training_steps(predict, optimizer, train_frames, settings, n_done)
    progress = tqdm(steps, initial=n_done, total=settings.steps, leave=False, disable=True if own_rank() else None)
    interval = math.ceil(settings.steps / _N_REPORTS)
    recent = []
    for step, (_, squares) in enumerate(progress, start=n_done + 1):
        recent.append(squares)
        if step % interval and step < settings.steps:
            continue
        report = Report(step, _errors_of(torch.stack(recent).sum(0)), evaluate(predict, test_frames, settings))
        recent.clear()
        with tqdm.external_write_mode():
            print(f"{step:7} {report.train}   {report.test}", flush=True)
        if not all(map(math.isfinite, (*report.train, *report.test))):
            raise DataError(f"training diverged by step {step}; try a smaller --learning-rate")
        yield report


def plot_learning_curve(reports: Sequence[Report], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    steps = [report.step for report in reports]
    for kind, label in enumerate(["energy RMSE (meV/atom)", "force RMSE (meV/Å)"]):
        panel = figure.add_subplot(1, 2, kind + 1, xlabel="step", ylabel=label, yscale="log")
        panel.plot(steps, [report.train[kind] for report in reports], ".-", label="training")
        panel.plot(steps, [report.test[kind] for report in reports], ".-", label="test")
        panel.grid(which="both", alpha=0.3)
        panel.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    write_whole(path, picture.getbuffer())
