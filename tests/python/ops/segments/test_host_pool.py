"""Large results on a CPU come from a bounded pool of freed memory."""

import resource

import torch

import kmlip
from harness.measure import host_bytes
from support.processes import in_new_process, thread_count

MIB = 1 << 20


def result_of(n_mib, value=1.0):
    segments = kmlip.Segments(torch.zeros(256 * n_mib, dtype=torch.int64), 1)
    return kmlip.gather_rows(torch.full((1, 1024), value), segments)


def faults_and_growth():
    with thread_count(1):
        result_of(40)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for n_mib in (40, 39, 41, 38):
            result_of(n_mib)
        n_faults, resident = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, host_bytes("VmRSS")
        held = [result_of(n_mib) for n_mib in (100, *range(10, 30))]
        held.clear()
        return n_faults, host_bytes("VmRSS") - resident


def test_freed_memory_is_used_again_up_to_a_bound():
    # With this, glibc itself keeps no large block.
    n_faults, growth = in_new_process(faults_and_growth, MALLOC_MMAP_THRESHOLD_="131072")
    assert n_faults < 1000
    assert growth < 64 * MIB


def test_results_that_are_alive_never_share_memory():
    view = result_of(1, 1.0)[3:5]
    others = [result_of(1, value) for value in (2.0, 3.0)]
    assert [tensor.unique().tolist() for tensor in (view, *others)] == [[1], [2], [3]]


def test_a_result_is_an_ordinary_tensor(tmp_path):
    result = result_of(1, 7.0)
    torch.save(result, tmp_path / "result.pt")
    assert torch.equal(torch.load(tmp_path / "result.pt"), result)
    assert result.untyped_storage().nbytes() == MIB
    assert result.resize_(512, 1024)[:256].eq(7).all()
    assert result.share_memory_()[:256].eq(7).all()
