"""Trains a potential on energies and forces, and reports its errors."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import tqdm

from common.frames import Batch, DataError, Frame, collate, shuffled_batches

Predict = Callable[[Batch], tuple[Tensor, Tensor]]  # Energies and forces.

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
    """The sums of squares for the energy per atom and for the forces, and below them their numbers of terms."""
    energy, forces = predict(batch)
    sums = torch.stack([((energy - batch.energy) / batch.sizes).square().sum(), (forces - batch.forces).square().sum()])
    return torch.stack([sums, sums.new_tensor([energy.numel(), forces.numel()])])


def _errors_of(squares: Tensor) -> Errors:
    return Errors(*(1000 * (squares[0] / squares[1]).sqrt()).tolist())


@torch.no_grad()
def evaluate(predict: Predict, frames: Sequence[Frame], settings: Settings) -> Errors:
    parts = (frames[start : start + settings.batch_size] for start in range(0, len(frames), settings.batch_size))
    squares = [squared_errors(predict, collate(part, settings.dtype, settings.device)) for part in parts]
    return _errors_of(torch.stack(squares).sum(0))


def training_steps(
    predict: Predict, parameters: Sequence[Tensor], frames: Sequence[Frame], settings: Settings
) -> Iterator[tuple[Tensor, Tensor]]:
    """Takes Adam steps with a warm-up and a cosine decay. Yields each loss and its squared errors."""

    def rate_at(step: int) -> float:
        warmed = min((step + 1) / (_WARM_UP_SHARE * settings.steps), 1)
        return warmed * (1 + math.cos(math.pi * step / settings.steps)) / 2

    optimizer = torch.optim.Adam(parameters, settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_at)
    batches = shuffled_batches(frames, settings.batch_size, settings.seed)
    for _ in range(settings.steps):
        squares = squared_errors(predict, collate(next(batches), settings.dtype, settings.device))
        # The root has no derivative at 0, which is the force error of isolated atoms.
        energy_error, force_error = (squares[0] / squares[1] + 1e-12).sqrt()
        loss = settings.energy_weight * energy_error + force_error
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss.detach(), squares.detach()


def train(
    predict: Predict,
    parameters: Sequence[Tensor],
    train_frames: Sequence[Frame],
    test_frames: Sequence[Frame],
    settings: Settings,
) -> Iterator[Report]:
    """Shows progress, and yields a report at intervals and after the last step."""
    print(f"{'step':>7} {'training RMSE':>32}   {'test RMSE':>32}", flush=True)
    steps = training_steps(predict, parameters, train_frames, settings)
    interval = math.ceil(settings.steps / _N_REPORTS)
    recent = []
    for step, (_, squares) in enumerate(tqdm(steps, total=settings.steps, leave=False, disable=None), start=1):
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
    figure.savefig(path, dpi=120)
