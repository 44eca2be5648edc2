"""Refuses a stress that cannot be in the unit or the sign that it was read with."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmlip.data._frames import Arrays
from kmlip.data._options import NO_LABEL, ReadOptions

# Limits on stress × volume for each atom, in eV. Iron in the Earth's core has 15, and GPa read as eV/Å³ has 40
# for every 2 GPa. The median may be higher where the user has named the unit.
_USUAL_MEDIAN, _LARGEST_MEDIAN, _LARGEST = 25, 200, 10_000
# Forces leave a virial of their own, so stress × volume for each atom is more than a force times this many Å.
_LEAST_LEVER = 1e-3
_CLEAR_TENSION = 0.03  # In eV/Å³, which is 5 GPa.
_FEWEST_FOR_A_TREND = 5


class StressSample(NamedTuple):
    """One entry for each frame that has a stress."""

    largest: NDArray[np.float64]  # The largest magnitude of a component.
    tension: NDArray[np.float64]  # The mean of the diagonal.
    atom_volume: NDArray[np.float64]
    mean_number: NDArray[np.float64]  # It tells compositions apart.
    force: NDArray[np.float64]  # The mean magnitude of a component, or 0 without forces.


def sample_of(frames: Arrays) -> NDArray[np.float64]:
    """The fields of StressSample as rows."""
    has_stress = ~np.isnan(frames.stress[:, 0])
    sizes, starts = frames.sizes[has_stress], frames.sizes.cumsum() - frames.sizes
    per_atom = (frames.numbers, np.nan_to_num(np.abs(frames.forces).mean(1)))
    means = [np.add.reduceat(values, starts, dtype=float)[has_stress] / sizes for values in per_atom]
    stress, volume = frames.stress[has_stress], np.abs(np.linalg.det(frames.cell[has_stress]))
    return np.stack([np.abs(stress).max(1), stress[:, :3].mean(1), volume / sizes, *means])


def stress_fault(sample: StressSample, options: ReadOptions, is_virial: bool) -> str | None:
    if not len(sample.largest):
        return None
    work = sample.largest * sample.atom_volume
    is_stated = is_virial or options.stress_unit is not None
    without = f"or leave it out with --stress-key {NO_LABEL}"
    if np.median(work) > (_LARGEST_MEDIAN if is_stated else _USUAL_MEDIAN) or work.max() > _LARGEST:
        fault = f"the stress comes to {sample.largest.max():.3g} eV/Å³, too much for any material"
        if is_virial:
            return f"{fault}. A virial must be in the unit of the energy: name that with --energy-unit, {without}"
        return (
            f"{fault}. Name its unit with --stress-unit (GPa, kbar or bar), and add --stress-sign compression if it is "
            f"positive under compression, as VASP's and FitSNAP's are; {without}"
        )
    if not is_virial and options.stress_unit and 0 < work.max() < _LEAST_LEVER * np.median(sample.force):
        fault = f"the stress comes to at most {sample.largest.max():.3g} eV/Å³, too little beside the forces"
        return f"{fault}. --stress-unit holds for every file, so convert those in another unit, {without}"
    meaning, usual, other = ("virial", "compression", "tension") if is_virial else ("stress", "tension", "compression")
    stated = options.virial_sign if is_virial else options.stress_sign
    if stated != usual and _pulls_when_squeezed(sample):
        fault = f"the densest frames are under the most tension, so the {meaning} seems to have the wrong sign"
        if stated:
            return f"{fault}. --{meaning}-sign holds for every file, so convert those of the other sign, {without}"
        cure = f"Add --{meaning}-sign {other} if it is positive under {other}, or else --{meaning}-sign {usual}"
        return f"{fault}. {cure}; {without}"
    return None


def _pulls_when_squeezed(sample: StressSample) -> bool:
    """Judges by the most frequent composition."""
    compositions, counts = np.unique(sample.mean_number, return_counts=True)
    chosen = sample.mean_number == compositions[counts.argmax()]
    volumes, tensions = sample.atom_volume[chosen], sample.tension[chosen]
    if len(volumes) < _FEWEST_FOR_A_TREND:
        return False
    dense, usual = np.quantile(volumes, [0.05, 0.5])
    in_the_densest = np.median(tensions[volumes <= dense])
    return bool(
        dense < 0.98 * usual and in_the_densest > _CLEAR_TENSION + max(np.median(tensions[volumes >= usual]), 0)
    )
