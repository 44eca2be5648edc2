"""Plain references, and inputs that several test files share."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import warnings

import numpy as np
import torch

import kmlip

DEVICES = ["cpu", "cuda"] if kmlip.build_info()["device_backend"] and torch.cuda.is_available() else ["cpu"]
SUMS = ("envsum", "sensesum", "featsum")


@contextlib.contextmanager
def poisoned_memory():
    """In this mode torch fills every new tensor with NaN or the largest integer, so an unwritten element shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Dd]eterministic")
            yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def thread_count(n_threads):
    before = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def limited_file_size(n_bytes):
    """Stands in for a full disk: a write past this size fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def launches_of(action, device):
    before = torch.ops.kmlip._launch_count(device)
    action()
    return torch.ops.kmlip._launch_count(device) - before


def assert_close(actual, expected, tolerance=None):
    """Relative to the largest expected value."""
    tolerance = tolerance or {torch.float32: 1e-5, torch.float64: 1e-13}[actual.dtype]
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    scale = float(expected.detach().abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.double().cpu(), expected, rtol=0, atol=tolerance * scale)


def run_python(code, **environment):
    """In a new process that imports what this one does."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, env=environment)


def in_new_process(function, *arguments, **environment):
    """What a function of a test file returns there, by way of JSON."""
    call = f"{function.__module__}.{function.__name__}(*{arguments!r})"
    # Torch aborts if Python shuts down while its autograd thread for a GPU is still dropping tensors.
    code = f"import json, time, {function.__module__}; print(json.dumps({call})); time.sleep(0.2)"
    result = run_python(code, **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def random_indices(n_atoms, n_pairs, device="cpu"):
    return torch.randint(max(n_atoms, 1), (2, n_pairs)).to(device).unbind()


def random_arrays(n_atoms, n_pairs, n_sensitivities, n_features, dtype=torch.float64, device="cpu", n_centers=None):
    """env, sense and features."""
    n_centers = n_atoms if n_centers is None else n_centers
    shapes = [(n_centers, n_sensitivities, n_features), (n_pairs, n_sensitivities), (n_atoms, n_features)]
    return [torch.randn(shape, dtype=dtype).to(device) for shape in shapes]


def inputs_of(name, arrays):
    return [array for result, array in zip(SUMS, arrays, strict=True) if result != name]


def our_sums(arrays, *index):
    return [getattr(kmlip, name)(*inputs_of(name, arrays), *index) for name in SUMS]


def plain_sums(arrays, first, second):
    env, sense, features = (array.double().cpu() for array in arrays)
    first, second = first.cpu(), second.cpu()
    return [
        torch.zeros_like(env).index_add(0, first, sense[:, :, None] * features[second, None, :]),
        (env[first] * features[second, None, :]).sum(2),
        torch.zeros_like(features).index_add(0, second, (env[first] * sense[:, :, None]).sum(1)),
    ]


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


def batch_of(structures, dtype=torch.float64, device="cpu"):
    """positions, cell, pbc and batch for a list of ASE structures."""
    sizes = torch.tensor([len(atoms) for atoms in structures])
    return (
        torch.tensor(np.concatenate([atoms.positions for atoms in structures]), dtype=dtype, device=device),
        torch.tensor(np.stack([atoms.cell[:] for atoms in structures]), dtype=dtype, device=device),
        torch.tensor(np.stack([atoms.pbc for atoms in structures]), device=device),
        torch.repeat_interleave(sizes).to(device),
    )


def rows_of(pairs):
    """The (first, second, shift) rows in the list's order."""
    return [tuple(row) for row in torch.column_stack([pairs.first, pairs.second, pairs.shifts]).tolist()]


def random_crystals(sizes, dtype=torch.float64, device="cpu"):
    """positions, cell and batch of skewed cells a few Å wide."""
    batch = torch.repeat_interleave(torch.tensor(sizes))
    cell = 4 * torch.eye(3) + torch.rand(len(sizes), 3, 3)
    return (4 * torch.rand(len(batch), 3)).to(device, dtype), cell.to(device, dtype), batch.to(device)


class Crystals:
    """Random crystals with features and their pairs."""

    def __init__(self, device, dtype=torch.float32, sizes=(20, 30)):
        self.positions, self.cell, self.batch = random_crystals(sizes, dtype, device)
        self.features = torch.randn(len(self.batch), 12).to(device, dtype)
        self.pairs = kmlip.neighbor_list(self.positions, 3.0, self.cell, batch=self.batch)
