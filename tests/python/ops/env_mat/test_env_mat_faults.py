"""The derivatives that the environment matrix has, and how it refuses bad input."""

import math
import pickle
import warnings

import pytest
import torch

import kmlip
from support.asserts import assert_all_close
from support.env_mat_reference import random_frames, random_statistics


class Work(torch.nn.Module):
    def __init__(self, device, n_frames=3):
        super().__init__()
        self.positions, self.types, self.cell = random_frames(n_frames, 12, 2, 7.0, torch.float32, device)
        self.options = {"rcut": 4.0, "rcut_smth": 1.0, "sel": [12, 12], **random_statistics(2, 24, self.positions)}

    def env(self, positions=None, cell=None, **options):
        geometry = (self.positions if positions is None else positions, self.types, self.cell if cell is None else cell)
        return kmlip.env_mat(*geometry, **(self.options | options))

    def forward(self, positions, cell):
        env = self.env(positions, cell, check=False)
        return env.em, kmlip.prod_force(env.em, env), *kmlip.prod_virial(env.em, env)

    def results(self, function=None):
        inputs = [tensor.detach().requires_grad_() for tensor in (self.positions, self.cell)]
        outputs = (self if function is None else function)(*inputs)
        return [tensor.detach() for tensor in (*outputs, *torch.autograd.grad(outputs, inputs, outputs))]


def test_a_warning_tells_of_dropped_neighbours(device):
    work = Work(device)
    tight = {"sel": [1, 1], "davg": None, "dstd": None}
    with pytest.warns(UserWarning, match=r"more neighbours than sel=\[1, 1\]"):
        dropped = work.env(**tight).dropped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not work.env().dropped.any()
        assert torch.equal(work.env(check=False, **tight).dropped, dropped)


def test_a_pickled_result_gives_the_same_forces(device):
    env = Work(device).env()
    assert torch.equal(kmlip.prod_force(env.em, pickle.loads(pickle.dumps(env))), kmlip.prod_force(env.em, env))


def test_one_cell_serves_every_frame(device):
    work = Work(device)
    shared = work.cell[0].clone().requires_grad_()
    results = [work.env(cell=cell).em for cell in (shared, shared.repeat(3, 1, 1))]
    assert torch.equal(*results)
    assert torch.equal(*(torch.autograd.grad(result.sum(), shared)[0] for result in results))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_inductor_keeps_the_gradients(device):
    torch.compiler.reset()
    work = Work(device)
    assert_all_close(work.results(torch.compile(work, fullgraph=True)), work.results())


def test_a_hessian_vector_product_by_either_route(device):
    work = Work(device)
    arguments = (lambda x: work.env(x).em.square().sum(), work.positions, torch.randn_like(work.positions))
    assert_all_close(torch.autograd.functional.hvp(*arguments), torch.autograd.functional.vhp(*arguments))


def test_what_has_no_derivative_raises(device):
    work = Work(device)
    env = work.env(work.positions.requires_grad_(), deriv=True)
    with pytest.raises(RuntimeError, match="em_deriv has no derivative"):
        env.em_deriv.sum().backward(retain_graph=True)
    result = env.em
    for _ in range(2):
        (result,) = torch.autograd.grad(result.square().sum(), work.positions, create_graph=True)
    with pytest.raises(RuntimeError, match="a third was asked for"):
        result.sum().backward()
    with pytest.raises(RuntimeError, match="no derivative for davg"):
        work.env(davg=work.options["davg"].requires_grad_())


@pytest.mark.parametrize("truncation", ["per_type", "nearest"])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("types", 2, r"types must be below 2; got 2 at \[1, 2\]"),
        ("types", 2**40, "types must be below 2"),
        ("positions", math.nan, "positions must be finite"),
        ("cell", 0, "cell must have independent"),
    ],
)
def test_a_fault_raises_or_turns_the_results_to_nan(device, name, value, message, truncation):
    work = Work(device)
    work.options["truncation"], work.types = truncation, work.types.abs()
    getattr(work, name)[1, 2] = value
    with pytest.raises(ValueError, match=message):
        work.env()
    assert all(result.isnan().all() for result in work.results())
    with pytest.raises(ValueError, match=f"{name} must"):
        work.env(check=False).check()


@pytest.mark.parametrize("wrong", [12, -2, 2**33])
def test_a_given_index_out_of_range(device, wrong):
    work = Work(device)
    nlist = work.env().nlist
    nlist[2, 1, 0], work.cell, work.types = wrong, None, work.types.abs()
    with pytest.raises(ValueError, match=rf"nlist must be at least -1 and below 12; got {wrong} at \[2, 1, 0\]"):
        work.env(nlist=nlist).check()
    env = work.env(nlist=nlist)
    assert env.em.isnan().all(3).nonzero().tolist() == [[2, 1, 0]]
    assert kmlip.prod_force(torch.ones_like(env.em), env).isnan().all()


def test_a_bad_type_with_a_given_table(device):
    work = Work(device)
    nlist = work.env().nlist
    work.types[1, 2], work.cell = 2, None
    env = work.env(nlist=nlist)
    assert env.em.isnan().flatten(2).all(2).nonzero().tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="types must be below"):
        env.check()


def test_bad_arguments_are_named(device):
    work = Work(device)
    env, bare = work.env(), {"davg": None, "dstd": None}
    for call, message in [
        (lambda: work.env(work.positions[0]), "positions and types must have shapes"),
        (lambda: work.env(work.positions[:, 1:]), "types must have shape"),
        (lambda: work.env(work.positions.double()), "cell must have the dtype"),
        (lambda: work.env(cell=work.cell[1:]), "cell must have shape"),
        (lambda: work.env(rcut=-1), "rcut must be positive"),
        (lambda: work.env(rcut_smth=4), "rcut_smth must be finite and below rcut"),
        (lambda: work.env(protection=-1), "protection must be"),
        (lambda: work.env(sel=[12, 11]), r"davg must have shape .* \[2, 23, 4\]"),
        (lambda: work.env(sel=24, davg=torch.tensor(1.0)), r"davg must have shape .* \[1, 24, 4\]"),
        (lambda: work.env(sel=[1.5, 2]), "sel must be a whole number"),
        (lambda: work.env(sel=[], **bare), "sel must hold from 1 to 255"),
        (lambda: work.env(sel=[4, -1], **bare), "each number of sel must be"),
        (lambda: work.env(sel=[2**30, 1], **bare), "sel times the number of atoms must be"),
        (lambda: work.env(truncation="all"), "truncation must be"),
        (lambda: work.env(nlist=env.nlist), "cell and shifts must be given together"),
        (lambda: work.env(nlist=env.nlist[..., 1:]), "nlist must have shape"),
        (lambda: kmlip.prod_force(env.em[1:], env), "net_deriv must have shape"),
        (lambda: kmlip.prod_virial(env.em, env.em), "env must be an EnvMat"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_the_backward_pass_keeps_no_periodicity_and_one_table(device):
    positions, types, cell = random_frames(2, 9, 2, device=device)
    pbc = torch.ones(2, 3, dtype=torch.bool, device=device)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        options = {"rcut": 3, "rcut_smth": 1, "sel": [4, 5], "check": False}
        nlist = kmlip.env_mat(positions.requires_grad_(), types, cell, pbc=pbc, **options).nlist
        kmlip.env_mat(positions, types, nlist=nlist, **options)
    assert not any(tensor.dtype == torch.bool for tensor in saved)
    assert [tensor.shape for tensor in saved].count(nlist.shape) == 2
