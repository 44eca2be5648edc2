"""TorchANI's Python path as the oracle of the AEV, and inputs for both."""

import ase.io
import numpy as np
import torch
import torchani
from torch.nn.utils.rnn import pad_sequence

import kmlip
from support.asserts import with_derivatives

SYMBOLS = ("H", "C", "N", "O", "S", "F", "Cl")
PRESETS = {"ani1x": torchani.AEVComputer.like_1x, "ani2x": torchani.AEVComputer.like_2x}


def twin_of(computer):
    """kmlip's AEV with the constants, dtype and device of TorchANI's."""
    radial, angular = computer.radial, computer.angular
    aev = kmlip.nn.AEV(
        computer.num_species,
        radial_cutoff=radial.cutoff,
        radial_eta=radial.eta,
        radial_shifts=radial.shifts,
        angular_cutoff=angular.cutoff,
        angular_eta=angular.eta,
        zeta=angular.zeta,
        angular_shifts=angular.shifts,
        sections=angular.sections,
        cutoff_function="smooth" if "Smooth" in type(radial.cutoff_fn).__name__ else "cosine",
    )
    return aev.to(radial.eta.device, radial.eta.dtype)


def random_molecules(sizes, n_species, spacing=1.3, device="cpu"):
    """Padded species and positions of jittered grids, with the padding anywhere among the atoms."""
    species, positions = [], []
    for size in sizes:
        side = int(np.ceil(max(sizes) ** (1 / 3)))
        sites = torch.cartesian_prod(*[torch.arange(side, dtype=torch.float64)] * 3)
        order = torch.randperm(max(sizes))
        positions.append(spacing * (sites[: max(sizes)] + 0.5 * torch.rand(max(sizes), 3)))
        species.append(torch.randint(n_species, (max(sizes),)).where(order < size, -1))
    return torch.stack(species).to(device), torch.stack(positions).to(device)


def read_padded(path, index, device):
    """Species and positions, and for a periodic frame its cell and pbc."""
    frames = ase.io.read(path, index)
    species = [torch.tensor([SYMBOLS.index(symbol) for symbol in atoms.symbols]) for atoms in frames]
    positions = [torch.tensor(atoms.positions) for atoms in frames]
    box = [torch.tensor(frames[0].cell[:]), torch.tensor(frames[0].pbc)] if frames[0].pbc.any() else []
    return [part.to(device) for part in (pad_sequence(species, True, -1), pad_sequence(positions, True), *box)]


def results_of(computer, species, positions, cell=None, pbc=None):
    if cell is None:
        return with_derivatives(lambda x: computer(species, x), positions)
    return with_derivatives(lambda x, h: computer(species, x, h, pbc), positions, cell)
