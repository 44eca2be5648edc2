"""The harness measures the right things. No test here judges a time."""

import dataclasses
import json
import types

import ase.build
import numpy as np
import pytest
import torch

import bench_neighbors
import bench_sums
import compare
import kmlip
from harness import driver, neighbors_targets, structures
from harness.results import SUMS, Result, Run
from harness.sums_implementations import KMLIP
from harness.sums_targets import verdicts
from harness.sums_workloads import CASES, Workload, molecule_pairs

FORMAT_1 = {
    "format": "kmlip-benchmark",
    "version": 1,
    "harness": "python",
    "build": {"backend": "cuda"},
    "hardware": {"device": "A card", "threads": None, "bandwidth_gb_s": 1000.0, "gflop_s": {"float32": 1000.0}},
    "results": [
        {"workload": "large", "dtype": "float32", "kernel": kernel, "implementation": implementation}
        | {"atoms": 10, "pairs": 90, "sensitivities": 20, "features": 80, "median_ms": median, "spread_ms": 0.1}
        | {"floor_ms": 0.5, "peak_mib": 0.1, "launches": 1, "error": 1e-7}
        for implementation, medians in [("kmlip", [1, 1, 2]), ("a|$peer$", [10, 10, 3])]
        for kernel, median in zip(SUMS, medians, strict=True)
    ],
}


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(FORMAT_1))
    return tmp_path / "old.json"


@pytest.mark.parametrize("name", ["small", "medium", "large", "mega", "ultra", "giga"])
def test_the_workloads_are_hippynns(name):
    test_env = pytest.importorskip("hippynn.custom_kernels.test_env")
    sizes, case = test_env.TEST_PARAMS[name], CASES[name]
    assert (case.n_sensitivities, case.n_features) == (sizes["n_nu"], sizes["n_features"])
    np.random.seed(0)
    _, features, first, second = test_env.get_simulated_data(**sizes | {"n_nu": 4, "n_features": 1}, device="cpu")
    ours = molecule_pairs(case.n_molecules)
    assert (ours[0].tolist(), ours[1].tolist(), ours[2]) == (first.tolist(), second.tolist(), len(features))


def test_a_run_is_stored_with_its_build_and_hardware(device, tmp_path, capsys):
    driver.main(
        bench_sums.BENCHMARK, ["small", "--no-peers", f"--device={device.type}", f"--json={tmp_path / 'run.json'}"]
    )
    run = Run.load(tmp_path / "run.json")
    assert [(result.kernel, result.implementation) for result in run.results] == [(name, "kmlip") for name in SUMS]
    assert all(result.launches > 0 and result.error < 1e-5 for result in run.results)
    assert run.build["kokkos"] == kmlip.build_info()["kokkos"]
    assert run.hardware["device"] in capsys.readouterr().out


@pytest.mark.parametrize("kernel", SUMS)
@pytest.mark.parametrize("factor", [1.001, torch.nan])
def test_a_wrong_result_is_never_timed(kernel, factor):
    kernels = {name: getattr(kmlip, name) for name in SUMS}
    kernels[kernel] = lambda *arguments: factor * getattr(kmlip, kernel)(*arguments)
    work = Workload.of(CASES["small"], None, torch.device("cpu"))
    with pytest.raises(RuntimeError, match="is wrong"):
        next(bench_sums.checked_calls(KMLIP._replace(kernels=types.SimpleNamespace(**kernels)), work, shuffled=False))


def test_the_crystal_is_ases():
    atoms = ase.build.bulk("Al", "fcc", a=4.0, cubic=True).repeat(3)
    assert structures.fcc(3).positions.tolist() == atoms.positions.tolist()
    assert structures.fcc(3).cell.tolist() == atoms.cell[:].tolist()


def test_every_form_of_search_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    forms = ("list", "list with by_second", "captured list", "half list", "64 nearest", "Verlet step")
    monkeypatch.setitem(
        bench_neighbors.CASES, "fcc", bench_neighbors.Case(lambda _: structures.fcc(4), forms, against_peers=True)
    )
    arguments = ["fcc", "one-segment", f"--device={device.type}", f"--json={tmp_path / 'run.json'}"]
    driver.main(bench_neighbors.BENCHMARK, arguments)
    run = Run.load(tmp_path / "run.json")
    assert [result.kernel for result in run.results if result.implementation == "kmlip"] == [*forms, "segment_sum"]
    assert run.results[0].pairs == 42 * 256
    for result in run.results:
        result.median_ms = 1 if result.implementation == "kmlip" else 1.5
    judged = [(verdict.target, verdict.met) for verdict in neighbors_targets.verdicts(run)[:2]]
    assert judged == [("≥ 2×", False), ("≥ 1.33×", True)]


