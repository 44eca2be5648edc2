"""Fake kernels, torch.compile and torch.export."""

import io

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kmlip
from support.asserts import assert_all_close
from support.inputs import Crystals, random_crystals
from support.processes import run_python

ops = torch.ops.kmlip


def arguments_of(name, device):
    work = Crystals(device, torch.float64, sizes=(3, 4))
    pairs, segments = work.pairs._arguments(), work.pairs.by_second._arguments()
    n_pairs, shifts = len(work.pairs.first), work.pairs.shifts
    search = (work.positions, 3.0, work.cell, None, (True, True, True), work.batch, None, None, None)
    padded = ops.padded_neighbor_list(*search, False, True, 200)

    terms = kmlip.nn.AEV.ani1x(2).to(device, torch.float64)._terms()

    types, frames = work.batch[None], work.positions[None].clone().requires_grad_()
    nlist, slot_shifts, _ = ops._env_table(frames.detach(), types, work.cell[:1], 3.0, [4, 5], 2)
    box, rows = work.cell[:1].clone().requires_grad_(), (types, None, None, 3.0, 1.0, 0.0)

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
        "tensor_interaction": (array(n_pairs, 4), array(n_pairs, 2), array(7, 2, 3), *pairs),
        "neighbor_list": (*search, False, True),
        "padded_neighbor_list": (*search, True, True, 200),
        "refresh_neighbor_list": (*search, False, True, torch.tensor(True, device=device), list(padded)),
        "check_skin": (*search, 1.0, work.positions + 1, work.cell, None, work.batch, None, work.pairs.status),
        "nearest_neighbors": (*search, 4, work.batch),
        "aev": (array(n_pairs, 3), work.batch, *terms, *pairs[:-1], False),
        "env_mat": (frames, box, None, (True, True, True), [4, 5], False, True, 2, False, *rows),
        "env_mat_of_table": (frames, box, slot_shifts, True, 2, False, nlist, *rows),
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


@pytest.mark.parametrize("family", ["hipnn", "aev", "env_mat"])
def test_a_traced_gradient_keeps_its_own_derivative(device, family):
    positions, cell, _ = random_crystals([6], device=device)
    types = torch.arange(6, device=device) % 2
    hipnn = kmlip.nn.Hipnn([1, 2], cutoff=3.0, n_features=4, n_sensitivities=3, tensor_order=2).to(positions)
    aev = kmlip.nn.AEV.ani1x(2).to(positions)

    def values_of(x, box):
        if family == "env_mat":
            return kmlip.env_mat(x[None], types[None], box, rcut=3, rcut_smth=1, sel=[9, 9], check=False).em
        if family == "aev":
            return aev(types, x, box, max_pairs=900)
        pairs = kmlip.neighbor_list(x, 3.0, box, max_pairs=400)
        return hipnn(types + 1, x, box, pairs=pairs, forces=False).energy

    def gradients_of(*inputs):
        return torch.autograd.grad(values_of(*inputs).square().sum(), inputs, create_graph=True)

    def second_of(function):
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in function(*inputs)), inputs)

    inputs = (positions.requires_grad_(), cell.requires_grad_())
    assert_all_close(second_of(make_fx(gradients_of)(*inputs)), second_of(gradients_of))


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
        work = Crystals(device, sizes=sizes)
        assert_all_close(results_of(compiled, work), results_of(Layer(), work))


@pytest.mark.parametrize("strict", [False, True])
def test_export_save_and_load(device, strict):
    work = Crystals(device)
    program = torch.export.export(Layer(), (work.positions, work.cell, work.features, work.pairs), strict=strict)
    file = io.BytesIO()
    torch.export.save(program, file)
    work.positions += 0.1 * torch.rand_like(work.positions)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_all_close(results_of(loaded, work), results_of(Layer(), work))


