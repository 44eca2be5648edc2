import importlib.metadata
import subprocess
from pathlib import Path

import pytest
import torch

import kmlip
from support import run_python


def test_import_needs_no_peer_and_exits_cleanly():
    result = run_python("""
import sys, kmlip, torch
print(kmlip.neighbor_list(torch.tensor([[0, 0, 0], [0, 0, 1.2]]), 2).second.tolist())
print({"ase", "hippynn", "numba"} & set(sys.modules), torch.cuda.is_initialized())
""")
    assert (result.returncode, result.stdout, result.stderr) == (0, "[1, 0]\nset() False\n", "")


def test_another_torch_is_refused_with_the_cure():
    result = run_python("import torch; torch.__version__ = '9.9.0'; import kmlip")
    assert f"built for torch {torch.__version__}, but this is torch 9.9.0. Build it again: pip" in result.stderr


def test_build_info():
    info = kmlip.build_info()
    assert info["version"] == importlib.metadata.version("kmlip")
    assert (info["device_backend"] is None) == (info["device_architecture"] is None)


@pytest.mark.parametrize("library", sorted(Path(kmlip.__file__).parent.glob("_lib/*.so")), ids=lambda path: path.name)
def test_no_kokkos_symbol_is_exported(library):
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    assert "kmlip" in symbols
    assert "Kokkos" not in symbols
