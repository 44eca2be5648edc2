"""The examples that train ANI and DeepPot-SE."""

import re

import pytest
import torch

import train_ani
import train_deep_pot
from common.demo_data import demo_frames
from common.frames import collate, hold_out
from common.options import settings_of
from common.training import adam_for, training_steps

EXAMPLES = {"ani": (train_ani, train_ani.Ani), "deep-pot": (train_deep_pot, train_deep_pot.DeepPot)}
CPU = torch.device("cpu")


@pytest.mark.parametrize("name", EXAMPLES)
def test_without_a_file_it_learns_and_saves(device, name, tmp_path, capsys):
    example, kind = EXAMPLES[name]
    small = ["--width=16", "--layers=1", "--cutoff=4.5", "--steps=150", "--batch-size=5", "--learning-rate=0.02"]
    example.main([*small, f"--device={device.type}", f"--output={tmp_path}"])
    reported = float(re.search(r"Test RMSE: .* force ([\d.]+)", capsys.readouterr().out)[1])
    test = collate(hold_out(demo_frames(240, 0), 0.1, 0)[1], torch.float32, CPU)
    model = kind.load(tmp_path / "model.pt")
    assert 1000 * (model(test)[1].detach() - test.forces).square().mean().sqrt() == pytest.approx(reported, abs=0.1)
    assert reported < 0.5 * 1000 * test.forces.square().mean().sqrt()

    with pytest.raises(ValueError, match=r"(species|types) must be"):
        model(test._replace(numbers=test.numbers + 1))
    other = next(other for _, other in EXAMPLES.values() if other is not kind)
    with pytest.raises(ValueError, match=f"is not a saved {other.__name__}"):
        other.load(tmp_path / "model.pt")


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_frame_has_the_same_prediction_in_any_batch(name):
    example, frames = EXAMPLES[name][0], demo_frames(6, 0)
    options = example.make_parser().parse_args(["--float64", "--device=cpu"])
    model = example.make_model(options, frames, settings_of(options))
    alone = [model(collate([frame], torch.float64, CPU)) for frame in frames]
    torch.testing.assert_close(model(collate(frames, torch.float64, CPU)), [*map(torch.cat, zip(*alone, strict=True))])


def test_captured_ani_steps_follow_the_eager_ones(device):
    arguments = ["--float64", "--width=8", "--steps=8", "--batch-size=2", f"--device={device.type}"]
    options, frames = train_ani.make_parser().parse_args(arguments), demo_frames(30, 0)

    def losses(captured_cutoff):
        settings = settings_of(options)._replace(captured_cutoff=captured_cutoff)
        model = train_ani.make_model(options, frames, settings)
        return [float(loss) for loss, _ in training_steps(model, adam_for(model.parameters()), frames, settings)]

    assert losses(options.cutoff) == pytest.approx(losses(None), rel=1e-6)
