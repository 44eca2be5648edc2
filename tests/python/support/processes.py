"""The devices and settings of the test process, and new processes."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import warnings

import torch

import kmlip

DEVICES = ["cpu", "cuda"] if kmlip.build_info()["device_backend"] and torch.cuda.is_available() else ["cpu"]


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
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def limited_file_size(n_bytes):
    """Stands in for a full disk: a write past this size fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def run_python(code, **environment):
    """Runs `code` in a new Python process, with the import path of this one."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, env=environment)


def in_new_process(function, *arguments, **environment):
    """Calls a function of a test file in a new process, and returns its result by way of JSON."""
    call = f"{function.__module__}.{function.__name__}(*{arguments!r})"
    # Torch aborts if Python shuts down while its autograd thread for a GPU is still dropping tensors.
    code = f"import json, time, {function.__module__}; print(json.dumps({call})); time.sleep(0.2)"
    result = run_python(code, **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])
