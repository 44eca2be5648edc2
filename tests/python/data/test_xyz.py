"""XYZ files as users save them."""

import gzip
import re

import ase.io
import pytest
import torch
from ase.constraints import FixAtoms

from kmlip.data import DataError, read
from kmlip.data._xyz import xyz_frames

FRAME = """2
Lattice="9 0 0 0 9 0 0 0 9" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5 note="Å" pbc="T T F"
H 0 0 0 0.25 0 0
O 1 0 0 -0.25 0 0
"""
VALUES = [[1, 8], [[0, 0, 0], [1, 0, 0]], [[9, 0, 0], [0, 9, 0], [0, 0, 9]], [True, True, False], -1.5]
VALUES.append([[0.25, 0, 0], [-0.25, 0, 0]])


def values_in(path, **options):
    frames = read(path, **options)
    batches = [frames[index].batch(torch.float64) for index in range(len(frames))]
    fields = [(one.numbers, one.positions, one.cell[0], one.pbc[0], one.energy[0], one.forces) for one in batches]
    return [[field.tolist() for field in frame] for frame in fields]


SAVED = {
    "clean.xyz": (2 * FRAME).encode(),
    "windows.xyz": (2 * FRAME).replace("\n", "\r\n").encode("utf-8-sig"),
    "joined marks.xyz": 2 * FRAME.encode("utf-8-sig"),
    "utf16.extxyz": (2 * FRAME).encode("utf-16"),
    "utf16 with no mark.xyz": (2 * FRAME).encode("utf-16-le"),
    "lower case.xyz": (2 * FRAME.replace("Lattice", "lattice").replace("Properties", "properties")).encode(),
    "upper case.xyz": (2 * FRAME.upper()).encode(),
    "kliff.xyz": (2 * FRAME.replace('pbc="T T F"', 'PBC="1 1 0"').replace("energy", "Energy")).encode(),
    "gpumd.xyz": (2 * FRAME.replace("Lattice=", "lattice = ").replace("species:S:1:pos", "Species:s:1:Pos")).encode(),
    "latin.XYZ": (2 * FRAME).encode("latin-1"),
    "blank lines.xyz": f"\n{FRAME}\n \n{FRAME}\n\n".encode(),
    "no last newline.xyz": (2 * FRAME).rstrip().encode(),
    "apostrophe.xyz": (2 * FRAME.replace("Lattice=", "name=2'-deoxy by='a b' Lattice=")).encode(),
    "nested.xyz": (2 * FRAME.replace('"9 0 0 0 9 0 0 0 9"', "[[9, 0, 0], [0, 9, 0], [0, 0, 9]]")).encode(),
    "run@300K.xyz": (2 * FRAME).encode(),
    "OUTCAR_frames.xyz": (2 * FRAME).encode(),
    "POSCAR_train.xyz": (2 * FRAME).encode(),
    "from_XDATCAR.xyz": (2 * FRAME).encode(),
    "packed.xyz.gz": gzip.compress((2 * FRAME).encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_like_a_clean_one(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert values_in(tmp_path / name) == [VALUES] * 2


@pytest.mark.parametrize("suffix", ["traj", "db", "json"])
def test_other_formats_keep_the_forces_of_fixed_atoms(tmp_path, suffix):
    (tmp_path / "in.xyz").write_text(FRAME)
    atoms = ase.io.read(tmp_path / "in.xyz")
    atoms.set_constraint(FixAtoms([0]))
    ase.io.write(tmp_path / f"out.{suffix}", [atoms] * 2)
    assert values_in(tmp_path / f"out.{suffix}") == [VALUES] * 2


def test_a_lattice_in_lower_case_is_periodic_and_keeps_its_rows(tmp_path):
    (tmp_path / "in.xyz").write_text(FRAME.replace('Lattice="9 0 0 0', 'lattice="9 0 0 2').replace(' pbc="T T F"', ""))
    assert values_in(tmp_path / "in.xyz")[0][2:4] == [[[9, 0, 0], [2, 9, 0], [0, 0, 9]], [True] * 3]


@pytest.mark.parametrize(("start", "message"), [("cell=", "rename it Lattice"), ("name=[1 Lattice=", "is not closed")])
def test_a_cell_that_would_be_lost_is_refused(tmp_path, start, message):
    (tmp_path / "in.xyz").write_text(FRAME.replace("Lattice=", start))
    with pytest.raises(DataError, match=message):
        read(tmp_path / "in.xyz")


def test_the_exact_spelling_wins_and_a_mere_word_is_no_cell(tmp_path):
    (tmp_path / "in.xyz").write_text(FRAME.replace("note=", "lattice=fcc Energy=7 note="))
    assert values_in(tmp_path / "in.xyz") == [VALUES]


def test_a_name_that_tells_no_format(tmp_path):
    (tmp_path / "frames.data7").write_text(FRAME)
    with pytest.raises(DataError, match="--format extxyz"):
        values_in(tmp_path / "frames.data7")
    assert values_in(tmp_path / "frames.data7", format="extxyz") == [VALUES]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "energy",
            "U",
            "the energy label is missing; the frame has U, forces, note. Name it with --energy-key",
        ),
        ("forces", "F", "no force label has a usual name, but it could be F"),
        ("-1.5", "nan", "the energy label 'energy' is not finite"),
        ("-1.5", "failed", "the energy label 'energy' is not a number; got 'failed'"),
        ("-1.5", '"1 2"', "the energy label 'energy' must have shape (); got (2,)"),
        ("-0.25", "inf", "the force label 'forces' is not finite for atom 1"),
        ("O 1", "O nan", "positions must be finite"),
        ("O 1", "O 9", "atoms 0 and 1 are in the same place"),
        ('"9 0', '"0 0', "cell must have independent, non-zero vectors"),
        ("O 1 0 0 -0.25 0 0\n", "", "the file ends within the 2 atoms that line 5 announces"),
        ("2\n", "two\n", "line 5 should hold the number of atoms; got 'two'"),
        ('Lattice="9 0', 'lattice="0', "lattice must hold 9 numbers; got 8"),
        ("T T F", "T T no", "pbc must hold T and F, or 1 and 0; got 'T T no'"),
        ("O 1", "Qq 1", "it cannot be read as extxyz"),
    ],
)
def test_a_fault_is_named_with_its_frame(tmp_path, old, new, cause):
    (tmp_path / "in.xyz").write_text(FRAME + FRAME.replace(old, new))
    with pytest.raises(DataError, match=re.escape(f"in.xyz, frame 1: {cause}")):
        values_in(tmp_path / "in.xyz")


@pytest.mark.parametrize("comment", ["water, no PBC", "PBC=none", "not a lattice"])
def test_a_keyword_in_a_plain_comment_is_only_a_word(tmp_path, comment):
    (tmp_path / "plain.xyz").write_text(f"1\n{comment}\nH 0 0 0\n")
    assert [atoms.pbc.tolist() for atoms in xyz_frames(tmp_path / "plain.xyz")] == [[False] * 3]
