"""An ASE calculator for a trained model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress
from torch import Tensor

from kmlip._ops.neighbors.verlet import VerletList
from kmlip._potential.members import UnsupportedModelError
from kmlip._potential.potential import Potential
from kmlip.nn._ensemble import Ensemble, mean_of
from kmlip.nn._prediction import PredictionWithSpread


def _on_host(prediction: Any, names: list[str]) -> dict[str, Any]:
    """Copies these fields together, since each copy waits for the GPU."""
    fields = [getattr(prediction, name) for name in names]
    values, found = torch.cat([field.flatten() for field in fields]).cpu().numpy(), {}
    for name, field in zip(names, fields, strict=True):
        found[name], values = values[: field.numel()].reshape(field.shape), values[field.numel() :]
    return found


class ModelCalculator(Calculator):
    """Runs the evaluator, or the torch model itself from the time that it has a part which the evaluator lacks."""

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(self, model: Any, skin: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._model, self._verlet = model, VerletList(model.cutoff, skin)
        self._potential = model if isinstance(model, Potential) else None
        self._uses_torch = self._with_stress = False
        self._factors = model.factors() if isinstance(model, Potential) else (1.0, 1.0)
        self._with_spread = model.n_members > 1 if isinstance(model, Potential) else isinstance(model, Ensemble)
        if self._with_spread:
            self.implemented_properties = [*self.implemented_properties, "energy_spread", "forces_spread"]

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        # ASE's comparison of every array would take a tenth of a small system's step. Moved atoms settle it at once.
        old = self.atoms
        if old is not None and len(old) == len(atoms) and (np.abs(old.positions - atoms.positions) > tol).any():
            return list(all_changes)
        return super().check_state(atoms, tol)  # type: ignore[no-untyped-call, no-any-return]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)  # type: ignore[no-untyped-call]
        atoms = self.atoms
        assert atoms is not None
        has_stress = bool(atoms.pbc.any()) and int(atoms.cell.rank) == 3
        if "stress" in properties and not has_stress:
            raise PropertyNotImplementedError("stress needs a periodic axis and three cell vectors")
        # After the first request, compute the stress at every step, so that a barostat needs no second evaluation.
        self._with_stress = has_stress and ("stress" in properties or self._with_stress)
        try:
            prediction = self._predict(atoms)
        except ValueError:
            self._expect_known_elements(atoms)
            raise
        energy_unit, length_unit = self._factors
        names = ["energy", "atom_energies", "forces"] + ["stress"] * self._with_stress
        found = _on_host(prediction, names + ["energy_spread", "forces_spread"] * self._with_spread)
        energy = energy_unit * found["energy"].item()
        if not math.isfinite(energy):
            raise ValueError(f"the energy is {energy}: two atoms are in the same place, or the weights are not finite")
        self.results = {"energy": energy, "free_energy": energy}
        self.results["energies"] = energy_unit * found["atom_energies"]
        self.results["forces"] = energy_unit / length_unit * found["forces"]
        if self._with_spread:
            self.results["energy_spread"] = energy_unit * found["energy_spread"].item()
            self.results["forces_spread"] = energy_unit / length_unit * found["forces_spread"]
        if self._with_stress:
            stress = full_3x3_to_voigt_6_stress(found["stress"][0])
            self.results["stress"] = energy_unit / length_unit**3 * stress

    def _predict(self, atoms: Atoms) -> Any:
        device = self._model.device if isinstance(self._model, Potential) else self._model.elements.device
        # In float64 whatever the model's dtype, since unwrapped atoms may be far from the origin.
        rows = torch.from_numpy(np.concatenate([atoms.positions, atoms.cell.array]) / self._factors[1]).to(device)
        positions, cell = rows.split([len(atoms), 3])
        inputs = (
            torch.tensor(atoms.numbers, device=device),
            positions,
            cell if atoms.pbc.any() else None,
            atoms.pbc.tolist(),
        )
        if not self._uses_torch:
            try:
                self._potential = self._potential or Potential(self._model)
                return self._potential(*inputs, stress=self._with_stress, spread=self._with_spread)
            except UnsupportedModelError:
                if self._potential is self._model:
                    raise
                self._potential, self._uses_torch = None, True
        return self._predict_with_torch(*inputs)

    @torch.no_grad()
    def _predict_with_torch(self, numbers: Tensor, positions: Tensor, cell: Tensor | None, pbc: list[bool]) -> Any:
        pairs = self._verlet(positions, cell, pbc)
        members = self._model.members if self._with_spread else [self._model]
        each = [member(numbers, positions, cell, pairs=pairs, stress=self._with_stress) for member in members]
        prediction = mean_of(each)
        prediction.check()
        if not self._with_spread:
            return prediction
        energies, forces = torch.stack([one.energy for one in each]), torch.stack([one.forces for one in each])
        return PredictionWithSpread._make([*prediction[:5], energies.std(0, correction=0), forces.std(0, correction=0)])

    def _expect_known_elements(self, atoms: Atoms) -> None:
        known = [int(number) for number in self._model.elements]
        if unknown := sorted(set(atoms.numbers.tolist()) - set(known)):
            lacks, has = (", ".join(chemical_symbols[number] for number in numbers) for numbers in (unknown, known))
            raise ValueError(f"atoms must hold only the model's elements, {has}; got {lacks}") from None
