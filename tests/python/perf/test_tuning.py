"""The sweep of the tile sizes, and the table that the build takes from it."""

import json

import pytest
import torch

import kmlip
import tune
from support.asserts import assert_same_bits, with_derivatives
from support.inputs import random_arrays, random_crystals
from support.sums_reference import our_sums
from support.tile_tables import header_from
from tuning.workloads import workloads_of


@pytest.fixture(autouse=True)
def _sizes_put_back(device):
    built = {name: tune.exchange(device, name) for name in tune.choices_for(device)}
    yield
    for name, size in built.items():
        tune.exchange(device, name, size)


def test_no_choice_of_sizes_changes_a_bit(device, dtype):
    positions, cell, batch = random_crystals([70, 3, 40], dtype, device)
    n_pairs = len(kmlip.neighbor_list(positions, 3.0, cell, batch=batch).first)
    arrays = [random_arrays(113, n_pairs, *shape, dtype, device) for shape in [(3, 5), (20, 83), (70, 150)]]

    aev = kmlip.nn.AEV.ani2x().to(positions)

    def results():
        features = with_derivatives(lambda x: aev(batch, x, cell, batch=batch), positions)
        pairs = kmlip.neighbor_list(positions, 3.0, cell, batch=batch)
        table = kmlip.nearest_neighbors(positions, 3.0, 9, cell, batch=batch, check=False)
        env = kmlip.env_mat(positions[None], batch[None], rcut=3, rcut_smth=1, sel=7, deriv=True, check=False)
        sums = [result for given in arrays for result in our_sums(given, pairs.first, pairs.second)]
        return [pairs.second, pairs.by_second.order, table.vectors, env.em_deriv, *sums, *features]

    expected, choices = results(), tune.choices_for(device)
    assert all(tune.exchange(device, name) in sizes for name, sizes in choices.items())
    for _ in range(30):
        for name, sizes in choices.items():
            tune.exchange(device, name, sizes[torch.randint(len(sizes), ())])
        assert_same_bits(results(), expected)


def test_a_gain_must_be_large_and_repeat():
    def best_of(*rounds):
        times = iter(time for times in rounds for time in times)
        return tune.best_of(2, [1, 2, 3], lambda _: next(times))

    assert best_of([9, 8, 4], [9, 8, 5], [18, 16, 4]) == (3, 2)
    assert best_of([9, 8, 4], [9, 8, 9], [9, 8, 4]) == (2, 1)
    assert best_of(*[[99, 100, 98]] * 3) == (2, 1)


def test_a_size_that_changes_a_result_stops_the_sweep(device):
    name, sizes = next(iter(tune.choices_for(device).items()))
    with pytest.raises(RuntimeError, match="changes a result"):
        tune.tune(device, name, sizes, [lambda: [torch.tensor(tune.exchange(device, name))]])


def test_every_family_of_a_gpu_has_work():
    for family in {name.split("_")[0] for name in tune.choices_for(torch.device("cuda"))}:
        assert all(result.any() for result in workloads_of(family, torch.device("cpu"))[0]())


def test_the_build_takes_what_the_sweep_wrote(device, tmp_path, monkeypatch):
    monkeypatch.setattr(tune, "best_of", lambda current, choices, time_with: (choices[0], time_with(current)))
    table = tmp_path / "tiles.json"
    table.write_text('{"format": "kmlip-tiles", "version": 1, "libraries": {"hip": {"sizes": {"env_threads": 256}}}}')
    tune.main([str(table), f"--device={device.type}"])
    header = header_from(table, "host" if device.type == "cpu" else kmlip.build_info()["device_backend"])
    assert all(f"schedule.{name} = {sizes[0]};" in header for name, sizes in tune.choices_for(device).items())
    assert "hip" in json.loads(table.read_text())["libraries"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "schedule.envsum_vectors = 2;"),
        ({"format": "other"}, "not a table that perf/tune.py wrote"),
        ({"version": 2}, "has format 2, and this kmlip reads format 1"),
        ({"libraries": {"host": {"sizes": {"envsum_vectors": 9}}}}, "must be one of 1, 2, 3, 4, 5; got 9"),
        ({"libraries": {"host": {"sizes": {"envsum_vectors": "1; f()"}}}}, "must be one of"),
        ({"libraries": {"host": {"sizes": {"env_threads": 64}}}}, "has no tile size env_threads"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_table_of_format_1_is_read_or_its_fault_named(tmp_path, changes, message, encoding):
    table = {"format": "kmlip-tiles", "version": 1, "libraries": {"host": {"sizes": {"envsum_vectors": 2}}}}
    (tmp_path / "tiles.json").write_text(json.dumps(table | changes, indent=1), encoding, newline="\r\n")
    assert message in header_from(tmp_path / "tiles.json")


def test_another_file_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "notes.json").write_text("[1]")
    for path in ("notes.json", "absent/tiles.json", "."):
        with pytest.raises(SystemExit):
            tune.main([str(tmp_path / path)])
        assert "cannot write to" in capsys.readouterr().err
    assert (tmp_path / "notes.json").read_text() == "[1]"
