"""The residual layer's own derivatives, against those that autograd finds for plain torch."""

import copy
import functools
from pathlib import Path

import pytest
import torch
from torch import nn

import kmlip
from kmlip.nn._residual import residual
from support.asserts import assert_close, launches_of


class Layer(nn.Module):
    def __init__(self, kind, width=4, hidden=3):
        super().__init__()
        self.base_layer = nn.Linear(width, hidden)
        self.base_layer.bias.data[0] = 21  # Around the threshold of softplus.
        if kind == "other base":
            self.base_layer = nn.Sequential(self.base_layer)
        self.res_layer = nn.Linear(hidden, 5 if kind == "adjusted" else width)
        self.adjust_layer = nn.Linear(4, 5) if kind == "adjusted" else None

    def ours(self, x):
        return residual(self.base_layer, self.res_layer, self.adjust_layer, (x,))

    def plain(self, x):
        skip = x if self.adjust_layer is None else self.adjust_layer(x)
        return self.res_layer(nn.functional.softplus(self.base_layer(x))) + skip


def derivatives(function, x, parameters, order_of_arguments):
    """Differentiates repeatedly, each time with respect to x alone or to x and the parameters."""
    results = [function(function(x)[:, : x.shape[1]])]
    last = results
    for index, by_all in enumerate(order_of_arguments):
        total = sum((tensor / tensor.detach().std()).sin().sum() for tensor in last)
        keep = index + 1 < len(order_of_arguments)
        last = torch.autograd.grad(total, [x, *parameters] if by_all else [x], create_graph=keep)
        results += last
    return results


@pytest.mark.parametrize("kind", ["dense", "other base", "adjusted"])
@pytest.mark.parametrize("by_all", [(0,), (1,), (0, 0), (0, 1), (1, 1), (0, 0, 1), (0, 1, 1), (1, 0, 1)])
def test_derivatives_of_any_order(device, kind, by_all):
    layer = Layer(kind).to(device, torch.float64)
    x = (3 * torch.randn(9, 4, dtype=torch.float64)).to(device).requires_grad_()
    actual, expected = (derivatives(form, x, list(layer.parameters()), by_all) for form in (layer.ours, layer.plain))
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 1e-11)


@pytest.mark.parametrize("kind", ["dense", "other base"])
def test_the_gradient_of_a_linear_function_and_batched_hessians(device, kind):
    layer = Layer(kind).to(device, torch.float64)
    x = torch.randn(2, 4, dtype=torch.float64).to(device)
    ours, theirs = (
        torch.autograd.functional.hessian(lambda x, form=form: form(x).sum(), x, vectorize=True)
        for form in (layer.ours, layer.plain)
    )
    assert_close(ours, theirs)


def large_input(device):
    return torch.randn(8200 if device.type == "cuda" else 600, 128, device=device).requires_grad_()


def right_choices(device):
    """Whether large layers should take kmlip's kernel. With a named CPU architecture, either is right."""
    if device.type == "cuda":
        return {kmlip.build_info()["device_architecture"] in ("sm_80", "sm_90")}
    if kmlip.build_info()["host_architecture"] != "native":
        return {False, True}
    return {{"AuthenticAMD", "avx512f"} <= set(Path("/proc/cpuinfo").read_text().split())}


@pytest.mark.parametrize("kind", ["dense", "other base"])
@pytest.mark.parametrize("by_all", [(1,), (0, 1), (1, 1), (0, 0, 1)])
def test_large_layers_are_as_accurate_as_torch(device, kind, by_all):
    layer, x = Layer(kind, 128, 144).to(device), large_input(device)
    assert (launches_of(lambda: layer.ours(x), device) > 0) in right_choices(device)
    exact = copy.deepcopy(layer).double()
    ours, theirs = (derivatives(form, x, list(layer.parameters()), by_all) for form in (layer.ours, layer.plain))
    expected = derivatives(exact.plain, x.detach().double().requires_grad_(), list(exact.parameters()), by_all)
    for mine, plain, right in zip(ours, theirs, expected, strict=True):
        assert (mine - right).norm() <= 2 * (plain - right).norm() + 5e-7 * right.norm()


def test_large_layers_leave_coarse_products_and_batched_gradients_to_torch(device, request):
    layer, x = Layer("dense", 128, 128).to(device), large_input(device)
    weights = torch.randn(2, *x.shape, device=device)
    ours, theirs = (
        torch.autograd.grad(form(x), x, weights, is_grads_batched=True) for form in (layer.ours, layer.plain)
    )
    assert_close(ours[0], theirs[0])
    backend, coarse = (torch.backends.cuda, "tf32") if device.type == "cuda" else (torch.backends.mkldnn, "bf16")
    request.addfinalizer(functools.partial(setattr, backend.matmul, "fp32_precision", backend.matmul.fp32_precision))
    backend.matmul.fp32_precision = coarse
    assert launches_of(lambda: layer.ours(x), device) == 0


def test_large_layers_on_a_cpu_take_any_strides_and_keep_a_nan_in_its_row():
    layer, x = Layer("dense", 128, 144), torch.randn(128, 140)[:, ::2].t()
    layer.res_layer.weight.data = torch.randn(144, 257)[:, 1::2].t()
    x[3, 5] = torch.nan
    x.requires_grad_()
    outputs = [form(x) for form in (layer.ours, layer.plain)]
    for ours, theirs in (outputs, [torch.autograd.grad(output.sum(), x)[0] for output in outputs]):
        assert ours[3].isnan().all()
        assert_close(ours[torch.arange(70) != 3], theirs[torch.arange(70) != 3])


@pytest.mark.parametrize("name", ["base_layer", "res_layer"])
def test_hooks_still_run(name):
    layer, x = Layer("dense"), torch.randn(3, 4)
    getattr(layer, name).register_forward_hook(lambda module, inputs, output: 2 * output)
    assert_close(layer.ours(x), layer.plain(x))


@pytest.mark.parametrize("width", [4, 64])
def test_autocast_still_narrows_the_products(width):
    layer, x = Layer("dense", width, width), torch.randn(70, width)
    with torch.autocast("cpu"):
        assert torch.equal(layer.ours(x), layer.plain(x))
