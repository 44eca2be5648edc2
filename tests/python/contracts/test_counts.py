"""Launches are labelled and bounded in number.

After a first call, no kernel allocates or fences, and only a call that builds an index reads from the device.
"""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest
import torch

import kmlip
from cases import CASES, Scene, results_of
from support.asserts import launches_of
from support.processes import DEVICES, in_new_process

FEW, MANY = (2100, 4), (3500, 5)  # Frames and atoms, past the sizes at which a long sum gains a stage.


def counts_of_every_case(device, tool):
    library = ctypes.CDLL(tool)
    library.kmlip_counts.restype = ctypes.POINTER(ctypes.c_int64 * 4)
    counters = library.kmlip_counts().contents

    def counts_of(action):
        counters[:] = [0] * 4
        action()
        return dict(zip(["launches", "unlabelled", "allocations", "fences"], counters, strict=True))

    def cold_and_warm(kind, reads, size):
        case, scene = kind(reads).to(device), Scene.random(device, *size)
        return [counts_of(lambda: results_of(case, scene)) for _ in range(2)]

    return {
        kind.__name__: [[cold_and_warm(kind, reads, size) for size in (FEW, MANY)] for reads in (True, False)]
        for kind in CASES
    }


@pytest.mark.parametrize("device_name", DEVICES)
def test_counts_through_kokkos_tools(device_name, tmp_path):
    tool, source = str(tmp_path / "libcounting.so"), Path(__file__).with_name("counting_tool.cpp")
    subprocess.run([os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", source, "-o", tool], check=True)
    counts = in_new_process(counts_of_every_case, device_name, tool, KOKKOS_TOOLS_LIBS=tool)
    start = counts[CASES[0].__name__][0][0][0]
    # Kokkos allocates when it starts on a GPU, which shows that the tool counts. On a CPU it never does.
    assert (start["allocations"] > 0) == (device_name != "cpu")
    for name, forms in counts.items():
        for (_, few), (_, many) in forms:
            assert 0 < many.pop("launches") <= few.pop("launches"), name
            assert few == many == {"unlabelled": 0, "allocations": 0, "fences": 0}, name


@pytest.mark.parametrize("options", [{}, {"half": True}, {"max_pairs": 99_000}, {"k": 4, "check": False}], ids=str)
def test_the_launches_of_a_search_are_the_same_for_10_and_1000_systems(device, options):
    def launches_for(scene):
        search = kmlip.nearest_neighbors if "k" in options else kmlip.neighbor_list
        return launches_of(lambda: search(scene.positions, 3.0, cell=scene.cell, **options), device)

    assert launches_for(Scene.random(device, 10, 6)) == launches_for(Scene.random(device, 1000, 6)) > 0


@pytest.mark.filterwarnings("ignore:Some atoms have more")
@pytest.mark.parametrize("table", ["nearest", "env_mat"])
def test_a_table_that_drops_neighbours_still_reads_once(scene, table):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        if table == "nearest":
            result = kmlip.nearest_neighbors(scene.positions, 3.0, 2, scene.cell)
        else:
            result = kmlip.env_mat(scene.positions, scene.species, scene.cell, rcut=3, rcut_smth=1, sel=[1, 1])
    assert result.dropped.any()
    assert [event.name for event in profile.events()].count("aten::_local_scalar_dense") == 1


def reads_once_warm(action):
    action()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        action()
    names = [event.name for event in profile.events()]
    assert "cudaLaunchKernel" in names
    assert "cudaMalloc" not in names
    return names.count("cudaStreamSynchronize")


@pytest.mark.parametrize("reads", [True, False])
def test_reads_from_the_device(gpu, kind, reads):
    case, scene = kind(reads).to(gpu), Scene.random(gpu)
    assert reads_once_warm(lambda: results_of(case, scene)) == (case.n_reads if reads else 0)


def test_a_verlet_step_with_no_search_reads_once(gpu):
    verlet, scene = kmlip.VerletList(3.0, 0.5), Scene.random(gpu)
    assert reads_once_warm(lambda: verlet(scene.positions, scene.cell)) == 1
