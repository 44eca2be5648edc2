"""The training example, from the command line to the saved model."""

import re
import sys

import ase.io
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import compare_training
import kmlip
import train_ani
import train_deep_pot
import train_hipnn
from common.demo_data import demo_frames
from common.frames import DataError, collate, elements_of, fit_reference_energies, hold_out, shuffled_batches
from common.options import settings_of
from common.reading import frame_of, read_frames
from common.training import adam_for, training_steps
from support.command_line import failure_of

SMALL = ["--features=8", "--sensitivities=4", "--atom-layers=1", "--steps=3"]


def labelled(formula, energy):
    atoms = Atoms(formula)
    atoms.positions[:, 0] = range(len(atoms))
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=0 * atoms.positions)
    return atoms


def frames_of(energies):
    return [frame_of(labelled(formula, energy)) for formula, energy in energies]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_without_a_file_it_learns_and_saves(device, tmp_path, capsys):
    train_hipnn.main([*SMALL, "--steps=120", "--batch-size=5", "--learning-rate=0.02", f"--device={device.type}"])
    reported = float(re.search(r"Test RMSE: .* force ([\d.]+)", capsys.readouterr().out)[1])
    test = collate(hold_out(demo_frames(240, 0), 0.1, 0)[1], torch.float32, torch.device("cpu"))
    forces = kmlip.nn.Hipnn.load("runs/hipnn-1/model.pt")(*test[:5]).forces.detach()
    assert 1000 * (forces - test.forces).square().mean().sqrt() == pytest.approx(reported, abs=0.1)
    assert reported < 0.5 * 1000 * test.forces.square().mean().sqrt()
    assert (tmp_path / "runs/hipnn-1/learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_several_files_with_named_keys_and_a_second_run(tmp_path, capsys):
    for name, formula in [("a.xyz", "H2O"), ("b.traj", "O"), ("test.xyz", "OH")]:
        atoms = labelled(formula, 0)
        atoms.info["E"] = -7.0 * len(atoms)
        ase.io.write(name, [atoms] * 2)
    for _ in range(2):
        train_hipnn.main([*SMALL, "a.xyz", "b.traj", "--test=test.xyz", "--energy-key=E", "--float64"])
    assert "4 training and 2 test frames" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["hipnn-1", "hipnn-2"]
    assert kmlip.nn.Hipnn.load("runs/hipnn-2/model.pt").reference_energies.tolist() == pytest.approx([-7, -7])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("one.xyz", "too few frames"),
        ("one.xyz --test=other.xyz", "no training frame has: C, O"),
        ("other.xyz --output=one.xyz", "cannot write to one.xyz"),
        ("absent.xyz", "absent.xyz does not exist"),
        ("--steps=0", "must be a whole number above 0; got '0'"),
        ("other.xyz --learning-rate=1e30", "diverged"),
    ],
)
def test_faults_end_in_a_message(capsys, arguments, message):
    ase.io.write("one.xyz", labelled("H2", -1))
    ase.io.write("other.xyz", [labelled("CO", -1)] * 3)
    assert message in failure_of(capsys, train_hipnn, [*SMALL, *arguments.split()])


