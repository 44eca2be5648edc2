"""Whatever reads nothing can be captured, and replays with new data."""

import pytest
import torch

import kmlip
from cases import FullList, Scene, results_of
from support import assert_same_bits


def captured(step):
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    return graph, results


def test_a_graph_replays_with_new_data(gpu, kind):
    case, scene = kind(reads=False).to(gpu), Scene.random(gpu)
    graph, results = captured(lambda: results_of(case, scene))
    for _ in range(3):
        scene.copy_(Scene.random(gpu))
        graph.replay()
        assert_same_bits(results, results_of(case, scene))


def test_a_replay_holds_a_new_fault(gpu):
    first, values = torch.arange(5, device=gpu), torch.ones(5, 2, device=gpu)

    def step():
        pairs = kmlip.Pairs(first, first.flip(0), 5, check=False)
        return pairs, kmlip.envsum(values, values, pairs)

    graph, (pairs, env) = captured(step)
    first[3] = 5
    graph.replay()
    assert env.isnan().all()
    with pytest.raises(IndexError, match="first must hold"):
        pairs.check()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_search_that_reads_refuses_to_be_captured(gpu):
    scene = Scene.random(gpu)
    with pytest.raises(RuntimeError, match="a graph cannot capture"):
        captured(lambda: FullList()(*scene))
