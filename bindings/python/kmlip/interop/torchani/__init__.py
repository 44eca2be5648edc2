"""Makes a TorchANI model use kmlip's AEV and neighbour search, and spares its networks needless work."""

import warnings
from typing import TypeVar

from torch import nn

from kmlip._base.record import expect_type
from kmlip.interop._swap import Swapped
from kmlip.interop._versions import adapting

__all__ = ["accelerate"]

_Model = TypeVar("_Model", bound=nn.Module)


def accelerate(model: _Model) -> _Model:
    """Swaps the AEV computers, neighbour lists and networks of a TorchANI model in place.

    It warns of an AEV or a list that it cannot take over. The model keeps its state dict and hooks. It is saved as a
    plain one, which loads where kmlip is not installed.
    """
    expect_type("model", model, nn.Module)
    with adapting("torchani"):
        left_alone = _swap_modules(model)
    if left_alone:
        warnings.warn(
            f"kmlip left these to TorchANI, since it does not know them: {', '.join(left_alone)}", stacklevel=2
        )
    return model


def _swap_modules(model: nn.Module) -> list[str]:
    """Returns the names of the AEV's parts and the neighbour lists that kmlip does not support."""
    from kmlip.interop.torchani import _models
    from kmlip.interop.torchani._modules import BASES, SWAPS, unsupported_parts_of

    found = [(name or "the model", module) for name, module in model.named_modules() if isinstance(module, BASES)]
    holders = [module for module in model.modules() if isinstance(module, tuple(_models.SWAPS))]
    if not found and not holders:
        raise ValueError(
            f"model must hold an AEV, neighbour list or networks of TorchANI; got a {type(model).__name__} with none"
        )
    for module in holders:
        module.__class__ = _models.SWAPS.get(type(module), type(module))
    left_alone = []
    for name, module in found:
        if type(module) not in SWAPS and not isinstance(module, Swapped):
            left_alone.append(f"{name} ({type(module).__name__})")
        elif obstacles := unsupported_parts_of(module):
            left_alone += [f"{name}.{obstacle}" for obstacle in obstacles]
        elif type(module) in SWAPS:
            module.__class__ = SWAPS[type(module)]
    return left_alone