def test_reference_energies():
    hydrogen, oxygen = -13.568422178253735, -2037.796869412825
    mixed = frames_of([("H2", 2 * hydrogen), ("H2O", 2 * hydrogen + oxygen), ("O3", 3 * oxygen)])
    assert fit_reference_energies(mixed, [1, 8]).tolist() == pytest.approx([hydrogen, oxygen], abs=1e-10)
    uniform = frames_of([("H2O", -2065.0001), ("H2O", -2065.0003)])
    assert fit_reference_energies(uniform, [1, 8]).tolist() == pytest.approx([-826.00008, -413.00004], abs=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_element_is_never_held_out(seed):
    train, test = hold_out(frames_of([("H2", -1)] * 9 + [("CO", -2)]), 0.5, seed)
    assert (len(train), len(test), elements_of(train), elements_of(test)) == (5, 5, [1, 6, 8], [1])


def test_batches_cover_every_frame_evenly():
    batches = shuffled_batches(range(7), 3, seed=0)
    assert sorted(index for _ in range(7) for index in next(batches)) == sorted([*range(7)] * 3)
    with pytest.raises(DataError):
        hold_out([], 0.1, 0)


def assert_same_losses_as_hippynn(frames, batch_size, device, order=0):
    pytest.importorskip("hippynn").custom_kernels.set_custom_kernels("_pytorch_raw")
    from common.hippynn_twin import hippynn_twin

    arguments = ["--float64", "--features=16", "--steps=20", f"--batch-size={batch_size}", f"--tensor-order={order}"]
    options = train_hipnn.make_parser().parse_args([*arguments, "--device=cpu"])
    settings = settings_of(options)
    model = train_hipnn.make_model(options, frames, settings)
    twin, parameters = hippynn_twin(model, options)
    theirs = [float(loss) for loss, _ in training_steps(twin, adam_for(parameters), frames, settings)]
    predict = train_hipnn.predictor_of(model.to(device))
    steps = training_steps(predict, adam_for(model.parameters()), frames, settings._replace(device=device))
    assert [float(loss) for loss, _ in steps] == pytest.approx(theirs, rel=0, abs=1e-8)
    assert theirs[-1] < theirs[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("order", [0, 1, 2])
def test_the_first_losses_equal_hippynns(device, order):
    assert_same_losses_as_hippynn(demo_frames(30, 0)[2::3], 4, device, order)


def test_captured_steps_follow_the_eager_ones_over_mixed_frames(device):
    arguments = ["--float64", "--steps=12", "--batch-size=2", "--tensor-order=1", f"--device={device.type}"]
    options, frames = train_hipnn.make_parser().parse_args([*SMALL, *arguments]), demo_frames(30, 0)

    def losses(captured_cutoff):
        settings = settings_of(options)._replace(captured_cutoff=captured_cutoff)
        model = train_hipnn.make_model(options, frames, settings)
        steps = training_steps(train_hipnn.predictor_of(model), adam_for(model.parameters()), frames, settings)
        return [float(loss) for loss, _ in steps]

    assert losses(options.cutoff) == pytest.approx(losses(None), rel=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_the_comparison_trains_both_sides_alike(capsys):
    pytest.importorskip("hippynn").custom_kernels.set_custom_kernels("_pytorch_raw")
    ase.io.write("water.xyz", [labelled("HOH", -1)] * 4)
    compare_training.main([*SMALL, "water.xyz", "--tensor-order=2", "--seeds=1", "--float64"])
    theirs, ours, _ = (line.split() for line in capsys.readouterr().out.splitlines()[1:])
    assert (theirs[0], ours[0], theirs[4:]) == ("hippynn", "kmlip", ours[4:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a FILE"),
        ("a.xyz --output=run", "unrecognized arguments: --output"),
        ("a.xyz --resume", "unrecognized arguments: --resume"),
        ("a.xyz --seeds=0", "must be a whole number above 0"),
        ("a.xyz", "needs hippynn"),
    ],
)
def test_the_comparison_refuses_what_it_cannot_do(capsys, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "hippynn", None)
    assert message in failure_of(capsys, compare_training, arguments.split())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "batch_size"), [("acetylacetone/train_300K.xyz", 20), ("water.xyz", 2)])
def test_the_first_losses_equal_hippynns_on_real_data(device, data, name, batch_size):
    assert_same_losses_as_hippynn(read_frames(data / name, "energy", "forces"), batch_size, device)


@pytest.mark.parametrize("example", [train_hipnn, train_ani, train_deep_pot], ids=lambda example: example.__name__)
def test_float32_training_does_not_depend_on_where_the_atoms_are(device, example):
    options = example.make_parser().parse_args(["--steps=3", "--batch-size=3", f"--device={device.type}"])
    settings, near = settings_of(options), demo_frames(3, 0)

    def losses(frames):
        model = example.make_model(options, frames, settings)
        predict = train_hipnn.predictor_of(model) if example is train_hipnn else model
        return [float(loss) for loss, _ in training_steps(predict, adam_for(model.parameters()), frames, settings)]

    far = [frame._replace(positions=frame.positions + 1e6) for frame in near]
    assert losses(far) == pytest.approx(losses(near), rel=1e-4)
