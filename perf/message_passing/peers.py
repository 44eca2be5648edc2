"""The three sums of kmlip and of the installed peers, behind one interface."""

from collections.abc import Callable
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
