"""kmlip and the installed peers, behind one interface."""

from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kmlip


class Implementation(NamedTuple):
    name: str
    kernels: Any  # Has envsum, sensesum and featsum.
    index_arguments: Callable[[Tensor, Tensor, int], tuple[object, ...]]  # Their last arguments, for a pair list.


KMLIP = Implementation("kmlip", kmlip, lambda first, second, n_atoms: (kmlip.Pairs(first, second, n_atoms),))


def installed_peers(device: torch.device) -> list[Implementation]:
    """hippynn's fastest kernels for a device. They keep their own cache of sorted pair lists."""
    if find_spec("hippynn") is None:
        return []
    from hippynn.custom_kernels import MessagePassingKernels

    available = MessagePassingKernels.get_available_implementations()
    return [
        Implementation(
            f"hippynn-{name}", MessagePassingKernels.get_implementation(name), lambda first, second, _: (first, second)
        )
        for name in (("triton", "cupy") if device.type == "cuda" else ("numba",))
        if name in available
    ]


def set_threads(n_threads: int) -> None:
    if find_spec("numba") is not None:
        import numba

        numba.set_num_threads(n_threads)
    torch.set_num_threads(n_threads)


def peer_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("hippynn", "numba", "triton") if find_spec(name) is not None}
