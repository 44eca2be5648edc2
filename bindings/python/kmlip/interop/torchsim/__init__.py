"""Runs trained models in TorchSim, and gives its other models kmlip's neighbour search."""

from typing import Any

import torch
from torch import Tensor

from kmlip._ops.neighbors import pair_list

__all__ = ["model", "neighbor_list"]


def model(model: Any, **options: Any) -> Any:
    """A TorchSim model, in eV and Å, for a `kmlip.Potential` or for whatever that takes with these options."""
    from kmlip._potential.potential import Potential
    from kmlip.interop.torchsim._model import PotentialModel

    if isinstance(model, Potential) and options:
        raise TypeError(f"a Potential has its own options; got {', '.join(options)}")
    return PotentialModel(model if isinstance(model, Potential) else Potential(model, **options))


def neighbor_list(
    positions: Tensor,
    cell: Tensor,
    pbc: Tensor,
    cutoff: float | Tensor,
    system_idx: Tensor,
    self_interaction: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """TorchSim's neighbour function. Returns the pairs as (2, pairs), the system of each, and their shifts.

    `cell` has its vectors as rows. It and `pbc` may be given once or for each system, stacked along the first axis.
    """
    cells, flags = cell.reshape(-1, 3, 3).squeeze(0), pbc.reshape(-1, 3).squeeze(0)
    pairs = pair_list.neighbor_list(positions, float(cutoff), cells, flags, system_idx, by_second=False)
    own = pairs._tensors
    atoms, shifts = torch.stack([own["first"], own["second"]]), own["shifts"].to(cell.dtype)
    if self_interaction:
        atoms = torch.cat([torch.arange(len(positions), device=atoms.device).expand(2, -1), atoms], 1)
        shifts = torch.cat([shifts.new_zeros(len(positions), 3), shifts])
    return atoms, system_idx[atoms[0]], shifts
