"""Loads the compiled operators."""

from pathlib import Path
from typing import TypedDict

import torch

_FOLDER = Path(__file__).parents[1] / "_lib"
_REBUILD = "pip install --no-build-isolation --no-deps --force-reinstall --no-cache-dir <kmlip's source>"


def _load() -> str:
    try:
        built_for, library, runtime = (_FOLDER / "torch_version.txt").read_text().split()
    except FileNotFoundError:
        raise ImportError(f"kmlip in {_FOLDER.parent} has no compiled libraries. Install it: {_REBUILD}") from None
    # Torch's C++ interface changes with its minor version.
    if built_for.split(".")[:2] != torch.__version__.split(".")[:2]:
        raise ImportError(
            f"kmlip was built for torch {built_for}, but this is torch {torch.__version__}. Build it again: {_REBUILD}"
        )
    # The GPU library uses torch's CUDA or HIP runtime, so their major versions must match. A CPU-only torch never
    # loads that library, and needs no check.
    kind, version = ("hip", torch.version.hip) if torch.version.hip else ("cuda", torch.version.cuda)
    if library != "none" and version and (kind, version.split(".")[0]) != (library, runtime.split(".")[0]):
        raise ImportError(
            f"kmlip was built for a torch with {library.upper()} {runtime}, but this torch has {kind.upper()} "
            f"{version}. Build it again: {_REBUILD}"
        )
    torch.ops.load_library(str(_FOLDER / "libkmlip_torch.so"))
    return built_for


_TORCH_VERSION = _load()
ops = torch.ops.kmlip
# These operators can raise a fault. Without the mark, a compiler drops one whose result is not used.
_CHECKS = ["check_status", "_check_aev", "_check_env_mat", "_check_pairs", "_raise_env_mat_fault", "_raise_table_fault"]
for _name in (*_CHECKS, "_aev_of_systems", "_group_pairs"):
    torch.fx.has_side_effect(getattr(ops, _name).default)


def has_kernels(values: torch.Tensor) -> bool:
    """Whether the operators take this dtype. Under autocast, they widen half precision themselves."""
    return values.element_size() >= 4 or torch.is_autocast_enabled(values.device.type)


def is_traced() -> bool:
    """Whether torch.compile, torch.export or a tracer is recording. A value read in Python then becomes a constant."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or torch._C._is_tracing()
    )


class BuildInfo(TypedDict):
    version: str
    torch: str
    kokkos: str
    host_backend: str
    host_architecture: str
    device_backend: str | None
    device_architecture: str | None


def build_info() -> BuildInfo:
    """The versions, backends and architectures that this copy was built with. It touches no GPU."""
    version, host, host_architecture, kokkos, device, device_architecture = ops._build_facts()
    has_device = device != "none"
    return BuildInfo(
        version=version,
        torch=_TORCH_VERSION,
        kokkos=kokkos,
        host_backend=host,
        host_architecture=host_architecture,
        device_backend=device if has_device else None,
        device_architecture=device_architecture if has_device else None,
    )
