"""The cases must run every operator, since the other tests in this folder check only what the cases run."""

import torch

from cases import CASES, Scene, results_of

# These give no tensor. They report on the build or on a preset, or raise a fault that a call has met.
WITHOUT_TENSORS = ["_aev_preset", "_build_facts", "_exchange_tile_size", "_launch_count"]
WITHOUT_TENSORS += ["_raise_env_mat_fault", "_raise_table_fault"]


def test_the_cases_run_every_operator():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        for kind in CASES:
            for reads in (True, False):
                results_of(kind(reads), Scene.random("cpu"))
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("kmlip::")}
    assert registered - {event.name for event in profile.events()} == {f"kmlip::{name}" for name in WITHOUT_TENSORS}


def test_every_result_is_finite_and_follows_the_scene(case, scene, device):
    results, others = results_of(case, scene), results_of(case, Scene.random(device))
    assert len(results) >= 3
    for result, other in zip(results, others, strict=True):
        assert result.isfinite().all()
        assert not torch.equal(result, other)