class NamedResults(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = kmlip.nn.Hipnn([1], cutoff=3.0, n_features=4, n_sensitivities=3)

    def forward(self, numbers, positions, cell):
        pairs = kmlip.neighbor_list(positions, 3.0, cell, max_pairs=200)
        table = kmlip.nearest_neighbors(positions, 3.0, 4, cell, check=False)
        return self.model(numbers, positions, cell, pairs=pairs, forces=False), table


@pytest.mark.parametrize("strict", [False, True])
def test_a_saved_program_returns_a_prediction_and_a_table(device, strict):
    positions, cell, batch = random_crystals([6], torch.float32, device)
    module, file = NamedResults().to(device), io.BytesIO()
    torch.export.save(torch.export.export(module, (batch + 1, positions, cell), strict=strict), file)
    inputs = (batch + 1, 0.9 * positions, cell)
    results = torch.export.load(io.BytesIO(file.getvalue())).module()(*inputs)
    assert [type(result) for result in results] == [kmlip.nn.Prediction, kmlip.NeighborTable]
    torch.testing.assert_close(results, module(*inputs), rtol=1e-5, atol=1e-6)


def test_compiled_code_still_refuses_a_bad_index(device):
    torch.compiler.reset()
    compiled = torch.compile(kmlip.envsum, fullgraph=True, backend="aot_eager")
    sense, features = torch.ones(2, 3, device=device), torch.ones(2, 4, device=device)
    indices = torch.tensor([0, 1], device=device)
    assert compiled(sense, features, indices, indices.flip(0)).eq(1).all()
    with pytest.raises(IndexError, match="second must hold"):
        compiled(sense, features, indices, indices + 1)


def test_a_traced_search_follows_its_pbc(device):
    positions, cell, _ = random_crystals([6], device=device)

    def count_of(pbc):
        return kmlip.neighbor_list(positions, 3.0, cell, pbc, max_pairs=400).count

    periodic = torch.ones(3, dtype=torch.bool, device=device)
    assert make_fx(count_of)(periodic)(~periodic) == count_of(~periodic) < count_of(periodic)


class Springs(torch.nn.Module):
    def forward(self, positions, cell):
        pairs = kmlip.neighbor_list(positions, 2.0, cell, max_pairs=8)
        squares = kmlip.pair_vectors(positions, pairs, cell).square().sum(1)
        return squares.where(pairs.first >= 0, 0).sum() / 2


def across_a_boundary(device):
    return torch.tensor([[0.5, 1, 1], [11.5, 1, 1]], device=device), 12 * torch.eye(3, device=device)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fixed_capacity_search_compiles_with_inductor(device):
    torch.compiler.reset()
    compiled = torch.compile(Springs(), fullgraph=True)
    positions, cell = (tensor.requires_grad_() for tensor in across_a_boundary(device))
    energy = compiled(positions, cell)
    energy.backward()
    assert energy.item() == 1
    assert positions.grad.tolist() == [[2, 0, 0], [-2, 0, 0]]
    assert cell.grad.tolist() == [[2, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert compiled(positions, (cell / 12).detach().requires_grad_()).isnan()


def test_an_exported_search_runs_in_a_new_process(device, tmp_path):
    torch.export.save(torch.export.export(Springs(), across_a_boundary(device)), tmp_path / "springs.pt2")
    result = run_python(f"""
import torch, kmlip
program = torch.export.load("{tmp_path}/springs.pt2")
positions, cell = (tensor.requires_grad_() for tensor in program.example_inputs[0])
energy = program.module()(positions, cell)
energy.backward()
print(energy.item(), positions.grad[0, 0].item(), cell.grad[0, 0].item())
""")
    assert result.stdout.split() == ["1.0", "2.0", "2.0"], result.stderr


def test_the_other_forms_that_read_nothing_compile(device):
    positions, cell, batch = random_crystals([5, 4], device=device)
    verlet = kmlip.VerletList(2.5, 0.5, max_pairs=400)
    verlet(positions, cell, batch=batch)

    def forms(positions, search):
        pairs = search(positions, cell, batch=batch)
        lengths = kmlip.pair_vectors(positions, pairs, cell).norm(dim=1)
        table = kmlip.nearest_neighbors(positions, 2.5, 3, cell, True, batch, species=batch, check=False)
        return (2.5 - lengths).relu().sum(), table.vectors

    torch.compiler.reset()
    compiled = torch.compile(forms, fullgraph=True, backend="aot_eager")
    for moved in (positions + 0.01, 0.7 * positions):
        assert_all_close(compiled(moved, verlet), forms(moved, kmlip.VerletList(2.5, 0)))
