"""Large files are read once, and again only after a change."""

import os
import tracemalloc

import ase.io
import numpy as np
import pytest

from kmlip.data import _cache, _collector, _reading, read
from support.frames import assert_holds, chain, crystals

FRAMES = [*crystals(3), chain("H2", -1.25)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "_LEAST_BYTES", 0)
    monkeypatch.setenv("KMLIP_CACHE_DIR", str(tmp_path / "cache"))
    ase.io.write(tmp_path / "frames.xyz", FRAMES)
    return tmp_path / "frames.xyz"


def test_a_second_start_parses_nothing(path, monkeypatch):
    first = read(path)
    monkeypatch.setattr(_reading, "table_of", None)
    second = read(path)
    assert_holds(second, FRAMES)
    assert (str(second), second._digest()) == (str(first), first._digest())


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(path):
    read(path)
    before = path.stat()
    path.write_text(path.read_text().replace("-1.25", "-7.25"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(path).batch().energy[-1] == -7.25
    assert len(list(path.parent.glob("cache/frames/*.pt"))) == 1


def test_a_change_behind_a_linked_folder_is_noticed(path):
    system, store = path.parent / "system", path.parent / "store"
    for folder in (system, store):
        folder.mkdir()
    (system / "type.raw").write_text("0\n")
    (system / "type_map.raw").write_text("Cu\n")
    (system / "set.000").symlink_to(store)
    np.save(store / "box.npy", 3 * np.eye(3).reshape(1, 9))
    np.save(store / "coord.npy", np.zeros((1, 3)))
    for energy in (1.0, 5.0):
        np.save(store / "energy.npy", [energy])
        assert read(system).batch().energy.tolist() == [energy]


def test_other_options_have_their_own_entry(path):
    read(path)
    assert_holds(read(path, energy_unit="meV"), FRAMES, scale=1e-3)


def test_a_damaged_entry_is_replaced(path):
    read(path)
    (entry,) = path.parent.glob("cache/frames/*.pt")
    energy = np.float64(-1.25).tobytes()
    assert energy in entry.read_bytes()
    entry.write_bytes(entry.read_bytes().replace(energy, bytes(8)))
    assert_holds(read(path), FRAMES)


def test_a_cache_that_cannot_be_written_only_warns(path, monkeypatch):
    monkeypatch.setenv("KMLIP_CACHE_DIR", str(path))
    with pytest.warns(UserWarning, match="KMLIP_CACHE_DIR"):
        assert_holds(read(path), FRAMES)


def test_reading_takes_less_than_twice_the_arrays(tmp_path, monkeypatch):
    monkeypatch.setenv("KMLIP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_collector, "_BYTES_IN_MEMORY", 2**16)
    generator = np.random.default_rng(0)
    positions = generator.random((40_000, 8, 3)) + 2 * np.arange(8)[:, None]
    arrays = {"R": positions, "F": generator.random(positions.shape), "E": generator.random(40_000)}
    np.savez(tmp_path / "large.npz", z=np.ones(8), **arrays)
    tracemalloc.start()
    try:
        assert len(read(tmp_path / "large.npz")) == 40_000
        assert tracemalloc.get_traced_memory()[1] < 2 * sum(array.nbytes for array in arrays.values())
    finally:
        tracemalloc.stop()
