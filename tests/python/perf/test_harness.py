"""The harness measures the right things. No test here judges a time."""

import dataclasses
import json
import os
import types

import ase.build
import ase.io
import numpy as np
import pytest
import torch

import bench_calls
import bench_neighbors
import bench_sums
import compare
import kmlip
from harness import driver, measure
from harness.results import SUMS, Result, Run
from message_passing.peers import KMLIP
from message_passing.targets import verdicts
from message_passing.workloads import CASES, Workload, molecule_pairs
from neighbors import targets as neighbors_targets
from neighbors import workloads as structures
from support.frames import chain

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
        next(bench_sums.checked_calls(KMLIP._replace(kernels=types.SimpleNamespace(**kernels)), work, CASES["small"]))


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
    assert judged == [("≥ 2×", False), ("≥ 1.33×", True) if device.type == "cuda" else ("≥ 2×", False)]


def test_a_wrong_list_is_never_timed(monkeypatch):
    search = kmlip.neighbor_list
    monkeypatch.setattr(
        kmlip, "neighbor_list", lambda positions, _, *rest, **options: search(positions, 4.5, *rest, **options)
    )
    with pytest.raises(SystemExit, match="the list is wrong"):
        driver.main(bench_neighbors.BENCHMARK, ["fcc-256x108", "--no-peers"])


