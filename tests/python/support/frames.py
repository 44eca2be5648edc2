"""Small labelled frames and small models."""

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

import kmlip

KINDS = ["hipnn", "ani", "deep-pot"]


def small_model(kind, elements=(29, 79)):
    if kind == "hipnn":
        sizes = {"n_features": 8, "n_sensitivities": 4, "n_atom_layers": 1}
        return kmlip.nn.Hipnn(elements, cutoff=4.5, tensor_order=1, soft_min=1.3, **sizes)
    return {"ani": kmlip.nn.Ani, "deep-pot": kmlip.nn.DeepPot}[kind](elements, cutoff=4.5, widths=[8])


def chain(formula, energy):
    """Atoms in a row, with no force on them."""
    atoms = Atoms(formula)
    atoms.positions[:, 0] = range(len(atoms))
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=0 * atoms.positions)
    return atoms


def with_emt(atoms, labels=("energy", "forces", "stress")):
    """The atoms, model-labelled by ASE's EMT."""
    atoms.calc = EMT()
    results = {name: atoms.calc.get_property(name, atoms) for name in labels if name != "stress" or atoms.pbc.all()}
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def crystals(count, symbols="Cu4", **keywords):
    """Strained and rattled fcc cells of four atoms."""
    generator, frames = np.random.default_rng(0), []
    for _ in range(count):
        atoms = bulk("Cu", a=generator.uniform(3.5, 3.8), cubic=True)
        atoms.symbols = symbols
        atoms.set_cell(atoms.cell[:] @ (np.eye(3) + generator.normal(0, 0.02, (3, 3))), scale_atoms=True)
        atoms.positions += generator.normal(0, 0.08, (4, 3))
        frames.append(with_emt(atoms, **keywords))
    return frames


def assert_holds(frames, expected, scale=1.0, with_stress=True, tolerance=1e-7):
    """Compares what was read with ASE's atoms, whose energies, forces and stress count `scale` times."""
    assert len(frames) == len(expected)
    for index, atoms in enumerate(expected):
        batch, results = frames[index].batch(torch.float64), atoms.calc.results
        assert batch.numbers.tolist() == atoms.numbers.tolist()
        assert (batch.pbc.tolist() if batch.pbc is not None else [[False] * 3]) == [atoms.pbc.tolist()]
        stress = results["stress"] if with_stress and "stress" in results else np.full(6, np.nan)
        forces = results.get("forces", np.full((len(atoms), 3), np.nan))
        pairs = [(batch.positions, atoms.positions), (batch.energy[0], scale * results["energy"])]
        pairs += [(batch.forces, scale * forces), (batch.stress[0], scale * stress)]
        for ours, theirs in pairs + ([(batch.cell[0], atoms.cell[:])] if atoms.pbc.any() else []):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
