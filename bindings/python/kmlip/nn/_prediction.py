"""What a potential returns, and how forces and stress follow from its energy."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._base.library import ops
from kmlip._ops.pairs import Pairs
from kmlip._ops.segments import segment_sum

# The bits of `status` that a network sets, in addition to those of the operators.
UNKNOWN_ELEMENT = 1 << 16
OTHER_BATCH = 1 << 17


class Prediction(NamedTuple):
    """Energies are float64 whatever the model's dtype, since float32 rounds a total energy to millielectronvolts."""

    energy: Tensor  #: (systems,)
    atom_energies: Tensor  #: (atoms,)
    forces: Tensor | None  #: (atoms, 3), −∂E/∂r
    stress: Tensor | None  #: (systems, 3, 3), ∂E/∂strain over the volume; NaN where the volume is zero
    status: Tensor  #: An int32 scalar on the device: 0, or a fault that has turned results to NaN.

    def check(self) -> None:
        """Reads `status`, and raises the fault that it holds."""
        status = int(self.status)
        if status & UNKNOWN_ELEMENT:
            raise ValueError("numbers must hold only the model's elements; got another")
        if status & OTHER_BATCH:
            raise ValueError("batch must equal the batch that the pairs were made with; got another")
        ops.check_status.default(self.status, [], [], [], [])


class PredictionWithFeatures(NamedTuple):
    """A `Prediction`, and what `Hipnn`'s energy heads read."""

    energy: Tensor
    atom_energies: Tensor
    forces: Tensor | None
    stress: Tensor | None
    status: Tensor
    features: Tensor  #: (atoms, n_interactions × n_features), block after block; zeros for padding

    def check(self) -> None:
        Prediction(*self[:5]).check()


class PredictionWithSpread(NamedTuple):
    """A `Prediction` of an ensemble, and the standard deviations over its members."""

    energy: Tensor
    atom_energies: Tensor
    forces: Tensor
    stress: Tensor | None
    status: Tensor
    energy_spread: Tensor  #: (systems,)
    forces_spread: Tensor  #: (atoms, 3)

    def check(self) -> None:
        Prediction(*self[:5]).check()


def predict(
    vectors_of: Callable[[Tensor], Tensor],
    atom_energies_of: Callable[[Tensor], Tensor],
    positions: Tensor,
    cell: Tensor | None,
    pairs: Pairs,
    status: Tensor,
    *,
    forces: bool,
    stress: bool,
) -> Prediction:
    """Differentiates a function of the pair vectors. The results carry a graph only where grad mode is on."""
    forces, stress = bool(forces), bool(stress)  # They multiply lists below, which a NumPy bool cannot do.
    if stress and cell is None:
        raise ValueError("stress needs a cell; got None")
    if (forces or stress) and torch.is_inference_mode_enabled():
        raise RuntimeError("Forces and stress need autograd: use torch.no_grad(), not torch.inference_mode()")
    keep_graph = torch.is_grad_enabled()
    by_system = pairs._by_system()
    atom_forces = system_stress = None
    with torch.set_grad_enabled(keep_graph or forces or stress):
        if (forces or stress) and not positions.requires_grad:
            positions = positions.view_as(positions).requires_grad_()  # detach() would drop a forward-mode tangent.
        vectors = vectors_of(positions)
        atom_energies = atom_energies_of(vectors)
        if forces or stress:
            wanted = [positions] * forces + [vectors] * stress
            gradients = torch.autograd.grad(atom_energies.sum(), wanted, create_graph=keep_graph)
    if forces:
        atom_forces = -gradients[0]
    if stress and cell is not None:
        virial = segment_sum(segment_sum(vectors.unsqueeze(2) * gradients[-1].unsqueeze(1), pairs.by_first), by_system)
        volume = (torch.linalg.cross(cell[..., 0, :], cell[..., 1, :]) * cell[..., 2, :]).sum(-1).abs()
        volume = volume.reshape(-1, 1, 1)
        # Avoid dividing by a zero volume, which would give NaN gradients even to a loss that leaves that system out.
        system_stress = (virial + virial.transpose(1, 2)) / (2 * volume.where(volume > 0, 1))
        system_stress = system_stress.where(volume > 0, torch.nan)
    if not keep_graph:
        atom_energies = atom_energies.detach()
    return Prediction(segment_sum(atom_energies, by_system), atom_energies, atom_forces, system_stress, status)
