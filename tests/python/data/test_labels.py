"""The names, units and signs of labels."""

import re

import ase.io
import numpy as np
import pytest
from ase import units
from ase.calculators.emt import EMT

from kmlip.data import DataError, from_atoms, read
from support.frames import assert_holds, chain, crystals

FRAMES = crystals(12)


def relabelled(labels_of, length=1.0):
    """FRAMES with the labels that `labels_of(energy, forces, stress, volume)` names, and lengths in another unit."""
    frames = []
    for original in FRAMES:
        atoms = original.copy()
        atoms.set_cell(atoms.cell[:] / length, scale_atoms=True)
        results = original.get_potential_energy(), original.get_forces(), original.get_stress(voigt=False)
        for name, value in labels_of(*results, original.get_volume()).items():
            (atoms.arrays if np.shape(value) == (4, 3) else atoms.info)[name] = value
        frames.append(atoms)
    return frames


def through_a_file(folder, frames, **options):
    ase.io.write(folder / "frames.xyz", frames)
    return read(folder / "frames.xyz", **options)


def voigt(tensor):
    return tensor[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]


NAMED = {
    "MACE": lambda e, f, s, v: {"REF_energy": e, "REF_forces": f, "REF_stress": voigt(s)},
    "GPUMD": lambda e, f, s, v: {"Energy": e, "force": f, "virial": -v * s},
    "QUIP": lambda e, f, s, v: {"dft_energy": e, "dft_force": f, "dft_virial": (-v * s).ravel()},
    "both tensors": lambda e, f, s, v: {"energy": e, "forces": f, "stress": s, "virial": -v * s},
    "smearing": lambda e, f, s, v: {"energy": e + 1, "free_energy": e, "forces": f, "stress": s},
    "named smearing": lambda e, f, s, v: {"dft_energy": e + 1, "dft_free_energy": e, "forces": f, "stress": s},
    "bystanders": lambda e, f, s, v: {"TotEnergy": e, "kinetic_energy": 3.0, "force": f, "velo": -f, "stress": s},
}


@pytest.mark.parametrize("name", NAMED)
def test_usual_names_are_found(tmp_path, name):
    assert_holds(through_a_file(tmp_path, relabelled(NAMED[name])), FRAMES)


def test_what_was_taken_is_said():
    said = str(from_atoms(relabelled(NAMED["smearing"]), energy_unit="meV"))
    assert "energy from 'free_energy' in meV; force from 'forces' in meV/Å; stress from 'stress' in meV/Å³" in said


def test_two_names_that_fit_are_listed():
    frames = relabelled(lambda e, f, s, v: {"pbe_energy": e, "xtb_energy": 0.0, "pbe_forces": f, "xtb_forces": -f})
    with pytest.raises(DataError, match=r"could be pbe_energy or xtb_energy\. Name it with --energy-key"):
        from_atoms(frames)
    assert_holds(from_atoms(frames, energy_key="pbe_energy"), FRAMES, with_stress=False)


@pytest.mark.parametrize("with_stress", [True, False])
def test_a_named_energy_brings_the_labels_of_its_own_method(with_stress):
    def labels_of(e, f, s, v):
        own = {"REF_energy": e, "REF_forces": f} | ({"REF_virial": -v * s} if with_stress else {})
        return {"energy": e + 1, "forces": 2 * f, "stress": 2 * s, **own}

    frames = from_atoms(relabelled(labels_of), energy_key="REF_energy")
    assert_holds(frames, FRAMES, with_stress=with_stress)
    assert "not taken: 'energy', 'forces', 'stress'" in str(frames)


@pytest.mark.parametrize("name", ["energy_per_atom", "homo_energy", "FormationEnergy"])
def test_another_kind_of_energy_is_not_taken_for_the_total(name):
    with pytest.raises(DataError, match=f"the energy label is missing; the frame has .*{name}"):
        from_atoms(relabelled(lambda e, f, s, v: {"U0": e, name: 1.0}))


@pytest.mark.parametrize(("name", "sign"), [("dft_gradient", -1), ("negative_gradient", 1)])
def test_a_gradient_is_minus_the_force(name, sign):
    frames = from_atoms(relabelled(lambda e, f, s, v: {"energy": e, name: sign * f}), force_key=name)
    assert_holds(frames, FRAMES, with_stress=False)
    assert ("force from minus" in str(frames)) == (sign < 0)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"dft_virial": np.ones(8)}, "dft_virial must hold 6 or 9 numbers"),
        ({"REF_stress": "1.0D-02 " * 6}, "REF_stress must hold 6 or 9 numbers"),
        ({"REF_forces": np.ones((3, 4))}, r"'REF_forces' must have shape \(4, 3\)"),
    ],
)
def test_a_usual_name_with_another_shape_is_refused(labels, message):
    with pytest.raises(DataError, match=message):
        from_atoms(relabelled(lambda e, f, s, v: {"energy": e, **labels}))


