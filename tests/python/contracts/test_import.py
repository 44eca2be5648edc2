import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import kmlip
from kmlip._base.self_check import CHECKS
from support.processes import DEVICES, run_python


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


@pytest.mark.parametrize(
    ("change", "found"),
    [("torch.version.cuda = '9.2'", "CUDA 9.2"), ("torch.version.cuda, torch.version.hip = None, '1.2'", "HIP 1.2")],
)
def test_a_torch_with_another_gpu_runtime_is_refused(change, found):
    if not kmlip.build_info()["device_backend"]:
        pytest.skip("needs a build with a GPU library")
    result = run_python(f"import torch; torch.version.hip = None; {change}; import kmlip")
    assert f"but this torch has {found}. Build it again: pip" in result.stderr


@pytest.mark.parametrize("package", [kmlip, kmlip.nn], ids=["kmlip", "kmlip.nn"])
def test_public_classes_name_their_public_module(package):
    members = [getattr(package, name) for name in package.__all__]
    assert {member.__module__ for member in members if isinstance(member, type)} == {package.__name__}


def test_build_info():
    info = kmlip.build_info()
    assert info["version"] == importlib.metadata.version("kmlip")
    assert (info["device_backend"] is None) == (info["device_architecture"] is None)


def test_the_self_check_passes_on_every_device():
    output = subprocess.check_output([sys.executable, "-m", "kmlip"], text=True)
    assert f"torch                {torch.__version__}\n" in output
    assert output.count("environment matrix are right") == 1 + torch.cuda.device_count() * ("cuda" in DEVICES)


@pytest.mark.parametrize("name", CHECKS)
def test_each_self_check_notices_a_small_error(name):
    class SlightlyWrong(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            results = operator(*arguments, **(keywords or {}))
            scale = 1.001 if operator.namespace == "kmlip" else None
            return tree_map_only(torch.Tensor, lambda x: scale * x if scale and x.is_floating_point() else x, results)

    with SlightlyWrong(), pytest.raises(ArithmeticError):
        CHECKS[name](torch.device("cpu"), torch.float32)


@pytest.mark.parametrize(
    ("name", "operator"), [("AEV", "_aev_tangent"), ("environment matrix", "_env_rows_derivative")]
)
def test_the_self_check_reaches_the_second_derivative(name, operator):
    class Failing(TorchDispatchMode):
        def __torch_dispatch__(self, called, types, arguments=(), keywords=None):
            if called.overloadpacket.__name__ == operator and (name == "AEV" or arguments[3] is not None):
                raise RuntimeError("too large")
            return called(*arguments, **(keywords or {}))

    with Failing(), pytest.raises(RuntimeError, match="too large"):
        CHECKS[name](torch.device("cpu"), torch.float32)


def test_a_list_of_devices_for_another_kokkos_is_ignored(gpu):
    code = (
        "import os, torch, kmlip; kmlip.Segments(torch.arange(2).cuda(), 2); print(os.getenv('KOKKOS_VISIBLE_DEVICES'))"
    )
    result = run_python(code, KOKKOS_VISIBLE_DEVICES="99")
    assert result.stdout == "99\n", result.stderr


def test_a_failed_self_check_is_named_and_sets_the_exit_code():
    result = run_python("import kmlip, runpy; kmlip.env_mat = None; runpy.run_module('kmlip', run_name='__main__')")
    assert result.returncode == 1
    assert "FAILED: environment matrix in torch.float32" in result.stdout


def test_a_gpu_tensor_on_a_build_for_the_cpu_names_the_cure():
    if kmlip.build_info()["device_backend"] or not torch.cuda.is_available():
        pytest.skip("needs a GPU, and a build without it")
    with pytest.raises(RuntimeError, match=r"built for the CPU alone.* pip install"):
        kmlip.neighbor_list(torch.zeros(2, 3, device="cuda"), 1.0)


@pytest.mark.parametrize("library", sorted(Path(kmlip.__file__).parent.glob("_lib/*.so")), ids=lambda path: path.name)
def test_no_kokkos_symbol_is_exported(library):
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    assert "kmlip" in symbols
    assert "Kokkos" not in symbols
