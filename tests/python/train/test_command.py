"""`kmlip train`, from the command line to the saved model."""

import re
import sys
from pathlib import Path

import ase.io
import pytest
import torch
from ase import Atoms

import kmlip
import train_ani
import train_deep_pot
import train_hipnn
from kmlip import _command
from support.command_line import SMALL, failure_of
from support.frames import KINDS, chain, crystals, small_model
from support.processes import run_python

EXAMPLES = {"hipnn": train_hipnn, "ani": train_ani, "deep-pot": train_deep_pot}


def train(*arguments):
    _command.main(["train", "--steps=3", *arguments])


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_file_it_learns_and_saves(device, capsys, kind):
    options = [option for option in SMALL[kind] if not option.startswith("--model")]
    EXAMPLES[kind].main([*options, "--steps=150", "--batch-size=5", "--learning-rate=0.02", f"--device={device.type}"])
    reported = float(re.search(r"Test RMSE: .* force ([\d.]+)", capsys.readouterr().out)[1])
    test = kmlip.data.demo().split(0.1)[1].batch()
    forces = kmlip.load(f"runs/{kind}-1/model.pt")(*test[:5]).forces.detach()
    assert 1000 * (forces - test.forces).square().mean().sqrt() == pytest.approx(reported, abs=0.1)
    assert reported < 0.5 * 1000 * test.forces.square().mean().sqrt()
    assert Path(f"runs/{kind}-1/learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_several_files_with_named_keys_and_a_second_run(capsys):
    for name, formula in [("a.xyz", "H2O"), ("b.traj", "O2"), ("test.xyz", "OH")]:
        atoms = chain(formula, 0)
        atoms.info["E"] = -7.0 * len(atoms)
        ase.io.write(name, [atoms] * 2)
    for _ in range(2):
        train(*SMALL["hipnn"], "a.xyz", "b.traj", "--test=test.xyz", "--energy-key=E", "--float64")
    said = capsys.readouterr().out
    assert said.startswith("a.xyz: 2 frames in Å, none periodic; energy from 'E' in eV; force from 'forces' in eV/Å;")
    assert "4 training, 0 validation and 2 test frames" in said
    assert sorted(path.name for path in Path("runs").iterdir()) == ["hipnn-1", "hipnn-2"]
    assert kmlip.load("runs/hipnn-2/model.pt").reference_energies.tolist() == pytest.approx([-7, -7])


def test_test_frames_have_no_say_in_the_model():
    frames = crystals(16)
    ase.io.write("train.xyz", frames[:12])
    ase.io.write("near.xyz", frames[12:])
    ase.io.write("far.xyz", chain("Cu2", 50))
    for name in ("near", "far"):
        train("train.xyz", "--features=4", "--steps=20", f"--test={name}.xyz", f"--output={name}", "--device=cpu")
    assert Path("near/model.pt").read_bytes() == Path("far/model.pt").read_bytes()


def test_the_cutoff_and_the_first_peak_follow_the_data():
    ase.io.write("gas.xyz", [chain("H2O", -1)] * 3)
    ase.io.write("solid.xyz", crystals(3))
    for name in ("gas", "solid"):
        train(f"{name}.xyz", "--features=2", f"--output={name}")
    gas, solid = (kmlip.load(f"{name}/model.pt").architecture for name in ("gas", "solid"))
    assert (gas["cutoff"], gas["soft_min"]) == (6.5, 0.6)
    assert solid["cutoff"] < 6 and 1.2 < solid["soft_min"] < 1.5


def test_given_reference_energies_are_in_the_energy_unit():
    ase.io.write("gas.xyz", [chain("H2O", -76.4)] * 3)
    train(*SMALL["hipnn"], "gas.xyz", "--energy-unit=hartree", "--reference-energies=H=-0.5, O=-75")
    calculator = kmlip.interop.ase.calculator(kmlip.load("runs/hipnn-1/model.pt"))
    assert calculator.get_potential_energy(Atoms("H")) == pytest.approx(-13.605693, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_starts_from_the_model_and_learns_a_new_element(kind):
    ase.io.write("copper.xyz", crystals(12))
    ase.io.write("alloy.xyz", crystals(12, "NiCu3"))
    train(*SMALL[kind], "copper.xyz", "--steps=60", "--output=base")
    train("alloy.xyz", "--from=base/model.pt", "--learning-rate=1e-12", "--output=start")
    train("alloy.xyz", "--from=base/model.pt", "--steps=60", "--learning-rate=0.01", "--output=tuned")
    base, start, tuned = (kmlip.load(f"{name}/model.pt") for name in ("base", "start", "tuned"))
    copper, alloy = kmlip.data.read("copper.xyz").batch()[:5], kmlip.data.read("alloy.xyz")
    torch.testing.assert_close(start(*copper).forces, base(*copper).forces, rtol=0, atol=1e-5)
    assert tuned.elements.tolist() == [29, 28]
    assert kmlip.train.evaluate(tuned, alloy).force_rmse < 0.8 * kmlip.train.evaluate(start, alloy).force_rmse


def test_the_members_of_an_ensemble_differ_and_share_one_split():
    ase.io.write("frames.xyz", crystals(12))
    train(*SMALL["hipnn"], "frames.xyz", "--ensemble=2", "--output=run")
    train("frames.xyz", "--from=run/model.pt", "--output=tuned")
    first, second = (torch.load(f"run/member-{k}/checkpoint.pt") for k in (1, 2))
    assert first["frames"] == second["frames"]
    for folder in ("run", "tuned"):
        calculator = kmlip.interop.ase.calculator(kmlip.load(f"{folder}/model.pt"))
        assert calculator.get_property("forces_spread", crystals(1)[0]).min() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("one.xyz", "too few frames"),
        ("one.xyz --test=other.xyz", "no training frame has: C, O"),
        ("other.xyz --output=one.xyz", "cannot write to one.xyz"),
        ("absent.xyz", "absent.xyz does not exist"),
        ("--steps=0", "must be a whole number above 0; got '0'"),
        ("other.xyz --learning-rate=1e30", "diverged"),
        ("other.xyz --width=3", "--width is not an option of --model hipnn"),
        ("other.xyz --from=one.xyz", "one.xyz is not a saved kmlip model"),
        ("other.xyz --from=model.pt --cutoff=4", "--cutoff does not go with --from"),
        ("other.xyz --reference-energies=C", "must name each element once"),
        ("other.xyz --reference-energies=Cx=1", "must be given by element"),
        ("other.xyz --reference-energies=C=-1000,O=-2000", "come from another method"),
        ("other.xyz --energy-unit=erg", "the energy unit must be one of"),
    ],
)
def test_faults_end_in_a_message(capsys, arguments, message):
    ase.io.write("one.xyz", chain("H2", -1))
    ase.io.write("other.xyz", [chain("CO", -1)] * 3)
    small_model("ani").save("model.pt")
    assert message in failure_of(capsys, _command, ["train", "--steps=3", *arguments.split()])


def test_a_missing_package_is_named():
    result = run_python("import sys; sys.modules['ase'] = None; from kmlip._command import main; main(['train'])")
    assert (result.returncode, result.stderr[:21]) == (1, "error: this needs ase")


def test_the_command_is_installed():
    assert "kmlip._command" in Path(sys.executable).with_name("kmlip").read_text()
