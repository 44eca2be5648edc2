"""The same frames in every format, each written by its makers' library or in their layout."""

import ase.db
import ase.io
import dpdata
import h5py
import numpy as np
import pytest
from ase import units
from ase.build import molecule

from kmlip.data import DataError, read
from support.frames import assert_holds, crystals, with_emt

KCAL = units.kcal / units.mol


def molecules(*names):
    frames = [molecule(name) for name in names]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.05, seed=seed)
    return [with_emt(atoms) for atoms in frames]


def stacked(frames):
    labels = [np.array([atoms.calc.results[name] for atoms in frames]) for name in ("energy", "forces")]
    return np.array([atoms.positions for atoms in frames]), *labels


@pytest.mark.parametrize("suffix", ["xyz", "xyz.xz", "traj", "db", "json"])
def test_what_ase_writes(tmp_path, suffix):
    frames = [*crystals(2), *molecules("H2O"), *crystals(1, labels=["energy"])]
    ase.io.write(tmp_path / f"frames.{suffix}", frames)
    assert_holds(read(tmp_path / f"frames.{suffix}"), frames)


@pytest.mark.parametrize("suffix", ["db", "json"])
@pytest.mark.parametrize("energy_in_data", [True, False])
def test_labels_in_the_keys_and_the_data_of_a_database(tmp_path, suffix, energy_in_data):
    frames = molecules("H2O", "CH4")
    for atoms in frames:
        energy, forces = {"dft_energy": atoms.get_potential_energy()}, {"dft_forces": atoms.get_forces()}
        stored = {"data": energy | forces} if energy_in_data else {"data": forces, **energy}
        ase.db.connect(tmp_path / f"frames.{suffix}").write(atoms.copy(), **stored)
    assert_holds(read(tmp_path / f"frames.{suffix}"), frames)


def deepmd_system(frames):
    positions, energies, forces = stacked(frames)
    names, types, counts = np.unique(frames[0].get_chemical_symbols(), return_inverse=True, return_counts=True)
    data = {"atom_names": names.tolist(), "atom_numbs": counts.tolist(), "atom_types": types, "orig": np.zeros(3)}
    data |= {"coords": positions, "energies": energies, "forces": forces, "nopbc": not frames[0].pbc.any()}
    data["cells"] = np.array([atoms.cell[:] for atoms in frames])
    if frames[0].pbc.any():
        data["virials"] = np.array([-atoms.get_volume() * atoms.get_stress(voigt=False) for atoms in frames])
    return dpdata.LabeledSystem(data=data)


@pytest.mark.parametrize("form", ["npy", "raw"])
def test_a_folder_of_deepmd_systems_keeps_its_own_units(tmp_path, form):
    solids, gas = crystals(3, "AuCu3"), molecules("H2O", "H2O")
    for name, frames in (("a", solids), ("b/gas", gas)):
        deepmd_system(frames).to(f"deepmd/{form}", str(tmp_path / name), **({"set_size": 2} if form == "npy" else {}))
    assert_holds(read(tmp_path, energy_unit="hartree"), solids + gas, tolerance=1e-6)
    (tmp_path / "a/type_map.raw").unlink()
    with pytest.raises(DataError, match=r"has no type_map\.raw"):
        read(tmp_path)


