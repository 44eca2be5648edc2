"""Sets the energy of each element: exactly where an isolated atom is known, and by least squares elsewhere."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers, chemical_symbols
from numpy.typing import NDArray
from torch import nn

from kmlip.data import DataError, Frames
from kmlip.nn._model import Model
from kmlip.train._calling import results_of, weight_of
from kmlip.train._evaluation import comparisons, evaluating
from kmlip.train._probes import isolated_atoms

Floats = NDArray[np.float64]

_SAME_ENERGY = 1e-3
_LARGEST_BINDING = 30.0  # In eV for each atom. Tungsten has 8.9.
_ATOMS_PER_PART = 2**18
_FRAMES_TO_PREDICT = 500


def isolated_energies(isolated: Frames, given: Mapping[str | int, float]) -> dict[int, float]:
    """Of several frames of one element, those with the most room count: a stretched crystal may look isolated too."""
    energies = {atomic_numbers[str(symbol)]: energy for symbol, energy in given.items()}
    atoms = isolated._arrays()
    room = np.where(atoms.pbc.any(1), np.abs(np.linalg.det(atoms.cell)), np.inf)
    for number in set(atoms.numbers.tolist()) - set(energies):
        own = atoms.numbers == number
        found = atoms.energy[own & (room >= room[own].max())]
        if np.ptp(found) > _SAME_ENERGY:
            symbol = chemical_symbols[number]
            raise DataError(
                f"the isolated {symbol} atoms have energies from {found.min():.4f} to {found.max():.4f} eV; "
                f'choose one with --reference-energies "{symbol}=..."'
            )
        energies[number] = float(found[0])
    return dict(sorted(energies.items()))


def set_reference_energies(model: nn.Module, potential: Model, frames: Frames, isolated: Mapping[int, float]) -> None:
    """A reference energy of 0 marks a new element. Where some are not new, the fit is to what the model gets wrong."""
    elements = potential.elements.tolist()
    is_new = potential.reference_energies.cpu().numpy() == 0
    is_free = ~np.isin(elements, list(isolated))
    if is_new.all():
        known = np.array([isolated.get(number, 0.0) for number in elements])
        parts = ((part._counts(elements), part._per_frame("energy")) for part in frames._parts(_ATOMS_PER_PART))
        references = known + _least_squares(((counts, energy - counts @ known) for counts, energy in parts), is_free)
    else:
        meet_isolated_energies(model, potential, isolated)
        sample = sample_of(frames, _FRAMES_TO_PREDICT)
        counts = sample._counts(elements)
        per_atom = [(part.labels[0] - part.results[0])[:, 0] for part in comparisons(model, sample, with_stress=False)]
        errors = np.concatenate(per_atom) * sample.sizes
        # The new elements go first, since one fit would spread their large energies over the others.
        shifts = _least_squares([(counts, errors)], is_free & is_new)
        shifts += _least_squares([(counts, errors - counts @ shifts)], is_free)
        references = potential.reference_energies.cpu().numpy() + shifts
    if isolated:
        _expect_bound(sample_of(frames, _FRAMES_TO_PREDICT), elements, references)
    potential.reference_energies.copy_(torch.from_numpy(references))


def meet_isolated_energies(model: nn.Module, potential: Model, isolated: Mapping[int, float]) -> None:
    """Makes the learned energy of each of these atoms zero, and its reference energy the one given."""
    if not isolated:
        return
    weight, elements = weight_of(model), potential.elements.tolist()
    batch = isolated_atoms(list(isolated)).batch(weight.dtype, weight.device)
    places = [elements.index(number) for number in isolated]
    wanted = potential.reference_energies.new_tensor(list(isolated.values()))

    def excess() -> torch.Tensor:
        with evaluating(model):
            energies = results_of(model, batch, with_stress=False).energy.detach()
        by_element = torch.zeros_like(potential.reference_energies)
        by_element[places] = energies - wanted
        return by_element

    potential.reference_energies[places] = wanted
    learned = excess()
    with torch.no_grad():
        potential._shift_learned_energies(-learned.to(weight.dtype))
    potential.reference_energies -= excess()  # What rounding to float32 has left, about 10⁻⁷ eV.


def sample_of(frames: Frames, size: int) -> Frames:
    """About so many frames, evenly spaced, with every element among them."""
    spaced = range(0, len(frames), -(-len(frames) // size))
    return frames[sorted({*spaced, *frames._first_of_each_element()})]


def _least_squares(parts: Iterable[tuple[Floats, Floats]], is_free: NDArray[np.bool]) -> Floats:
    """Where the compositions cannot tell the elements apart, this is the solution of least norm."""
    solution = np.zeros(len(is_free))
    if is_free.any():
        # The triangle of a QR decomposition stands for all the rows so far.
        triangle: Any = np.empty((0, is_free.sum() + 1))
        for counts, energies in parts:
            triangle = np.linalg.qr(np.vstack([triangle, np.column_stack([counts[:, is_free], energies])]), "r")
        solution[is_free] = np.linalg.lstsq(triangle[:, :-1], triangle[:, -1], rcond=1e-10)[0]
    return solution


def _expect_bound(frames: Frames, elements: list[int], references: Floats) -> None:
    binding = float(np.median((frames._counts(elements) @ references - frames._per_frame("energy")) / frames.sizes))
    if abs(binding) > _LARGEST_BINDING:
        side = "below" if binding > 0 else "above"
        raise DataError(
            f"the frames lie {abs(binding):.0f} eV per atom {side} the isolated atoms, so "
            "those come from another method or are in another unit; give theirs with --reference-energies"
        )
