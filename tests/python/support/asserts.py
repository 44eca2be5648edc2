"""Compares results, and collects what is compared."""

import torch


def assert_close(actual, expected, tolerance=None):
    """The tolerance is relative to the largest expected value."""
    tolerance = tolerance or {torch.float32: 1e-5, torch.float64: 1e-13}[actual.dtype]
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    scale = float(expected.detach().abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.double().cpu(), expected, rtol=0, atol=tolerance * scale)


def assert_all_close(actual, expected, tolerance=None):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, tolerance)


def assert_same_bits(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert torch.equal(ours, theirs)


def with_derivatives(function, *inputs):
    """The values, their gradients for seeded weights, and both kinds of second derivative along seeded tangents."""
    generator = torch.Generator().manual_seed(1)

    def like(tensor):
        return torch.randn(tensor.shape, generator=generator).to(tensor)

    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    values = function(*inputs)
    values = [values] if isinstance(values, torch.Tensor) else values
    weights = [like(tensor).requires_grad_() for tensor in values]
    gradients = torch.autograd.grad(values, inputs, weights, create_graph=True)
    tangents = [like(tensor) for tensor in inputs]
    second = torch.autograd.grad(gradients, [*weights, *inputs], tangents, materialize_grads=True)
    return [tensor.detach() for tensor in (*values, *gradients, *second)]


def launches_of(action, device):
    before = torch.ops.kmlip._launch_count(device)
    action()
    return torch.ops.kmlip._launch_count(device) - before


def rows_of(pairs):
    """The (first, second, shift) rows in the list's order."""
    return [tuple(row) for row in torch.column_stack([pairs.first, pairs.second, pairs.shifts]).tolist()]
