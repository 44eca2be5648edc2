"""Finds the parts of a TorchANI model, and swaps those that kmlip knows."""

from torch import nn

from kmlip.interop._swap import Swapped
from kmlip.interop.torchani import _models
from kmlip.interop.torchani._modules import BASES, SWAPS, unsupported_parts_of


def swap_modules(model: nn.Module) -> list[str]:
    """Returns the names of the AEV's parts and the neighbour lists that kmlip does not support."""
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
