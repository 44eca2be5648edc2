"""Fake kernels, torch.compile and torch.export."""

import io

import pytest
import torch

import kmlip
from support import Everything, assert_all_close

ops = torch.ops.kmlip


def arguments_of(name, device):
    work = Everything(device, torch.float64, sizes=(3, 4))
    pairs, segments = work.pairs._arguments(), work.pairs.by_second._arguments()
    n_pairs, shifts = len(work.pairs.first), work.pairs.shifts

    def array(*shape):
        return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)

    return {
        "group_ids": (work.batch, 2, None),
        "check_status": (work.pairs.status, [work.batch], [2], ["batch"], [None]),
        "gather_rows": (array(7, 2), *segments),
        "segment_sum": (array(n_pairs, 2), *segments),
        "envsum": (array(n_pairs, 2), array(7, 3), *pairs),
        "sensesum": (array(7, 2, 3), array(7, 3), *pairs),
        "featsum": (array(7, 2, 3), array(n_pairs, 2), *pairs),
        "neighbor_list": (work.positions, 3.0, work.cell, None, work.batch, None, True),
        "pair_vectors": (array(7, 3), array(7, 3, 3), shifts, 6.0, *pairs),
        "pair_vectors_transpose": (array(n_pairs, 3), shifts, *pairs),
    }[name]


PUBLIC_OPERATORS = sorted(
    name.removeprefix("kmlip::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("kmlip::") and not name.startswith("kmlip::_")
)


@pytest.mark.parametrize("name", PUBLIC_OPERATORS)
def test_opcheck(device, name):
    assert set(torch.library.opcheck(getattr(ops, name).default, arguments_of(name, device)).values()) == {"SUCCESS"}


class Layer(torch.nn.Module):
    def forward(self, positions, cell, features, pairs):
        env = kmlip.envsum(kmlip.pair_vectors(positions, pairs, cell), features, pairs)
        return kmlip.featsum(env, kmlip.sensesum(env, features, pairs), pairs)


def results_of(layer, work):
    inputs = [tensor.clone().requires_grad_() for tensor in (work.positions, work.cell, work.features)]
    output = layer(*inputs, work.pairs)
    return [output, *torch.autograd.grad(output.sum(), inputs)]


def test_compile_with_changing_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(Layer(), fullgraph=True, dynamic=True, backend="aot_eager")
    for sizes in [(4, 5), (9, 7, 6)]:
        work = Everything(device, sizes=sizes)
        assert_all_close(results_of(compiled, work), results_of(Layer(), work))


@pytest.mark.parametrize("strict", [False, True])
def test_export_save_and_load(device, strict):
    work = Everything(device)
    program = torch.export.export(Layer(), (work.positions, work.cell, work.features, work.pairs), strict=strict)
    file = io.BytesIO()
    torch.export.save(program, file)
    work.positions += 0.1 * torch.rand_like(work.positions)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_all_close(results_of(loaded, work), results_of(Layer(), work))


def test_compiled_code_still_refuses_a_bad_index(device):
    torch.compiler.reset()
    compiled = torch.compile(kmlip.envsum, fullgraph=True, backend="aot_eager")
    sense, features = torch.ones(2, 3, device=device), torch.ones(2, 4, device=device)
    indices = torch.tensor([0, 1], device=device)
    assert compiled(sense, features, indices, indices.flip(0)).eq(1).all()
    with pytest.raises(IndexError, match="second must hold"):
        compiled(sense, features, indices, indices + 1)
