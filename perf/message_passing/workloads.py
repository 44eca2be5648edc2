"""The inputs of the three sums, and their results in plain float64 torch."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import kmlip


@dataclass(frozen=True)
class Case:
    n_molecules: int  # 0 for water.
    n_sensitivities: int
    n_features: int
    dtype: torch.dtype = torch.float32
    sparse: bool = False  # Three sensitivities of a pair are non-zero on average, as in hippynn's own benchmark.
    shuffled: bool = False  # Each round of the three sums gets a newly shuffled pair list, so no cache helps.
    one_thread: bool = False
    captured: bool = False  # kmlip alone, with the three sums as one GPU graph.


_SIZES = {
    "small": Case(10, 20, 10),
    "medium": Case(100, 20, 20),
    "large": Case(1000, 20, 80),
    "mega": Case(500, 100, 128),
    "water": Case(0, 20, 128),
    "ultra": Case(500, 320, 128),
    "giga": Case(32, 320, 512),
}
_ON_CPU = ("medium", "large", "mega", "water")
GPU_CASES = {
    **_SIZES,
    **{f"{name}-float64": replace(_SIZES[name], dtype=torch.float64) for name in ("large", "mega")},
    **{f"{name}-18x50": replace(_SIZES[name], n_sensitivities=18, n_features=50) for name in ("large", "mega")},
    "large-shuffled": replace(_SIZES["large"], shuffled=True),
    "water-captured": replace(_SIZES["water"], captured=True),
}
CPU_CASES = {
    **{name: _SIZES[name] for name in _ON_CPU},
    **{f"{name}-sparse": replace(_SIZES[name], sparse=True) for name in _ON_CPU},
    "large-one-thread": replace(_SIZES["large"], one_thread=True),
}
CASES = GPU_CASES | CPU_CASES


def molecule_pairs(n_molecules: int) -> tuple[Tensor, Tensor, int]:
    """Fully connected molecules of 30 sites, each filled with probability 0.7: hippynn's lists for seed 0."""
    sizes = (np.random.RandomState(0).random_sample((n_molecules, 30)) >= 0.3).sum(1)
    starts = np.cumsum(sizes) - sizes
    lists = [start + np.argwhere(~np.eye(size, dtype=bool)) for start, size in zip(starts, sizes, strict=True)]
    first, second = torch.tensor(np.concatenate(lists)).T
    return first.contiguous(), second.contiguous(), int(sizes.sum())


def water_pairs(path: Path) -> tuple[Tensor, Tensor, int]:
    """The pairs within 6.5 Å of a file's first frame, repeated 3 × 3 × 3, in vesin's order if vesin is installed."""
    import ase.io

    (frame,) = ase.io.read(path, slice(1))
    atoms = frame.repeat(3)
    try:
        from vesin import ase_neighbor_list
    except ImportError:
        pairs = kmlip.neighbor_list(torch.tensor(atoms.positions), 6.5, torch.tensor(atoms.cell[:]), atoms.pbc.tolist())
        return pairs.first, pairs.second, len(atoms)
    first, second = (torch.tensor(indices.astype(np.int64)) for indices in ase_neighbor_list("ij", atoms, 6.5))
    return first, second, len(atoms)


@dataclass
class Workload:
    first: Tensor
    second: Tensor
    env: Tensor
    sense: Tensor
    features: Tensor

    @classmethod
    def of(cls, case: Case, water: Path | None, device: torch.device) -> "Workload":
        first, second, n_atoms = (
            water_pairs(water) if water and not case.n_molecules else molecule_pairs(case.n_molecules)
        )
        torch.manual_seed(0)
        sense = torch.rand(len(first), case.n_sensitivities, dtype=case.dtype, device=device)
        if case.sparse:
            sense *= torch.rand_like(sense) < 3 / case.n_sensitivities
        env = torch.randn(n_atoms, case.n_sensitivities, case.n_features, dtype=case.dtype, device=device)
        return cls(first.to(device), second.to(device), env, sense, torch.randn_like(env[:, 0].contiguous()))

    def inputs(self, kernel: str) -> tuple[Tensor, Tensor]:
        return {
            "envsum": (self.sense, self.features),
            "sensesum": (self.env, self.features),
            "featsum": (self.env, self.sense),
        }[kernel]

    def least_work(self, n_sums: int) -> tuple[int, int]:
        """The least bytes and operations that the sums need. Every sum reads two of the arrays and writes the third."""
        n_bytes = self.env.nbytes + self.sense.nbytes + self.features.nbytes
        return n_sums * n_bytes, n_sums * 2 * self.sense.numel() * self.features.shape[1]

    def error_of(self, kernel: str, result: Tensor) -> float:
        """The relative error on the results of 16 atoms, or infinity where any element is not finite."""
        if not result.isfinite().all():
            return torch.inf
        actual, expected = [], []
        for atom in torch.linspace(0, len(self.env) - 1, 16).long().tolist():
            pairs = ((self.second if kernel == "featsum" else self.first) == atom).nonzero()[:, 0]
            sense, features = self.sense[pairs].double(), self.features[self.second[pairs]].double()
            if kernel == "envsum":
                expected.append(sense.T @ features)
            elif kernel == "sensesum":
                expected.append(features @ self.env[atom].double().T)
            else:
                expected.append(torch.einsum("pvf,pv->f", self.env[self.first[pairs]].double(), sense))
            actual.append(result[pairs] if kernel == "sensesum" else result[atom])
        ours, theirs = (torch.cat([part.flatten() for part in parts]) for parts in (actual, expected))
        return float((ours - theirs).norm() / theirs.norm())
