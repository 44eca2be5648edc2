"""Labelled frames, their batches, and the reference energies that are fitted before training."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

import kmlip


class DataError(Exception):
    """A fault in the user's files or options, shown without a traceback."""


class Frame(NamedTuple):
    numbers: Tensor
    positions: Tensor
    cell: Tensor
    pbc: Tensor
    energy: Tensor
    forces: Tensor


class Batch(NamedTuple):
    """The first five fields are a model's arguments."""

    numbers: Tensor
    positions: Tensor  # Float64, like the cell, since rounding them would spoil their differences far from the origin.
    cell: Tensor | None
    pbc: Tensor | None
    batch: Tensor
    sizes: Tensor
    energy: Tensor  # Always float64.
    forces: Tensor
    pairs: kmlip.Pairs | None = None  # Set if the caller has already searched. The batch may then be padded.


Predict = Callable[[Batch], tuple[Tensor, Tensor]]  # Energies and forces.


def collate(frames: Sequence[Frame], dtype: torch.dtype, device: torch.device, with_cells: bool = False) -> Batch:
    numbers, positions, cells, pbcs, energies, forces = zip(*frames, strict=True)
    sizes = torch.tensor([len(atoms) for atoms in numbers])
    pbc = torch.stack(pbcs)
    periodic = with_cells or bool(pbc.any())
    return Batch(
        numbers=torch.cat(numbers).to(device),
        positions=torch.cat(positions).to(device),
        cell=torch.stack(cells).to(device) if periodic else None,
        pbc=pbc if periodic else None,
        batch=torch.repeat_interleave(sizes, output_size=int(sizes.sum())).to(device),
        sizes=sizes.to(device),
        energy=torch.stack(energies).to(device),
        forces=torch.cat(forces).to(device, dtype),
    )


def shuffled_batches(frames: Sequence[Frame], size: int, seed: int) -> Iterator[list[Frame]]:
    """Yields batches forever. Every frame is used once before any is used again."""
    generator = random.Random(seed)
    size = min(size, len(frames))
    waiting: list[Frame] = []
    while True:
        if len(waiting) < size:
            waiting = generator.sample(frames, len(frames)) + waiting
        yield [waiting.pop() for _ in range(size)]


def elements_of(frames: Iterable[Frame]) -> list[int]:
    return sorted({number for frame in frames for number in frame.numbers.tolist()})


def hold_out(frames: Sequence[Frame], fraction: float, seed: int) -> tuple[list[Frame], list[Frame]]:
    """Splits at random into training and test frames. Every element stays among the training frames."""
    n_test = max(round(fraction * len(frames)), 1)
    train: list[Frame] = []
    test: list[Frame] = []
    known: set[int] = set()
    for frame in random.Random(seed).sample(frames, len(frames)):
        elements = set(frame.numbers.tolist())
        (test if elements <= known and len(test) < n_test else train).append(frame)
        known |= elements
    if not test:
        raise DataError("too few frames to hold any out for testing; give more, or --test FILE")
    return train, test


def fit_reference_energies(frames: Sequence[Frame], elements: Sequence[int]) -> Tensor:
    """The least-squares energy of each element, in float64.

    Where the compositions cannot tell the elements apart, this is the solution of least norm.
    """
    known = torch.tensor(elements)
    counts = torch.stack([(frame.numbers.unsqueeze(1) == known).sum(0) for frame in frames]).double()
    energies = torch.stack([frame.energy for frame in frames]).unsqueeze(1)
    solution: Tensor = torch.linalg.lstsq(counts, energies, rcond=1e-10, driver="gelsd").solution
    return solution[:, 0]
