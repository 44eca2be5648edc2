"""Every call that reads nothing from the device can be captured in a graph, and replayed with new data."""

import pytest
import torch

import kmlip
from cases import FullList, Scene, results_of
from support.asserts import assert_same_bits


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


def test_streams_that_are_first_seen_under_capture_keep_their_order(gpu):
    """The call on the branch must wait for its input, and the last call for the branch."""
    segments, values = kmlip.Segments(torch.arange(4000, device=gpu) % 7, 7), torch.ones(4000, 64, device=gpu)
    kmlip.gather_rows(kmlip.segment_sum(values, segments), segments)
    main, branch, graph = torch.cuda.Stream(priority=-1), torch.cuda.Stream(priority=-1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=main):
        branch.wait_stream(main)
        with torch.cuda.stream(branch):
            sums = kmlip.segment_sum(2 * values, segments)
        main.wait_stream(branch)
        rows = kmlip.gather_rows(sums + 1, segments) + 1
    values.fill_(3)
    graph.replay()
    assert torch.equal(rows, kmlip.gather_rows(kmlip.segment_sum(2 * values, segments), segments) + 2)
