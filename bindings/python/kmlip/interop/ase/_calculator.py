"""An ASE calculator for a trained model."""

import math
from collections.abc import Sequence

import torch
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress

from kmlip._ops.neighbors.verlet import VerletList
from kmlip.nn._ensemble import Ensemble, mean_of
from kmlip.nn._model import Model


class ModelCalculator(Calculator):
    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(self, model: Model | Ensemble, skin: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._model, self._verlet = model, VerletList(model.cutoff, skin)
        self._with_stress = False
        if isinstance(model, Ensemble):
            self.implemented_properties = [*self.implemented_properties, "energy_spread", "forces_spread"]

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
        device = self._model.elements.device
        numbers = torch.tensor(atoms.numbers, device=device)
        # In float64 whatever the model's dtype, since unwrapped atoms may be far from the origin.
        positions = torch.tensor(atoms.positions, dtype=torch.float64, device=device)
        cell = positions.new_tensor(atoms.cell[:]) if atoms.pbc.any() else None
        # After the first request, compute the stress at every step, so that a barostat needs no second evaluation.
        self._with_stress = has_stress and ("stress" in properties or self._with_stress)
        with torch.no_grad():
            pairs = self._verlet(positions, cell, atoms.pbc.tolist())
            members = self._model.members if isinstance(self._model, Ensemble) else [self._model]
            each = [member(numbers, positions, cell, pairs=pairs, stress=self._with_stress) for member in members]
        prediction = mean_of(each)
        if prediction.status:
            self._expect_known_elements(atoms)
            prediction.check()
        energy = prediction.energy.item()
        if not math.isfinite(energy):
            raise ValueError(f"the energy is {energy}: two atoms are in the same place, or the weights are not finite")
        assert prediction.forces is not None
        self.results = {"energy": energy, "free_energy": energy, "energies": prediction.atom_energies.cpu().numpy()}
        self.results["forces"] = prediction.forces.double().cpu().numpy()
        if isinstance(self._model, Ensemble):
            self.results["energy_spread"] = torch.cat([one.energy for one in each]).std(correction=0).item()
            self.results["forces_spread"] = torch.stack([one.forces for one in each]).std(0, correction=0).cpu().numpy()
        if prediction.stress is not None:
            self.results["stress"] = full_3x3_to_voigt_6_stress(prediction.stress[0].double().cpu().numpy())

    def _expect_known_elements(self, atoms: Atoms) -> None:
        known = self._model.elements.tolist()
        if unknown := sorted(set(atoms.numbers.tolist()) - set(known)):
            lacks, has = (", ".join(chemical_symbols[number] for number in numbers) for numbers in (unknown, known))
            raise ValueError(f"atoms must hold only the model's elements, {has}; got {lacks}")
