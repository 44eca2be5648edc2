"""Random structures, and their pairs by ASE."""

import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list as ase_neighbor_list


def ase_rows(structures, cutoff):
    rows, start = [], 0
    for atoms in structures:
        if len(atoms):
            first, second, shifts = ase_neighbor_list("ijS", atoms, cutoff)
            rows += map(tuple, np.column_stack([first + start, second + start, shifts]).tolist())
        start += len(atoms)
    return sorted(rows)


def random_structure(generator):
    cell = np.diag(generator.uniform(1.5, 9, 3) * generator.choice([-1, 1], 3)) + generator.uniform(-0.6, 0.6, (3, 3))
    cell[1] += generator.integers(-2, 3) * cell[0]
    pbc = generator.random(3) < 0.7
    positions = generator.uniform(-1.5, 2.5, (generator.integers(0, 25), 3)) @ cell
    cell[~pbc] *= generator.integers(2)
    return Atoms(positions=positions, cell=cell, pbc=pbc)


def random_structures(seed, n_systems):
    generator = np.random.default_rng(seed)
    return [random_structure(generator) for _ in range(n_systems)]