def test_a_wrong_list_is_never_timed(monkeypatch):
    search = kmlip.neighbor_list
    monkeypatch.setattr(
        kmlip, "neighbor_list", lambda positions, _, *rest, **options: search(positions, 4.5, *rest, **options)
    )
    with pytest.raises(RuntimeError, match="the list is wrong"):
        driver.main(bench_neighbors.BENCHMARK, ["fcc-256x108", "--no-peers"])


def test_a_step_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    pytest.importorskip("hippynn")
    import bench_step
    from harness import step_targets, step_workloads

    atoms = ase.build.molecule("CH3CONH2")
    atoms.center(10)
    for name in ("water.xyz", "conformers/28.xyz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        atoms.write(tmp_path / name)
    arguments = ["molecules-order2", "--no-peers", f"--device={device.type}", f"--data={tmp_path}"]
    driver.main(bench_step.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    eager = run.results[0]
    assert (eager.kernel, eager.atoms, eager.pairs) == ("eager", 9, 72)
    run.results.append(dataclasses.replace(eager, implementation="hippynn", median_ms=3 * eager.median_ms))
    assert step_targets.verdicts(run)[0][3:] == ("3.00×", False)

    monkeypatch.setattr(step_workloads, "_TOLERANCE", 1e-12)
    with pytest.raises(RuntimeError, match="the force is wrong"):
        driver.main(bench_step.BENCHMARK, arguments)


def test_the_aev_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    import bench_aev
    from harness import aev_targets, aev_workloads

    (tmp_path / "conformers").mkdir()
    for name in ("water.xyz", "conformers/13.xyz"):
        ase.build.molecule("CH3CONH2").write(tmp_path / name)
    arguments = ["conformers-13", "conformers-13-step", "--no-peers", f"--device={device.type}", f"--data={tmp_path}"]
    driver.main(bench_aev.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    assert [result.kernel for result in run.results[:3] + run.results[-1:]] == [*aev_targets.PASSES, "training step"]
    run.results += [
        dataclasses.replace(ours, implementation="peer", median_ms=2.5 * ours.median_ms) for ours in run.results
    ]
    assert aev_targets.verdicts(run)[0][3:] == ("2.50×", False)

    monkeypatch.setattr(aev_workloads, "_TOLERANCE", 1e-12)
    with pytest.raises(RuntimeError, match="the forward pass is wrong"):
        driver.main(bench_aev.BENCHMARK, arguments)


def test_the_environment_matrix_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    pytest.importorskip("deepmd")
    import bench_env_mat
    from harness import env_mat_targets

    atoms = ase.build.molecule("H2O", cell=[4, 5, 6], pbc=True)
    atoms.write(tmp_path / "water.xyz")
    arguments = ["water", "water-16", "--no-peers", f"--device={device.type}", f"--data={tmp_path}"]
    driver.main(bench_env_mat.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    run.results += [
        dataclasses.replace(ours, implementation="peer", median_ms=5 * ours.median_ms) for ours in run.results
    ]
    assert [verdict[3:] for verdict in env_mat_targets.verdicts(run)] == [("5.00×", False), ("5.00×", True)]

    matrix = kmlip.env_mat
    monkeypatch.setattr(kmlip, "env_mat", lambda *given, **options: matrix(*given, **options | {"rcut_smth": 2}))
    with pytest.raises(RuntimeError, match="the gradient is wrong"):
        driver.main(bench_env_mat.BENCHMARK, arguments)


def test_targets_are_judged(stored):
    run = Run.load(stored)
    assert [(verdict.measured, verdict.met) for verdict in verdicts(run)[:2]] == [("5.75×", True), ("1.50×", False)]
    assert verdicts(run)[-1].met
    run.results[0] = Result(**dataclasses.asdict(run.results[0]) | {"peak_mib": 50})
    assert not verdicts(run)[-1].met


def test_comparison_of_format_1(stored, tmp_path, capsys):
    (tmp_path / "new.json").write_bytes(stored.read_text().encode("utf-16"))
    compare.main([str(stored), str(tmp_path / "new.json"), f"--plot={tmp_path / 'plot.png'}"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "| large | three sums" + " | 4.000 | 23.0 | 1.500" * 2 + " |" in lines
    assert any(r"old: a\|$peer$" in line for line in lines)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is not JSON"),
        ("[]", "is not a kmlip benchmark result"),
        (json.dumps(FORMAT_1 | {"version": 2}), "has format 2"),
        (json.dumps(FORMAT_1 | {"results": [{}]}), "has a missing or malformed field"),
    ],
    ids=range(4),
)
def test_a_bad_result_file_is_named(stored, capsys, content, cause):
    stored.write_text(content)
    with pytest.raises(SystemExit):
        compare.main([str(stored)])
    assert f"old.json {cause}" in capsys.readouterr().err