def test_flat_forces_and_a_stress_of_none():
    frames = relabelled(lambda e, f, s, v: {"energy": e, "REF_forces": f.ravel(), "stress": None})
    assert_holds(from_atoms(frames), FRAMES, with_stress=False)


def test_frames_that_share_a_calculator_are_refused():
    frames, shared = [atoms.copy() for atoms in FRAMES], EMT()
    for atoms in frames:
        atoms.calc = shared
        atoms.get_forces()
    with pytest.raises(DataError, match="frame 0: its calculator holds the results of other atoms"):
        from_atoms(frames)


@pytest.mark.parametrize("option", ["energy_key", "force_key", "stress_key", "virial_key"])
def test_a_misspelt_key_is_refused(option):
    with pytest.raises(DataError, match="'misspelt'"):
        from_atoms(FRAMES, **{option: "misspelt"})


def test_frames_may_lack_forces_or_stress():
    frames = [*crystals(2), *crystals(1, labels=["energy"]), *crystals(1, labels=["energy", "stress"]), chain("H2", -1)]
    assert_holds(from_atoms(frames), frames)
    assert "in eV/Å for 3 frames" in str(from_atoms(frames))


@pytest.mark.parametrize(
    ("energy_unit", "energy", "length_unit", "length"),
    [
        ("Hartree", 27.211386, "bohr", 0.52917721),
        ("kcal/mol", 0.043364104, "angstrom", 1),
        ("kJ/mol", 0.01036427, "nm", 10),
    ],
)
@pytest.mark.parametrize("tensor", ["stress", "virial"])
def test_units_are_converted(energy_unit, energy, length_unit, length, tensor):
    def labels_of(e, f, s, v):
        return {
            "energy": e / energy,
            "forces": f * length / energy,
            tensor: {"stress": length**3, "virial": -v}[tensor] * s / energy,
        }

    frames = from_atoms(relabelled(labels_of, length), energy_unit=energy_unit, length_unit=length_unit)
    assert_holds(frames, FRAMES, tolerance=1e-6)


@pytest.mark.parametrize(("unit", "size"), [("GPa", units.GPa), ("kbar", units.GPa / 10), ("bar", units.bar)])
def test_a_stress_in_another_unit_is_refused_with_the_cure(unit, size):
    frames = relabelled(lambda e, f, s, v: {"energy": e, "forces": f, "stress": -s / size})
    with pytest.raises(DataError, match="Name its unit with --stress-unit"):
        from_atoms(frames)
    with pytest.raises(DataError, match="wrong sign"):
        from_atoms(frames, stress_unit=unit)
    assert_holds(from_atoms(frames, stress_unit=unit, stress_sign="compression"), FRAMES)
    assert_holds(from_atoms(frames, stress_key="none"), FRAMES, with_stress=False)


@pytest.mark.parametrize(
    ("options", "message"), [({"stress_unit": "bar"}, "too little"), ({"stress_sign": "compression"}, "wrong sign")]
)
def test_the_cure_for_one_file_does_not_spoil_another(options, message):
    with pytest.raises(DataError, match=f"{message}.* holds for every file"):
        from_atoms(FRAMES, **options)


@pytest.mark.parametrize("options", [{}, {"stress_sign": "compression"}, {"stress_sign": "tension"}])
def test_a_virial_of_the_other_sign_is_refused_with_the_cure(options):
    frames = relabelled(lambda e, f, s, v: {"energy": e, "forces": f, "virial": v * s})
    with pytest.raises(DataError, match="Add --virial-sign tension"):
        from_atoms(frames, **options)
    assert_holds(from_atoms(frames, virial_sign="tension", **options), FRAMES)


def test_a_stress_and_a_virial_that_disagree_are_refused():
    frames = relabelled(lambda e, f, s, v: {"energy": e, "forces": f, "stress": s, "virial": v * s})
    with pytest.raises(DataError, match="stress and virial disagree"):
        from_atoms(frames)
    assert_holds(from_atoms(frames, stress_key="stress"), FRAMES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Å³ for each atom; name its unit with --length-unit"),
        ({"length_unit": "furlong"}, "the length unit must be one of Å, bohr, nm; got 'furlong'"),
    ],
)
def test_a_length_in_another_unit(options, message):
    with pytest.raises(DataError, match=re.escape(message)):
        from_atoms(relabelled(lambda e, f, s, v: {"energy": e}, length=10), **options)


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_element_is_never_held_out(seed):
    rest, held = from_atoms([chain("H2", -1)] * 9 + [chain("CO", -2)]).split(0.5, seed)
    assert (len(rest), len(held), rest.elements, held.elements) == (5, 5, [1, 6, 8], [1])
