"""The environment matrix from ASE's pairs and plain torch, and frames to try it on."""

import numpy as np
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list


def random_frames(n_frames, n_atoms, n_types, width=5.0, dtype=torch.float64, device="cpu"):
    """Unwrapped positions, types with some padding, and skewed cells."""
    cell = width * (torch.eye(3) + 0.2 * torch.rand(n_frames, 3, 3, dtype=torch.float64))
    positions = (3 * torch.rand(n_frames, n_atoms, 3, dtype=torch.float64) - 1) @ cell
    types = torch.randint(n_types, (n_frames, n_atoms)).where(torch.rand(n_frames, n_atoms) > 0.15, -1)
    return positions.to(device, dtype), types.to(device), cell.to(device, dtype)


def random_statistics(n_types, n_slots, like):
    return {"davg": torch.randn(n_types, n_slots, 4).to(like), "dstd": (0.5 + torch.rand(n_types, n_slots, 4)).to(like)}


def plain_table(positions, types, cell, rcut, sel, truncation="per_type", pbc=True):
    """nlist, shifts and dropped."""
    blocks = [sel] if isinstance(sel, int) else sel
    nlist = np.full((*types.shape, sum(blocks)), -1)
    shifts, dropped = np.zeros((*nlist.shape, 3), np.int32), []
    for frame, kinds in enumerate(types.tolist()):
        box = {} if cell is None else {"cell": cell[frame].tolist(), "pbc": pbc}
        found = neighbor_list("idjS", Atoms(positions=positions[frame].tolist(), **box), rcut)
        rows = [[] for _ in kinds]
        for i, distance, j, shift in zip(*found, strict=True):
            if kinds[i] >= 0 and kinds[j] >= 0:
                rows[i].append((round(distance, 11), j, *shift))
        for i, row in enumerate(rows):
            candidates = sorted(row)[: sum(blocks) if truncation == "nearest" else None]
            for block, size in enumerate(blocks):
                chosen = [entry for entry in candidates if isinstance(sel, int) or kinds[entry[1]] == block]
                for slot, (_, j, *shift) in enumerate(chosen[:size], sum(blocks[:block])):
                    nlist[frame, i, slot], shifts[frame, i, slot] = j, shift
        dropped.append(sum(map(len, rows)) - (nlist[frame] >= 0).sum())
    return [torch.tensor(np.array(part), device=types.device) for part in (nlist, shifts, dropped)]


def plain_vectors(positions, cell, nlist, shifts):
    frames = torch.arange(len(nlist), device=nlist.device)[:, None, None]
    vectors = positions[frames, nlist] - positions[:, : nlist.shape[1], None]
    if cell is not None:
        vectors = vectors + shifts.to(cell) @ cell[:, None]
    return vectors * (nlist >= 0)[..., None]


def plain_matrix(rij, nlist, types, *, rcut, rcut_smth, davg=None, dstd=None, protection=0):
    filled = (nlist >= 0)[..., None]
    r = rij.where(filled, 1).norm(dim=3, keepdim=True)
    u = ((r - rcut_smth) / (rcut - rcut_smth)).clamp(0, 1)
    switch = (1 - 10 * u**3 + 15 * u**4 - 6 * u**5) * filled
    matrix = switch * torch.cat([1 / (r + protection), rij / (r + protection) ** 2], 3)
    matrix = (matrix - (0 if davg is None else davg[types])) / (1 if dstd is None else dstd[types])
    return matrix * (types >= 0)[..., None, None]
