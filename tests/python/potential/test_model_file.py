"""The evaluator's file, and `kmlip export`."""

import pytest
import safetensors
import torch

import kmlip
from kmlip import _command
from support.command_line import failure_of
from support.model_files import damaged_copies, refused_files
from support.potentials import ELEMENTS, ani, assert_same_prediction, hipnn, inputs_of, structures


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_exported_file_runs_in_both_precisions(device, dtype, capsys):
    model, inputs = kmlip.nn.Ensemble([hipnn(core=True), ani()]).to(dtype), inputs_of(structures(), device)
    model.save("model.pt")
    _command.main(["export", "model.pt", "model.safetensors"])
    assert "elements [8, 1, 29], cutoff 4.0 Å" in capsys.readouterr().out
    expected = model.to(device, torch.float64)(*inputs, stress=True)
    for path in ("model.safetensors", "model.pt"):
        assert (kmlip.Potential(path).dtype, kmlip.Potential(path).device.type) == (dtype, "cpu")
        for precision, tolerance in [(torch.float32, 2e-5), (torch.float64, 1e-11)]:
            potential = kmlip.Potential(path, device=device, dtype=precision)
            assert_same_prediction(potential(*inputs, stress=True), expected, tolerance)


def test_the_safetensors_library_reads_it(tmp_path):
    model = hipnn().float()
    kmlip.Potential(model).save("model.safetensors")
    with safetensors.safe_open("model.safetensors", "pt") as file:
        wanted = {"format": "kmlip.Potential", "version": "1", "elements": "8,1,29", "energy_unit": "eV"}
        assert file.metadata().items() >= (wanted | {"length_unit": "Å", "0.kind": "hipnn"}).items()
        assert torch.equal(file.get_tensor("0.block.1.int_weights"), model.blocks[1][0].base_layer.int_weights)
        assert file.get_tensor("0.reference_energies").dtype == torch.float64
    kmlip.Potential("model.safetensors").save("again.safetensors")
    assert (tmp_path / "again.safetensors").read_bytes() == (tmp_path / "model.safetensors").read_bytes()


def test_foreign_newer_and_malformed_files_are_refused_by_name(tmp_path):
    for path, words in refused_files(tmp_path):
        with pytest.raises(ValueError, match=words) as caught:
            kmlip.Potential(path)
        assert str(path) in str(caught.value)
    with pytest.raises(FileNotFoundError, match=r"absent\.safetensors"):
        kmlip.Potential("absent.safetensors")


def test_damage_anywhere_is_refused_by_name(tmp_path):
    for path in damaged_copies(tmp_path, step=1):
        with pytest.raises(ValueError, match=rf"{path.name} (.* damaged|has format|is damaged)"):
            kmlip.Potential(path)


def test_units_are_checked():
    kmlip.Potential(hipnn(), energy_unit="meV").save("model.safetensors")
    assert kmlip.Potential("model.safetensors", energy_unit="meV").factors() == (1e-3, 1)
    with pytest.raises(ValueError, match=r"energy_unit must be None or the meV of model\.safetensors; got 'eV'"):
        kmlip.Potential("model.safetensors", energy_unit="eV")
    with pytest.raises(ValueError, match="length_unit of the model must be one of Å, bohr, nm; got 'm'"):
        kmlip.Potential(hipnn(), length_unit="m")


def test_the_command_loses_nothing(tmp_path, capsys):
    hipnn().save("model.pt")
    kmlip.nn.DeepPot(ELEMENTS).save("deep-pot.pt")
    (tmp_path / "old.safetensors").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, words in [
        (["model.pt", "old.safetensors"], "add --overwrite"),
        (["model.pt", "model.pt", "--overwrite"], "is the model itself"),
        (["deep-pot.pt", "old.safetensors", "--overwrite"], "lacks a part of this model: the model (DeepPot)"),
        (["absent.pt", "old.safetensors", "--overwrite"], "absent.pt"),
        (["absent.pt", "new.safetensors"], "absent.pt"),
        (["model.pt", "no/folder.safetensors"], "no/folder.safetensors"),
    ]:
        assert words in failure_of(capsys, _command, ["export", *arguments])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    _command.main(["export", "model.pt", "old.safetensors", "--overwrite"])
    assert kmlip.Potential("old.safetensors").elements == list(ELEMENTS)