def test_linked_deepmd_folders_and_sets_with_other_labels(tmp_path):
    frames = crystals(6)
    deepmd_system(frames[:4]).to("deepmd/npy", str(tmp_path / "all/a"), set_size=2)
    deepmd_system(frames[4:]).to("deepmd/npy", str(tmp_path / "elsewhere"))
    (tmp_path / "all/b").symlink_to("../elsewhere")
    (tmp_path / "elsewhere/back").symlink_to("../all")
    min((tmp_path / "all/a").glob("set.*/virial.npy")).unlink()
    assert_holds(read(tmp_path / "all"), crystals(2, labels=["energy", "forces"]) + frames[2:], tolerance=1e-6)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"Z": [3, 0, 0]}, "atomic numbers, not indices"),
        ({"F": np.ones((6, 3))}, "F must have a row for each of the 2 frames"),
        ({"e_unit": "kcal mol-1"}, "--energy-unit"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(tmp_path, changed, message):
    frames = molecules("H2O", "H2O")
    positions, energies, forces = stacked(frames)
    arrays = {"Z": frames[0].numbers, "R": positions, "E": energies, "F": forces.reshape(2, 9)}
    np.savez(tmp_path / "data.npz", **arrays | changed)
    with pytest.raises(DataError, match=message):
        read(tmp_path / "data.npz")
    np.savez(tmp_path / "data.npz", **arrays, e_unit="kcal mol-1")
    assert_holds(read(tmp_path / "data.npz", energy_unit="kcal/mol"), frames, scale=KCAL)


def test_deepmds_mixed_types(tmp_path):
    frames = [*crystals(1, "Au3Cu"), *crystals(1, "AuCu3")]
    dpdata.MultiSystems(*(deepmd_system([atoms]) for atoms in frames)).to("deepmd/npy/mixed", str(tmp_path))
    assert_holds(read(tmp_path), frames, tolerance=1e-6)


def test_the_hdf5_of_ani_1(tmp_path):
    groups = [molecules("CH4", "CH4"), molecules("H2O")]
    with h5py.File(tmp_path / "ani.h5", "w") as file:
        for index, frames in enumerate(groups):
            group = file.create_group(f"gdb11/molecule-{index}")
            group["coordinates"], group["energies"], group["forces"] = stacked(frames)
            group["species"] = np.array(frames[0].get_chemical_symbols(), "S2")
    assert_holds(read(tmp_path / "ani.h5"), groups[0] + groups[1], scale=units.Hartree)


def test_the_hdf5_of_ani_1x_has_several_methods_with_gaps(tmp_path):
    frames = molecules("H2O", "H2O", "H2O")
    positions, energies, forces = stacked(frames)
    with h5py.File(tmp_path / "ani1x.h5", "w") as file:
        file["H2O1/coordinates"], file["H2O1/atomic_numbers"] = positions, frames[0].numbers.astype(np.uint8)
        file["H2O1/wb97x_dz.energy"], file["H2O1/wb97x_dz.forces"] = energies + 1, forces + 1
        energies[1], forces[1] = np.nan, np.nan
        file["H2O1/wb97x_tz.energy"], file["H2O1/wb97x_tz.forces"] = energies, forces
    with pytest.raises(DataError, match=r"could be wb97x_dz\.energy or wb97x_tz\.energy"):
        read(tmp_path / "ani1x.h5")
    found = read(tmp_path / "ani1x.h5", energy_key="wb97x_tz.energy", force_key="wb97x_tz.forces")
    assert_holds(found, frames[::2], scale=units.Hartree)
    assert "1 more frames have no energy" in str(found)


@pytest.mark.parametrize("names", ["R E F z", "coords energies forces nuclear_charges"], ids=["MD17", "rMD17"])
def test_md17_is_in_kilocalories(tmp_path, names):
    frames = molecules("CH4", "CH4", "CH4")
    positions, energies, forces = stacked(frames)
    arrays = positions, energies[:, None] if "E" in names else energies, forces, frames[0].numbers
    revised = {} if "E" in names else {"old_energies": energies + 1, "old_forces": forces + 1}
    np.savez(tmp_path / "md17.npz", **dict(zip(names.split(), arrays, strict=True)), **revised, name="methane")
    assert_holds(read(tmp_path / "md17.npz"), frames, scale=KCAL)
    assert_holds(read(tmp_path / "md17.npz", energy_unit="eV"), frames)


def test_hippynns_padded_arrays(tmp_path):
    frames = molecules("H2O", "CH4")

    def padded(arrays):
        return np.array([np.pad(array, [(0, 5 - len(array))] + [(0, 0)] * (array.ndim - 1)) for array in arrays])

    columns = ((atoms.numbers, atoms.positions, atoms.get_forces()) for atoms in frames)
    numbers, positions, forces = map(padded, zip(*columns, strict=True))
    np.savez(
        tmp_path / "data.npz", Z=numbers, R=positions, F=forces, T=[atoms.get_potential_energy() for atoms in frames]
    )
    assert_holds(read(tmp_path / "data.npz"), frames)


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.traj", "a.db", "a.json", "a.xyz.gz", "OUTCAR"])
@pytest.mark.parametrize("contents", [b"", b"not that format\n" * 50], ids=["empty", "foreign"])
def test_an_unreadable_file_is_named_and_left_as_it_is(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(DataError, match=name):
        read(tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [contents]


@pytest.mark.parametrize(
    ("name", "n_frames", "labels"),
    [
        ("quip_sic.xyz", 101, ["dft_energy", "dft_force", "dft_virial"]),
        ("gpumd_mixed_virials.xyz", 4, ["energy", "forces", "virial"]),
        ("gpumd_pbte.xyz", 25, ["energy", "force"]),
        ("sevennet_hfo2.extxyz", 2, ["forces", "stress"]),
        ("nequip_si.xyz", 110, ["forces", "stress"]),
        ("mace_solvents.xyz", 203, ["energy_xtb", "forces_xtb"]),
    ],
)
def test_the_sets_of_other_projects_need_no_option(data, name, n_frames, labels):
    frames = read(data / "field" / name)
    assert len(frames) == n_frames
    assert all(f"from {label!r}" in str(frames) for label in labels)


def test_fitsnaps_stress_is_refused_until_its_unit_and_sign_are_named(data):
    path = data / "field/fitsnap_ta.xyz"
    with pytest.raises(DataError, match=r"--stress-unit .* --stress-sign compression"):
        read(path)
    with pytest.raises(DataError, match="wrong sign"):
        read(path, stress_unit="bar")
    batch = read(path, stress_unit="bar", stress_sign="compression").batch()
    densest = (batch.cell.det().abs() / batch.sizes).argmin()
    assert (batch.stress[densest, :3] < -0.1).all()
