import pytest

from running import PLUGIN, PROGRAM


@pytest.fixture(autouse=True)
def _with_lammps_in_a_new_folder(tmp_path, monkeypatch):
    assert PROGRAM.lmp.exists() and PLUGIN.exists(), "`make test-lammps` installs LAMMPS and builds the plugin"
    monkeypatch.chdir(tmp_path)
