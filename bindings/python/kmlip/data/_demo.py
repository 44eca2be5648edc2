"""A small set to train on when the user has none, model-labelled by ASE's effective-medium potential."""

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron, Octahedron

from kmlip.data._frames import Frames
from kmlip.data._reading import from_atoms

_LATTICE_CONSTANTS = {"Cu": 3.59, "Au": 4.06}


def _alloy(shape: Atoms, generator: np.random.Generator) -> Atoms:
    """Fills a shape of lattice constant 1 with copper and gold, and strains and rattles it."""
    atoms: Atoms = shape.copy()
    gold = generator.random()
    atoms.symbols = generator.choice(list(_LATTICE_CONSTANTS), len(atoms), p=[1 - gold, gold])
    scale = np.mean([_LATTICE_CONSTANTS[symbol] for symbol in atoms.symbols]) * generator.uniform(0.98, 1.02)
    atoms.cell = atoms.cell[:] * scale
    atoms.positions = atoms.positions * scale + generator.normal(0, 0.08, (len(atoms), 3))
    return atoms


def demo(count: int = 240, seed: int = 0, **options: str | None) -> Frames:
    """Copper-gold clusters of 13 and 19 atoms, and periodic crystals of 16. It takes the options of `read`."""
    shapes = [
        Icosahedron("Cu", 2, latticeconstant=1),
        Octahedron("Cu", 3, latticeconstant=1),
        bulk("Cu", a=1, cubic=True).repeat((2, 2, 1)),
    ]
    generator = np.random.default_rng(seed)
    frames = []
    for index in range(count):
        atoms = _alloy(shapes[index % len(shapes)], generator)
        atoms.calc = EMT()
        atoms.get_forces()
        atoms.info["config_type"] = "crystal" if atoms.pbc.any() else "cluster"
        frames.append(atoms)
    return from_atoms(frames, "copper-gold, model-labelled by ASE's EMT", **options)