@pytest.mark.parametrize("workload", ["large-192", "ani-192", "ase-small-192"])
def test_the_evaluator_is_checked_timed_and_judged(device, workload, tmp_path, monkeypatch):
    pytest.importorskip("torchani" if "ani" in workload else "hippynn")
    import bench_potential
    from potential import workloads

    atoms = ase.build.molecule("H2O", vacuum=5, pbc=True)
    atoms.write(tmp_path / "water.xyz")
    arguments = [workload, f"--device={device.type}", f"--data={tmp_path}", *["--no-peers"] * (device.type == "cuda")]
    driver.main(bench_potential.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    assert [(result.atoms, result.pairs) for result in run.results] == [(3, 6)] * len(run.results)
    run.results = [dataclasses.replace(run.results[0], workload="large-1119744", atoms=1024, peak_mib=37.0)]
    assert bench_potential.verdicts(run)[0][2:] == ("≤ 36 KiB", "37 KiB", False)

    monkeypatch.setattr(workloads, "_TOLERANCE", 1e-12)
    with pytest.raises(SystemExit, match="the force is wrong"):
        driver.main(bench_potential.BENCHMARK, arguments)


def test_a_convolution_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    pytest.importorskip("e3nn")
    import bench_equivariant
    from equivariant import layers

    ase.build.molecule("H2O", vacuum=5, pbc=True).write(tmp_path / "water.xyz")
    monkeypatch.setitem(layers.LAYERS, "sevennet-0", ("4x0e+2x1e", "0e+1e"))
    monkeypatch.setitem(bench_equivariant.BENCHMARK.defaults, device.type, ["sevennet-0-192"])
    arguments = [f"--device={device.type}", f"--data={tmp_path}", *["--no-peers"] * (device.type == "cuda")]
    with torch.jit.optimized_execution(False):
        driver.main(bench_equivariant.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    ours = [dataclasses.replace(result, median_ms=2.0) for result in run.results[:3]]
    assert [(result.kernel, result.pairs) for result in ours] == [(kernel, 6) for kernel in layers.PASSES]
    run.results = ours + [dataclasses.replace(result, implementation="peer", median_ms=2.5) for result in ours]
    assert bench_equivariant.verdicts(run)[0][3:] == ("1.25×", False)

    monkeypatch.setattr(layers, "_TOLERANCE", 1e-12)
    with pytest.raises(SystemExit, match="forward is wrong"):
        driver.main(bench_equivariant.BENCHMARK, [*arguments, "--no-peers"])


def test_a_step_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    pytest.importorskip("hippynn")
    import bench_step
    from training_step import targets as step_targets
    from training_step import workloads as step_workloads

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
    with pytest.raises(SystemExit, match="the force is wrong"):
        driver.main(bench_step.BENCHMARK, arguments)


def test_whole_jobs_are_checked_timed_and_judged(device, tmp_path, monkeypatch):
    pytest.importorskip("hippynn")
    import bench_jobs
    from training_step import jobs

    # The check is relative, and the few forces of a smaller, symmetric molecule can all pass through zero in training.
    for name in ("water.xyz", "3bpa/train_300K.xyz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        ase.io.write(tmp_path / name, ase.build.molecule("CH3CH2OH", cell=[20, 20, 20], pbc=True))
    name = "captured-water" if device.type == "cuda" else "hippynn-32"
    arguments = [name, "--no-peers", f"--device={device.type}", f"--data={tmp_path}"]
    driver.main(bench_jobs.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    assert run.results[0].pairs == 8 * run.results[0].atoms
    run.results = [dataclasses.replace(run.results[0], workload="captured-water", kernel="replay", median_ms=5)]
    assert bench_jobs.verdicts(run)[0][3:] == ("5 ms", False)

    monkeypatch.setattr(jobs, "_TOLERANCE", 1e-12)
    with pytest.raises(SystemExit, match="the force is wrong"):
        driver.main(bench_jobs.BENCHMARK, arguments)


def test_the_training_loop_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    import bench_training

    for name in ("water.xyz", "3bpa/train_300K.xyz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        ase.io.write(tmp_path / name, [chain("HCO", energy) for energy in range(5)])
    arguments = ["3bpa-20", f"--device={device.type}", f"--data={tmp_path}"]
    driver.main(bench_training.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    loop = run.results[0]
    assert [result.kernel for result in run.results] == ["loop", "replay"][: 1 + (device.type == "cuda")]
    assert (loop.atoms, loop.pairs) == (15, 30)
    run.results[1:] = [dataclasses.replace(loop, kernel="replay", median_ms=loop.median_ms / 1.2)]
    assert bench_training.verdicts(run)[0][3:] == ("1.2×", False)

    monkeypatch.setattr(bench_training, "_TOLERANCE", 1e-14)
    with pytest.raises(SystemExit, match="the loss is wrong"):
        driver.main(bench_training.BENCHMARK, arguments)


def test_the_aev_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    import bench_aev
    from aev import targets as aev_targets
    from aev import workloads as aev_workloads

    (tmp_path / "conformers").mkdir()
    for name in ("water.xyz", "conformers/13.xyz", "conformers/50.xyz"):
        ase.build.molecule("CH3CONH2").write(tmp_path / name)
    arguments = ["conformers-13", "one-molecule-ensemble", "conformers-13-step"]
    arguments += ["--no-peers", f"--device={device.type}", f"--data={tmp_path}"]
    driver.main(bench_aev.BENCHMARK, [*arguments, f"--json={tmp_path / 'run.json'}"])
    run = Run.load(tmp_path / "run.json")
    kernels = [result.kernel for result in run.results[:3] + run.results[-2:]]
    assert kernels == [*aev_targets.PASSES, "energy and forces", "training step"]
    run.results += [
        dataclasses.replace(ours, implementation="peer", median_ms=2.5 * ours.median_ms) for ours in run.results
    ]
    assert aev_targets.verdicts(run)[0][3:] == ("2.50×", False)

    monkeypatch.setattr(aev_workloads, "TOLERANCE", 1e-12)
    with pytest.raises(SystemExit, match="the forward pass is wrong"):
        driver.main(bench_aev.BENCHMARK, arguments)


def test_the_environment_matrix_is_checked_timed_and_judged(device, tmp_path, monkeypatch):
    pytest.importorskip("deepmd")
    import bench_env_mat
    from env_mat import targets as env_mat_targets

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
    with pytest.raises(SystemExit, match="the gradient is wrong"):
        driver.main(bench_env_mat.BENCHMARK, arguments)


def test_targets_are_judged(stored):
    run = Run.load(stored)
    assert [(verdict.measured, verdict.met) for verdict in verdicts(run)[:2]] == [("5.75×", True), ("1.50×", False)]
    assert verdicts(run)[-1].met
    run.results[0] = Result(**dataclasses.asdict(run.results[0]) | {"peak_mib": 50})
    assert not verdicts(run)[-1].met


def test_scaling_with_threads_is_judged_on_a_cpu_alone(stored):
    run = Run.load(stored)
    judged = verdicts(run)
    run.results += [dataclasses.replace(ours, workload="large-one-thread", median_ms=4) for ours in run.results[:3]]
    assert verdicts(run) == judged
    run.hardware["threads"] = 4
    assert verdicts(run)[1][2:] == ("2× or 70%", "3.00×, 0%", True)


@pytest.fixture
def run_path(tmp_path, monkeypatch):
    """A path for a run's results. It also skips measuring the machine's bandwidth and arithmetic rate."""
    for ceiling in ("copy_bandwidth", "arithmetic_rate"):
        monkeypatch.setattr(measure, ceiling, lambda *_: 1.0)
    return tmp_path / "run.json"


@pytest.mark.parametrize(
    ("fault", "ending", "kept"),
    [(MemoryError, SystemExit, ["small", "large"]), (KeyboardInterrupt, KeyboardInterrupt, ["small"])],
)
def test_a_workload_that_fails_loses_no_other(run_path, fault, ending, kept):
    def trials(name, options):
        yield next(bench_sums.trials("small", options))._replace(workload=name)
        if name == "medium":
            raise fault

    arguments = ["small", "medium", "large", "small", "--no-peers", f"--json={run_path}"]
    with pytest.raises(ending, match="medium: MemoryError" if ending is SystemExit else None):
        driver.main(bench_sums.BENCHMARK._replace(trials=trials), arguments)
    assert [result.workload for result in Run.load(run_path).results] == kept


def test_a_fault_in_the_profiler_loses_no_times(run_path, monkeypatch, capsys):
    monkeypatch.setattr(measure, "launches", lambda *_: 1 / 0)
    with pytest.raises(SystemExit, match="small: division by zero"):
        driver.main(bench_sums.BENCHMARK, ["small", "--no-peers", f"--json={run_path}"])
    assert [result.kernel for result in Run.load(run_path).results] == list(SUMS)
    assert "| featsum" in capsys.readouterr().out


def test_the_default_threads_fit_the_cores(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 10_000)
    assert driver.parse(bench_sums.BENCHMARK, []).threads == len(os.sched_getaffinity(0))


def test_a_run_with_no_workload_left_is_refused(monkeypatch, capsys):
    monkeypatch.delenv("KMLIP_DATA", raising=False)
    with pytest.raises(SystemExit):
        driver.parse(bench_sums.BENCHMARK._replace(needs_data=CASES), [])
    assert "every workload needs --data" in capsys.readouterr().err


def test_deepmd_on_another_device_is_refused(run_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("deepmd.pt.utils.env"), "DEVICE", torch.device("cuda"))
    import bench_env_mat

    ase.build.molecule("H2O", cell=[4, 5, 6], pbc=True).write(run_path.with_name("water.xyz"))
    with pytest.raises(SystemExit, match="Set DEVICE=cpu"):
        driver.main(bench_env_mat.BENCHMARK, ["water-step", "--device=cpu", f"--data={run_path.parent}"])


def test_the_plot_of_three_long_runs_is_small(stored, tmp_path):
    run = Run.load(stored)
    run.results = [dataclasses.replace(one, workload=f"size-{k}") for k in range(17) for one in run.results]
    for result, factor in zip(run.results, np.random.default_rng(0).uniform(1, 99, len(run.results)), strict=True):
        result.median_ms *= factor
    paths = [tmp_path / f"{name}.json" for name in ("serial", "openmp", "cuda")]
    for path in paths:
        run.save(path)
    compare.main([*map(str, paths), f"--plot={tmp_path / 'plot.png'}"])
    assert (tmp_path / "plot.png").stat().st_size < 80_000


def test_comparison_of_format_1(stored, tmp_path, capsys):
    (tmp_path / "new.json").write_bytes(stored.read_text().encode("utf-16"))
    compare.main([str(stored), str(tmp_path / "new.json"), f"--plot={tmp_path / 'plot.png'}"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "| large | three sums" + " | 4.000 | 0.300 | 23.0 | 0.300 | 1.500 | 2.667" * 2 + " |" in lines
    assert any(r"old: a\|$peer$" in line for line in lines)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is not JSON"),
        ("[]", "is not a kmlip benchmark result"),
        (json.dumps(FORMAT_1 | {"version": 2}), "has format 2"),
        (json.dumps(FORMAT_1 | {"results": [{}]}), "has a missing or malformed field"),
        (json.dumps(FORMAT_1).replace('"spread_ms": 0.1', '"spread_ms": "wide"'), "has a missing or malformed field"),
        (json.dumps(FORMAT_1 | {"results": []}), "holds no results"),
    ],
    ids=range(6),
)
def test_a_bad_result_file_is_named(stored, capsys, content, cause):
    stored.write_text(content)
    with pytest.raises(SystemExit):
        compare.main([str(stored)])
    assert f"old.json {cause}" in capsys.readouterr().err


def test_every_small_call_is_checked_and_timed(run_path, device, monkeypatch):
    monkeypatch.setattr(measure, "MOST_REPEATS", 5)
    driver.main(bench_calls.BENCHMARK, [f"--device={device.type}", f"--json={run_path}"])
    results = Run.load(run_path).results
    assert len(results) == 3 * len(bench_calls.BENCHMARK.defaults[device.type])
    assert all(result.launches > 0 and result.error < 1e-3 for result in results)
