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
from common.frames import collate
from common.reading import read_frames
from harness.results import Run
from support.asserts import assert_close
from support.tile_tables import header_from

FILES = Path(__file__).parent / "version_1"
EXPECTED = json.loads((FILES / "expected.json").read_text())


@pytest.fixture
def frame():
    return read_frames(FILES / "frames.xyz", "energy", "forces")[0]


def assert_predicts(name, predict, frame, dtype, device):
    tolerance = 1e-5 if dtype == torch.float32 else 1e-9
    for ours, key in zip(predict(collate([frame], dtype, device)), ("energy", "forces"), strict=True):
        assert_close(ours, EXPECTED[name][key], tolerance)


def test_a_hipnn(frame, device):
    model = kmlip.nn.Hipnn.load(FILES / "hipnn.pt").to(device)
    assert model.blocks[0][0].base_layer.smoothing == 1e-6
    assert_predicts("hipnn", train_hipnn.predictor_of(model), frame, torch.float32, device)


@pytest.mark.parametrize(("name", "kind"), [("ani", train_ani.Ani), ("deep_pot", train_deep_pot.DeepPot)])
def test_a_model_of_an_example(frame, device, name, kind):
    assert_predicts(name, kind.load(FILES / f"{name}.pt").to(device), frame, torch.float32, device)


@pytest.mark.parametrize("smoothing", ["", " --smoothing 1e-6"])
def test_an_unfinished_checkpoint_goes_on_to_the_same_model(frame, tmp_path, capsys, smoothing):
    shutil.copy(FILES / "checkpoint.pt", tmp_path)
    options = "--tensor-order 2 --features 3 --sensitivities 3 --interactions 1 --atom-layers 1 --steps 4"
    options += " --batch-size 2 --float64 --device cpu --resume" + smoothing
    train_hipnn.main([str(FILES / "frames.xyz"), *options.split(), "--output", str(tmp_path)])
    assert "Resuming after step 2" in capsys.readouterr().out
    model = kmlip.nn.Hipnn.load(tmp_path / "model.pt")
    assert_predicts("resumed", train_hipnn.predictor_of(model), frame, torch.float64, "cpu")


def test_pickled_records(frame, device):
    stored = torch.load(FILES / "records.pt", weights_only=True)
    pairs, segments, env = (stored[name].to(device) for name in ("pairs", "segments", "env_mat"))
    positions, cell = frame.positions.to(device), 3 * torch.eye(3, dtype=torch.float64, device=device)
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
