"""Checks the labels of one file's blocks, and converts the blocks to eV and Å."""

import math
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import NDArray

from kmlip._base.units import ENERGY_UNITS, LENGTH_UNITS
from kmlip.data._block import Block
from kmlip.data._errors import FrameError
from kmlip.data._frames import Arrays
from kmlip.data._label_names import LabelNames, is_gradient, label_names
from kmlip.data._options import STRESS_SIGNS, STRESS_UNITS, ReadOptions, Units

Floats = NDArray[np.float64]


class Converter:
    """Takes the blocks of one file in order, and keeps count of what it took."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._names: dict[object, LabelNames] = {}
        self._units = Units()
        self._n_seen = 0
        self.n_taken = self.n_periodic = self.n_with_forces = self.n_with_stress = 0

    def convert(self, block: Block) -> tuple[Arrays, list[str], NDArray[np.int64]]:
        """Returns the frames, their config types and their places in the file. An absent label is NaN."""
        self._units = units = self._options.units_for(block.units)
        to_ev, to_angstrom = ENERGY_UNITS[units.energy], LENGTH_UNITS[units.length]
        names, real = self._names_in(block), block.numbers >= 0
        n_frames, sizes = len(real), real.sum(1)
        self._refuse(sizes == 0, "it has no atoms")
        self._refuse(
            (block.numbers >= len(chemical_symbols)).any(1), "it has an atomic number above that of any element"
        )
        cell = block.cell.astype(float) * to_angstrom

        energy = to_ev * self._values(block, names.energy, "energy", ())
        forces = np.full(block.positions.shape, np.nan)
        if names.force is not None:
            scale = (-1 if is_gradient(names.force) else 1) * to_ev / to_angstrom
            forces = scale * self._values(block, names.force, "force", forces.shape[1:], real)
        stress = (
            self._stress(block, names, cell, units) if names.stress or names.virial else np.full((n_frames, 6), np.nan)
        )
        config_types = block.labels[names.config_type].reshape(n_frames, -1).astype(str) if names.config_type else None

        kept = ~np.isnan(energy)
        real &= kept[:, None]
        positions = block.positions[real].astype(float) * to_angstrom
        per_frame: list[Any] = [values[kept] for values in (sizes, cell, block.pbc, energy, stress)]
        arrays = Arrays(block.numbers[real].astype(np.uint8), positions, forces[real], *per_frame)
        places = self._n_seen + np.flatnonzero(kept)
        self._n_seen += n_frames
        self.n_taken += len(places)
        self.n_periodic += int(arrays.pbc.any(1).sum())
        self.n_with_forces += int((~np.isnan(forces[:, :, 0]) & real).any(1).sum())
        self.n_with_stress += int((~np.isnan(arrays.stress[:, 0])).sum())
        return arrays, [""] * len(places) if config_types is None else [*map(" ".join, config_types[kept])], places

    def taken(self, meaning: str) -> list[str]:
        return list(dict.fromkeys(name for names in self._names.values() if (name := getattr(names, meaning))))

    def stress_options(self) -> ReadOptions:
        """Those that hold for this file. A format that fixes its units fixes the sign of its stress too."""
        return ReadOptions(virial_sign=self._options.virial_sign) if self._units.is_fixed else self._options

    def description(self) -> str:
        """Says which labels were taken, and in which units."""
        units, options = self._units, self.stress_options()

        def part(meaning: str, n_frames: int, unit: str) -> str:
            if not n_frames or not self.taken(meaning):
                return ""
            some = "" if n_frames == self.n_taken else f" for {n_frames} frames"
            names = ("minus " * (meaning == "force" and is_gradient(name)) + repr(name) for name in self.taken(meaning))
            return f"; {meaning} from {' or '.join(names)} in {unit}{some}"

        stress_unit = options.stress_unit or f"{units.energy}/{units.length}³"
        if options.stress_sign:
            stress_unit += f", positive under {options.stress_sign}"
        virial_unit = units.energy + (f", positive under {options.virial_sign}" if options.virial_sign else "")
        periodic = {0: "none", self.n_taken: "all"}.get(self.n_periodic, self.n_periodic)
        text = f"{self.n_taken} frames in {units.length}, {periodic} periodic"
        text += part("energy", self.n_taken, units.energy)
        text += part("force", self.n_with_forces, f"{units.energy}/{units.length}") or "; no forces"
        tensors = part("stress", self.n_with_stress, stress_unit) + part("virial", self.n_with_stress, virial_unit)
        text += tensors or "; no stress"
        if passed_over := sorted({name for names in self._names.values() for name in names.passed_over}):
            text += f"; not taken: {', '.join(map(repr, passed_over))}"
        n_left_out = self._n_seen - self.n_taken
        return text + (f"; {n_left_out} more frames have no energy, and are left out" if n_left_out else "")

    def _names_in(self, block: Block) -> LabelNames:
        n_atoms = block.numbers.shape[1]
        form = (n_atoms > 1, *((name, values.dtype.kind, values.ndim) for name, values in block.labels.items()))
        if form not in self._names:
            try:
                names = label_names(block.labels, n_atoms, self._options, with_letters=block.atoms is None)
            except ValueError as error:
                raise FrameError(self._n_seen, str(error)) from None
            for other in self._names.values():
                self._expect_one_method(names, other)
                self._expect_one_method(other, names)
            self._names[form] = names
        return self._names[form]

    def _expect_one_method(self, names: LabelNames, other: LabelNames) -> None:
        """Two names that stand side by side in one frame come from different calculations."""
        for meaning in ("energy", "force"):
            taken, preferred = getattr(names, meaning), getattr(other, meaning)
            if taken in other.passed_over and preferred is not None:
                cause = f"the {meaning} label is {taken} in some frames, and others also have {preferred}"
                raise FrameError(self._n_seen, f"{cause}. Name one with --{meaning}-key")

    def _stress(self, block: Block, names: LabelNames, cell: Floats, units: Units) -> Floats:
        """In ASE's sign and Voigt order. A frame with no periodic axis has none."""
        volume, is_periodic = np.abs(np.linalg.det(cell)), block.pbc.any(1)
        volume[(volume == 0) | ~is_periodic] = np.nan
        options = self.stress_options()
        found = []
        if names.stress is not None:
            own_unit = ENERGY_UNITS[units.energy] / LENGTH_UNITS[units.length] ** 3
            unit = STRESS_UNITS[options.stress_unit] if options.stress_unit else own_unit
            scale = np.where(np.isnan(volume), np.nan, unit * STRESS_SIGNS[options.stress_sign or "tension"])
            found.append(scale[:, None] * self._tensor(block, names.stress, "stress"))
        if names.virial is not None:
            unit = ENERGY_UNITS[units.energy] * STRESS_SIGNS[options.virial_sign or "compression"]
            found.append(unit * self._tensor(block, names.virial, "virial") / volume[:, None])
        if len(found) == 2:
            differ = np.abs(found[0] - found[1]).max(1) > 1e-4 + 0.01 * np.abs(found[1]).max(1)
            cure = "Name the right one with --stress-key or --virial-key"
            self._refuse(differ, f"{names.stress} and {names.virial} disagree. {cure}")
        return found[-1]

    def _tensor(self, block: Block, name: str, meaning: str) -> Floats:
        if math.prod(block.labels[name].shape[1:]) == 6:
            return self._values(block, name, meaning, (6,))
        voigt: Floats = full_3x3_to_voigt_6_stress(self._values(block, name, meaning, (3, 3)))
        return voigt

    def _values(
        self, block: Block, name: str, meaning: str, shape: tuple[int, ...], real: NDArray[np.bool] | None = None
    ) -> Floats:
        given, label = block.labels[name], f"the {meaning} label {name!r}"
        try:
            if given.dtype.kind in "bc":
                raise TypeError
            values = given.astype(np.float64)
        except (TypeError, ValueError):
            raise FrameError(self._n_seen, f"{label} is not a number; got {str(given[0])[:40]!r}") from None
        if values[0].size != math.prod(shape) or (real is not None and values.ndim > 2 and values.shape[1:] != shape):
            raise FrameError(self._n_seen, f"{label} must have shape {shape}; got {values.shape[1:]}")
        values = values.reshape(len(values), *shape)
        if np.isfinite(values).all():
            return values
        is_bad: Any = ~np.isfinite(values).reshape(
            len(values), -1 if real is None else shape[0], 1 if real is None else 3
        )
        is_counted = np.ones(is_bad.shape[:2], bool) if real is None else real
        is_absent: Any = (np.isnan(values).reshape(is_bad.shape).all(2) | ~is_counted).all(1) & block.nan_is_absent
        for frame, atom in np.argwhere(is_bad.any(2) & is_counted & ~is_absent[:, None])[:1]:
            where = "" if real is None else f" for atom {atom}"
            raise FrameError(self._n_seen + int(frame), f"{label} is not finite{where}")
        return values

    def _refuse(self, is_bad: Any, cause: str) -> None:
        if is_bad.any():
            raise FrameError(self._n_seen + int(is_bad.argmax()), cause)
