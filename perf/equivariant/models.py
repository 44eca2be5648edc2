"""Whole models on water, each given its edges: MACE medium with random weights, and the real SevenNet-0."""

from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

import kmlip

MACE_CUTOFF = 6.0
_N_ELEMENTS = 89


def edges_of(atoms: Atoms, cutoff: float, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The receivers, the senders and the shifts, sorted by receiver and then by sender."""
    positions, cell = (torch.tensor(array, device=device) for array in (atoms.positions, atoms.cell[:]))
    pairs = kmlip.neighbor_list(positions, cutoff, cell)
    order = (pairs.first * len(atoms) + pairs.second).argsort()
    return pairs.first[order], pairs.second[order], pairs.shifts[order].double() @ cell


class WholeModel:
    cutoff: float
    model: Any

    def energy_and_forces(self, trains: bool) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def operations_per_pair(self) -> int:
        """Those of one pass through the radial networks after the first, which a pair shares with its reverse."""
        networks = [module for module in self.model.modules() if type(module).__name__ == "FullyConnectedNet"]
        return sum(weight.numel() for network in networks[1:] for weight in network.parameters())

    def forces(self) -> Tensor:
        self.model.requires_grad_(False)
        return self.energy_and_forces(trains=False)[1]

    def training_step(self, optimizer: torch.optim.Optimizer) -> Tensor:
        self.model.requires_grad_(True)
        energy, forces = self.energy_and_forces(trains=True)
        optimizer.zero_grad()
        (energy.square().mean() + forces.square().mean()).backward()
        optimizer.step()
        return forces.detach()


class Mace(WholeModel):
    cutoff = MACE_CUTOFF

    def __init__(self, side: str, atoms: Atoms, device: torch.device) -> None:
        from e3nn import o3
        from mace import modules

        torch.manual_seed(0)
        block = modules.RealAgnosticResidualInteractionBlock
        radial = {"r_max": self.cutoff, "num_bessel": 10, "num_polynomial_cutoff": 5, "radial_MLP": [64] * 3}
        layers = {"num_interactions": 2, "interaction_cls_first": block, "interaction_cls": block}
        layers |= {"hidden_irreps": o3.Irreps("128x0e+128x1o"), "max_ell": 3, "correlation": 3, "use_reduced_cg": False}
        head = {"MLP_irreps": o3.Irreps("16x0e"), "gate": torch.nn.functional.silu, "avg_num_neighbors": 62.0}
        head |= {"atomic_energies": np.zeros(_N_ELEMENTS), "atomic_inter_scale": 1.0, "atomic_inter_shift": 0.0}
        elements = {"num_elements": _N_ELEMENTS, "atomic_numbers": list(range(1, _N_ELEMENTS + 1))}
        self.model = modules.ScaleShiftMACE(**radial, **layers, **head, **elements).to(device)
        if side == "kmlip":
            kmlip.interop.mace.accelerate(self.model)
        elif side == "cuequivariance":
            from mace.cli import convert_e3nn_cueq

            self.model = convert_e3nn_cueq.run(self.model, device=device.type).to(device)

        receivers, senders, shifts = edges_of(atoms, self.cutoff, device)
        numbers = torch.tensor(atoms.numbers, device=device)
        self._batch = {
            "node_attrs": torch.eye(_N_ELEMENTS, device=device)[numbers - 1],
            "positions": torch.tensor(atoms.positions, device=device).float(),
            "cell": torch.tensor(atoms.cell[:], device=device).float(),
            "edge_index": torch.stack([senders, receivers]),
            "shifts": -shifts.float(),
            "batch": torch.zeros_like(numbers),
            "ptr": numbers.new_tensor([0, len(atoms)]),
        }

    def energy_and_forces(self, trains: bool) -> tuple[Tensor, Tensor]:
        found = self.model(dict(self._batch), training=trains)
        return found["energy"], found["forces"]


class SevenNet(WholeModel):
    cutoff = 5.0

    def __init__(self, side: str, atoms: Atoms, device: torch.device) -> None:
        from sevenn.util import load_checkpoint

        self.model = load_checkpoint("7net-0").build_model(enable_cueq=side == "cuequivariance").to(device)
        self.model.set_is_batch_data(False)
        if side == "kmlip":
            kmlip.interop.sevennet.accelerate(self.model)
        receivers, senders, shifts = edges_of(atoms, self.cutoff, device)
        positions = torch.tensor(atoms.positions, device=device)
        self._batch = {
            "atomic_numbers": torch.tensor(atoms.numbers, device=device),
            "edge_index": torch.stack([receivers, senders]),
            "edge_vec": (positions[senders] - positions[receivers] + shifts).float(),
            "num_atoms": receivers.new_tensor(len(atoms)),
            "cell_volume": positions.new_tensor(atoms.get_volume()).float(),
        }

    def energy_and_forces(self, trains: bool) -> tuple[Tensor, Tensor]:
        found = self.model.train(trains)(dict(self._batch))
        return found["inferred_total_energy"], found["inferred_force"]
