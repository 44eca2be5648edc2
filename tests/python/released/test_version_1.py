"""Files in version 1 of every stored format open, and give what they gave in the release that wrote them.

kmlip 0.1.0 wrote all of version_1/, its own results in expected.json included, so never write them again. The frames
are model-labelled by ASE's EMT.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import compare
import kmlip
import train_ani
import train_deep_pot
import train_hipnn
import tune
from harness.results import Run
from support.asserts import assert_close
from support.tile_tables import header_from

FILES = Path(__file__).parent / "version_1"
EXPECTED = json.loads((FILES / "expected.json").read_text())


@pytest.fixture
def frame():
    return kmlip.data.read(FILES / "frames.xyz")[0]


def assert_predicts(expected, model, frame, device="cpu"):
    tolerance = 1e-5 if next(model.parameters()).dtype == torch.float32 else 1e-9
    prediction = model.to(device)(*frame.batch(device=device)[:5])
    for key in ("energy", "forces"):
        assert_close(getattr(prediction, key), expected[key], tolerance)
    assert model.core is None


@pytest.mark.parametrize(
    ("name", "kind"), [("hipnn", kmlip.nn.Hipnn), ("ani", train_ani.Ani), ("deep_pot", train_deep_pot.DeepPot)]
)
def test_a_model(frame, device, tmp_path, name, kind):
    kind.load(FILES / f"{name}.pt").save(tmp_path / "again.pt")
    for path in (FILES / f"{name}.pt", tmp_path / "again.pt"):
        assert_predicts(EXPECTED[name], kmlip.load(path), frame, device)


def test_a_model_keeps_its_smoothing():
    assert kmlip.load(FILES / "hipnn.pt").architecture["smoothing"] == 1e-6


@pytest.mark.parametrize("repeated", [True, False])
def test_an_unfinished_checkpoint_goes_on_to_the_same_model(frame, tmp_path, capsys, repeated):
    shutil.copy(FILES / "checkpoint.pt", tmp_path)
    options = "--tensor-order 2 --features 3 --sensitivities 3 --interactions 1 --atom-layers 1 --steps 4"
    options += " --batch-size 2 --float64 --smoothing 1e-6"
    where = [str(FILES / "frames.xyz"), "--device=cpu", "--resume", f"--output={tmp_path}"]
    train_hipnn.main([*where, *options.split() * repeated])
    assert "Resuming after step 2" in capsys.readouterr().out
    assert_predicts(EXPECTED["resumed"], kmlip.load(tmp_path / "model.pt"), frame)

    train_hipnn.main(["--device=cpu", "--resume", f"--output={tmp_path}", "--steps=6"])
    assert "Resuming after step 4" in capsys.readouterr().out
    assert kmlip.load(tmp_path / "model.pt").core is None


@pytest.mark.parametrize(("name", "example"), [("ani", train_ani), ("deep_pot", train_deep_pot)])
def test_a_checkpoint_of_a_descriptor_goes_on_with_the_labels_that_it_began_with(tmp_path, capsys, name, example):
    """These frames also have a free energy, a stress and an isolated atom, which a new run would use."""
    shutil.copy(FILES / f"{name}_checkpoint.pt", tmp_path / "checkpoint.pt")
    example.main([str(FILES / "smeared.xyz"), "--device=cpu", "--resume", f"--output={tmp_path}"])
    assert "Resuming after step 2" in capsys.readouterr().out
    expected = json.loads((FILES / "resumed_descriptors.json").read_text())[name]
    assert_predicts(expected, kmlip.load(tmp_path / "model.pt"), kmlip.data.read(FILES / "smeared.xyz")[1])


def test_pickled_records(frame, device):
    stored = torch.load(FILES / "records.pt", weights_only=True)
    pairs, segments, env = (stored[name].to(device) for name in ("pairs", "segments", "env_mat"))
    positions, cell = frame.batch().positions.to(device), 3 * torch.eye(3, dtype=torch.float64, device=device)
    results = {
        "envsum": kmlip.envsum(kmlip.pair_vectors(positions, pairs, cell), positions, pairs),
        "segment_sum": kmlip.segment_sum(positions, segments),
        "prod_force": kmlip.prod_force(env.em, env),
    }
    for name, expected in EXPECTED["records"].items():
        assert_close(results[name], expected)


def test_a_table_of_tile_sizes(tmp_path):
    table = Path(shutil.copy(FILES / "tiles.json", tmp_path))
    assert tune.table_in(table)["libraries"]["host"]["sizes"] == {"envsum_vectors": 2, "featsum_vectors": 2}
    assert "schedule.envsum_vectors = 2;\n  schedule.featsum_vectors = 2;" in header_from(table)


def test_benchmark_results(tmp_path, capsys):
    stored = json.loads((FILES / "benchmark.json").read_text())
    assert [vars(result) for result in Run.load(FILES / "benchmark.json").results] == stored["results"]
    compare.main([str(FILES / "benchmark.json"), "--plot", str(tmp_path / "plot.png")])
    assert f"{stored['results'][0]['median_ms']:.4f}" in capsys.readouterr().out
