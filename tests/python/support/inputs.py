"""Inputs that several test files share."""

import numpy as np
import torch

import kmlip


def random_indices(n_atoms, n_pairs, device="cpu"):
    return torch.randint(max(n_atoms, 1), (2, n_pairs)).to(device).unbind()


def random_arrays(n_atoms, n_pairs, n_sensitivities, n_features, dtype=torch.float64, device="cpu", n_centers=None):
    """env, sense and features."""
    n_centers = n_atoms if n_centers is None else n_centers
    shapes = [(n_centers, n_sensitivities, n_features), (n_pairs, n_sensitivities), (n_atoms, n_features)]
    return [torch.randn(shape, dtype=dtype).to(device) for shape in shapes]


def batch_of(structures, dtype=torch.float64, device="cpu"):
    """positions, cell, pbc and batch for a list of ASE structures."""
    sizes = torch.tensor([len(atoms) for atoms in structures])
    return (
        torch.tensor(np.concatenate([atoms.positions for atoms in structures]), dtype=dtype, device=device),
        torch.tensor(np.stack([atoms.cell[:] for atoms in structures]), dtype=dtype, device=device),
        torch.tensor(np.stack([atoms.pbc for atoms in structures]), device=device),
        torch.repeat_interleave(sizes).to(device),
    )


def random_crystals(sizes, dtype=torch.float64, device="cpu"):
    """positions, cell and batch of skewed cells a few Å wide."""
    batch = torch.repeat_interleave(torch.tensor(sizes))
    cell = 4 * torch.eye(3) + torch.rand(len(sizes), 3, 3)
    return (4 * torch.rand(len(batch), 3)).to(device, dtype), cell.to(device, dtype), batch.to(device)


class Crystals:
    """Random crystals with features and their pairs."""

    def __init__(self, device, dtype=torch.float32, sizes=(20, 30)):
        self.positions, self.cell, self.batch = random_crystals(sizes, dtype, device)
        self.features = torch.randn(len(self.batch), 12).to(device, dtype)
        self.pairs = kmlip.neighbor_list(self.positions, 3.0, self.cell, batch=self.batch)
