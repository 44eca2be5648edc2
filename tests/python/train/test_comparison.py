"""Training beside hippynn, from the same weights and batches."""

import copy
import sys

import ase.io
import pytest

import compare_training
import kmlip
from kmlip._command.networks import network_options
from kmlip.train import Settings
from support.command_line import SMALL, failure_of
from support.frames import chain

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def _with_hippynn():
    pytest.importorskip("hippynn").custom_kernels.set_custom_kernels("_pytorch_raw")


def assert_same_losses_as_hippynn(frames, batch_size, device, order=0):
    options = network_options({"features": 16, "tensor_order": order, "interactions": 2, "cutoff": 5.0}, frames)
    settings = Settings(steps=20, batch_size=batch_size, learning_rate=3e-3, stress_weight=0, core=False)

    def losses(side, where):
        model, steps = compare_training.new_run(side, options | {"float64": True, "device": where}, frames, settings)
        before = copy.deepcopy(model.state_dict())
        found = [float(loss) for loss, _ in steps]
        assert not any(weight.equal(before[name]) for name, weight in model.named_parameters())
        return found

    theirs = losses("hippynn", "cpu")
    assert losses("kmlip", device.type) == pytest.approx(theirs, rel=0, abs=1e-8)


@pytest.mark.usefixtures("_with_hippynn")
@pytest.mark.parametrize("order", [0, 1, 2])
def test_the_first_losses_equal_hippynns(device, order):
    assert_same_losses_as_hippynn(kmlip.data.demo(30)[2::3], 4, device, order)


@pytest.mark.usefixtures("_with_hippynn")
@pytest.mark.parametrize(("name", "batch_size"), [("acetylacetone/train_300K.xyz", 20), ("water.xyz", 2)])
def test_the_first_losses_equal_hippynns_on_real_data(device, data, name, batch_size):
    assert_same_losses_as_hippynn(kmlip.data.read(data / name), batch_size, device)


@pytest.mark.usefixtures("_with_hippynn")
def test_the_comparison_trains_both_sides_alike(capsys):
    ase.io.write("water.xyz", [chain("HOH", -1)] * 4)
    compare_training.main([*SMALL["hipnn"], "water.xyz", "--steps=3", "--tensor-order=2", "--seeds=1", "--float64"])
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
