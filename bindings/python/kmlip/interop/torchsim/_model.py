"""The evaluator behind TorchSim's interface."""

from typing import Any

from torch import Tensor
from torch_sim.models.interface import ModelInterface

from kmlip._potential.potential import Potential


class PotentialModel(ModelInterface):  # type: ignore[misc]
    def __init__(self, potential: Potential) -> None:
        super().__init__()
        self._potential, self._factors = potential, potential.factors()
        self._device, self._dtype = potential.device, potential.dtype
        self._compute_forces = self._compute_stress = True
        self._memory_scales_with = "n_atoms_x_density"

    def forward(self, state: Any, **_: Any) -> dict[str, Tensor]:
        energy_unit, length_unit = self._factors
        positions, cell = state.positions.double() / length_unit, state.row_vector_cell.double() / length_unit
        found = self._potential(state.atomic_numbers, positions, cell, state.pbc, state.system_idx, stress=True)
        found.check()
        # TorchSim gives a molecule a cell of zeros, and expects a finite stress for it.
        stress = found.stress.where(~found.stress.isnan() | found.energy.isnan()[:, None, None], 0)
        results = {
            "energy": found.energy * energy_unit,
            "forces": found.forces * (energy_unit / length_unit),
            "stress": stress * (energy_unit / length_unit**3),
        }
        return {name: value.to(state.positions.dtype) for name, value in results.items()}
