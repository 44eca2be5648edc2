"""The models and structures of the evaluator's benchmark, and the forces that each implementation must give."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import ase.io
import torch
from ase import Atoms
from torch import Tensor

import kmlip
from harness.measure import checked_error

HIPNN_SIZES: dict[str, dict[str, Any]] = {
    "small": {"cutoff": 5.0, "n_features": 64, "n_sensitivities": 20, "tensor_order": 0},
    "large": {"cutoff": 6.5, "n_features": 128, "n_sensitivities": 20, "tensor_order": 2},
}
MODELS = [*HIPNN_SIZES, "ani"]
N_ANI_MEMBERS = 8
# The copies of a frame of 192 atoms of water along each edge, by the number of atoms that they give.
REPEATS = {str(192 * count**3): count for count in (1, 3, 8, 18, 22, 30)}
PROTEIN = "1C17"
_TOLERANCE = 1e-3


class Inputs(NamedTuple):
    numbers: Tensor
    positions: Tensor
    cell: Tensor | None

    @classmethod
    def of(cls, atoms: Atoms, device: torch.device) -> "Inputs":
        cell = torch.tensor(atoms.cell[:], device=device) if atoms.pbc.any() else None
        return cls(torch.tensor(atoms.numbers, device=device), torch.tensor(atoms.positions, device=device), cell)


def read_structure(structure: str, data: Path) -> Atoms:
    """The protein, or the frame of water that the other structures repeat."""
    frame = next(ase.io.iread(data / ("structures/1C17.pdb" if structure == PROTEIN else "water.xyz")))
    return Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=structure != PROTEIN)


class Work:
    """A model with random weights, and a structure that is some copies of `unit`."""

    def __init__(self, model_name: str, structure: str, data: Path, device: torch.device) -> None:
        self.unit = read_structure(structure, data)
        self.atoms = self.unit.repeat(REPEATS.get(structure, 1))
        self.inputs, self.is_ani = Inputs.of(self.atoms, device), model_name == "ani"
        self.model: Any = _new_model(model_name, sorted(set(self.unit.numbers.tolist()))).to(device)
        self._expected: Tensor | None = None

    def sizes(self) -> tuple[int, int, int, int]:
        _, positions, cell = Inputs.of(self.unit, self.inputs.positions.device)
        n_pairs = len(kmlip.neighbor_list(positions, self.model.cutoff, cell).first)
        widths = (0, 1008) if self.is_ani else tuple(self.model.blocks[1][0].base_layer.int_weights.shape[:2])
        return len(self.atoms), n_pairs * len(self.atoms) // len(self.unit), widths[0], widths[1]

    def operations(self) -> float:
        """Those of the dense layers, forward and backward, without the AEV's columns of absent elements."""
        if not self.is_ani:
            _, _, n_sensitivities, width = self.sizes()
            return 4.0 * len(self.atoms) * (15 + n_sensitivities) * width**2
        counts = self.atoms.symbols.formula.count()
        total, n_columns = 0.0, 16 * len(counts) * (len(counts) + 2)
        for symbol, count in counts.items():
            first, *others = self.model.neural_networks.members[0].atomics[symbol].layers
            total += count * (n_columns * first.out_features + sum(layer.weight.numel() for layer in others))
        return 4 * N_ANI_MEMBERS * total

    def error_of(self, forces: Tensor) -> float:
        """The relative error, on every copy of the unit."""
        if self._expected is None:
            self._expected = self._exact_forces()
        copies = forces.double().view(-1, *self._expected.shape)
        return checked_error("the force", copies, self._expected.to(copies).expand_as(copies), _TOLERANCE)

    def _exact_forces(self) -> Tensor:
        """By torch in float64. That would not fit for the protein, which the evaluator takes in float64 instead."""
        exact, inputs = copy.deepcopy(self.model).double(), Inputs.of(self.unit, self.inputs.positions.device)
        if self.is_ani and inputs.cell is not None:
            return torchani_forces(exact, inputs)
        forces: Tensor = (kmlip.Potential(exact) if inputs.cell is None else exact)(*inputs).forces
        return forces.detach()


def _new_model(name: str, elements: list[int]) -> Any:
    if name == "ani":
        from aev.whole_model import new_model

        return new_model("pyaev", "all_pairs", N_ANI_MEMBERS).requires_grad_(False)
    torch.manual_seed(0)
    return kmlip.nn.Hipnn(elements, **HIPNN_SIZES[name]).requires_grad_(False)


def torchani_forces(model: Any, inputs: Inputs) -> Tensor:
    dtype = next(model.parameters()).dtype
    positions = inputs.positions.to(dtype, copy=True).requires_grad_()
    box = () if inputs.cell is None else (inputs.cell.to(dtype), inputs.cell.new_ones(3, dtype=torch.bool))
    species = model.species_converter(inputs.numbers[None])
    return -torch.autograd.grad(model((species, positions[None]), *box).energies.sum(), positions)[0]
