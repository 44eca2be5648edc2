"""Where and how the work runs: threads, processes, streams and graphs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._pytree import tree_leaves

import kmlip
from support import (
    Everything,
    assert_same_bits,
    launches_of,
    random_arrays,
    random_crystals,
    random_indices,
    rows_of,
    run_python,
    thread_count,
)

SEARCHES = {
    "full": lambda x, cell, batch: kmlip.neighbor_list(x, 3.0, cell, batch=batch),
    "half": lambda x, cell, batch: kmlip.neighbor_list(x, 3.0, cell, batch=batch, half=True),
    "padded": lambda x, cell, batch: kmlip.neighbor_list(x, 3.0, cell, (True, True, False), batch, max_pairs=99_000),
    "nearest": lambda x, cell, batch: kmlip.nearest_neighbors(x, 3.0, 4, cell, batch=batch, check=False),
}


def test_repeats_give_the_same_bits(device, dtype):
    work = Everything(device, dtype, sizes=(60, 5, 90))
    expected = work()
    assert all(result.isfinite().all() for result in expected)
    for _ in range(5):
        pairs = work.search()
        assert rows_of(pairs) == rows_of(work.pairs)
        assert_same_bits(work(pairs), expected)


@pytest.mark.parametrize("n_threads", [2, 3, 7])
def test_any_thread_count_gives_the_same_bits(dtype, n_threads):
    with thread_count(1):
        work = Everything("cpu", dtype)
        expected = work()
    with thread_count(n_threads):
        assert_same_bits(work(work.search()), expected)
        assert torch.get_num_threads() == n_threads


@pytest.mark.parametrize("n_threads", [1, 3])
def test_work_runs_on_as_many_threads_as_torch_has(n_threads):
    result = run_python(f"""
import os, torch, kmlip
torch.set_num_threads({n_threads})
before = len(os.listdir("/proc/self/task"))
kmlip.neighbor_list(torch.zeros(2, 3), 1.0)
print(len(os.listdir("/proc/self/task")) - before, kmlip.build_info()["host_backend"])
""")
    started, backend = result.stdout.split()
    assert int(started) == (n_threads - 1 if backend == "openmp" else 0)
    assert (result.returncode, result.stderr) == (0, "")


def test_several_python_threads(device):
    jobs = [Everything(device, sizes=(10 + k, 20)) for k in range(4)]
    expected = [job() for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        for index, results in enumerate(pool.map(lambda job: job(job.search()), jobs * 5)):
            assert_same_bits(results, expected[index % 4])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_after_the_parent_has_run_a_kernel():
    frames = [3 * torch.rand(200, 3) for _ in range(4)]

    def search(positions):
        return kmlip.neighbor_list(positions, 1.0)

    expected = [rows_of(search(positions)) for positions in frames]
    loader = torch.utils.data.DataLoader(
        frames, batch_size=None, collate_fn=search, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert [rows_of(pairs) for pairs in loader] == expected


def test_launches_do_not_grow_with_the_batch(device):
    few, many = (Everything(device, sizes=[4] * n_systems) for n_systems in (2100, 8000))
    assert 0 < launches_of(lambda: many(many.search()), device) <= launches_of(lambda: few(few.search()), device)


@pytest.mark.parametrize("form", SEARCHES)
def test_the_launches_of_a_search_are_the_same_for_10_and_1000_systems(device, form):
    few, many = (random_crystals([6] * n_systems, device=device) for n_systems in (10, 1000))
    assert launches_of(lambda: SEARCHES[form](*few), device) == launches_of(lambda: SEARCHES[form](*many), device) > 0


def test_autocast_computes_in_float32(device):
    pairs = kmlip.Pairs(*random_indices(5, 20, device), 5)
    _, sense, features = random_arrays(5, 20, 4, 6, torch.float32, device)
    with torch.autocast(device.type, torch.bfloat16):
        result = kmlip.envsum(sense.bfloat16(), features, pairs)
    assert torch.equal(result, kmlip.envsum(sense.bfloat16().float(), features, pairs))


def test_a_side_stream_orders_the_work(gpu):
    work = Everything(gpu)
    expected, real = work(), work.positions.clone()
    work.positions.zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        work()
        torch.cuda._sleep(200_000_000)
        work.positions.copy_(real)
        results = work()
    torch.cuda.synchronize()
    assert_same_bits(results, expected)


def test_a_captured_graph_replays_with_new_indices_and_data(gpu):
    work = Everything(gpu)
    first, second = work.pairs.first.clone(), work.pairs.second.clone()

    def step():
        pairs = kmlip.Pairs(first, second, 50, shifts=work.pairs.shifts, batch=work.batch, n_systems=2, check=False)
        return pairs, work(pairs)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        pairs, results = step()
    first.copy_(first.flip(0))
    work.positions.normal_()
    graph.replay()
    assert_same_bits(results, step()[1])

    first[3] = 50
    graph.replay()
    assert all(result.isnan().all() for result in results)
    with pytest.raises(IndexError, match="first must hold"):
        pairs.check()


@pytest.mark.parametrize("form", ["padded", "nearest"])
def test_a_captured_search_follows_the_atoms_and_the_cell(gpu, form):
    positions, cell, batch = random_crystals([20, 30], device=gpu)
    SEARCHES[form](positions, cell, batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = SEARCHES[form](positions, cell, batch)
    for _ in range(3):
        positions.uniform_(0, 4)
        cell *= 0.97
        graph.replay()
        fresh = SEARCHES[form](positions, cell, batch)
        assert_same_bits(*([leaf for leaf in tree_leaves(found) if leaf is not None] for found in (captured, fresh)))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_call_that_reads_refuses_to_be_captured(gpu):
    work = Everything(gpu)
    with pytest.raises(RuntimeError, match="a graph cannot capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        work.search()


def test_reads_from_the_device(gpu):
    work = Everything(gpu)

    def reads_of(action):
        action()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            action()
        names = [event.name for event in profile.events()]
        assert "cudaMalloc" not in names
        return names.count("cudaStreamSynchronize")

    assert reads_of(work) == 0
    assert reads_of(work.search) == 1
    assert reads_of(lambda: kmlip.Pairs(work.pairs.first, work.pairs.second, 50)) == 1
    assert reads_of(lambda: SEARCHES["padded"](work.positions, work.cell, work.batch)) == 0
    assert reads_of(lambda: kmlip.nearest_neighbors(work.positions, 3.0, 200, work.cell, batch=work.batch)) == 1
    verlet = kmlip.VerletList(3.0, 0.5)
    assert reads_of(lambda: verlet(work.positions, work.cell, batch=work.batch)) == 1
