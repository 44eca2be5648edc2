"""Makes unmodified hippynn use kmlip's kernels."""

import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import kmlip._ops.message_passing as sums
from kmlip._base.library import has_kernels
from kmlip.interop._pairs_cache import cache
from kmlip.interop._swap import Swapped
from kmlip.interop._versions import adapting

__all__ = ["accelerate", "enable"]

_NAME = "kmlip"
_Model = TypeVar("_Model")


def _summed(function: Callable[..., Tensor], left: Tensor, right: Tensor, *indices: Any) -> Tensor:
    """Converts mixed dtypes and half precision, which hippynn's sums accept and kmlip's accept only under autocast."""
    if left.dtype == right.dtype and has_kernels(left):
        return cache.apply(lambda pairs: function(left, right, pairs), *indices)
    wide = torch.promote_types(torch.promote_types(left.dtype, right.dtype), torch.float32)
    result = _summed(function, left.to(wide), right.to(wide), *indices)
    return result if torch.is_autocast_enabled(left.device.type) else result.to(right.dtype)


def _envsum(sense: Tensor, features: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return _summed(sums.envsum, sense, features, first, second, features.shape[0])


def _sensesum(env: Tensor, features: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return _summed(sums.sensesum, env, features, first, second, features.shape[0])


def _featsum(env: Tensor, sense: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return _summed(sums.featsum, env, sense, first, second, env.shape[0])


def enable() -> None:
    """Selects kmlip's envsum, sensesum and featsum for every hippynn model in this process.

    A saved model does not depend on kmlip. `hippynn.custom_kernels.set_custom_kernels("auto")` undoes it.
    """
    with adapting("hippynn"):
        from hippynn import custom_kernels

        if _NAME not in custom_kernels.MessagePassingKernels.get_available_implementations():
            custom_kernels.MessagePassingKernels(_NAME, _envsum, _sensesum, _featsum, wrap=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using non-standard custom kernel")
            custom_kernels.set_custom_kernels(_NAME)


def accelerate(model: _Model) -> _Model:
    """Swaps the layers and pair finders of a hippynn model in place, and warns of those that it cannot.

    It also takes a `Predictor`, and a `HippynnCalculator`, whose search it then replaces too. The model keeps its
    parameters and hooks. It is saved as a plain one, which loads where kmlip is not installed.
    """
    with adapting("hippynn"):
        graph = _graph_of(model)
        left_alone = [] if graph is None else _swap_modules(graph) + _swap_search(model)
    if graph is None:
        raise TypeError(f"model must be a Module, a Predictor or a HippynnCalculator; got {type(model).__name__}")
    if left_alone:
        warnings.warn(
            f"kmlip left these layers alone, since it does not know them: {', '.join(left_alone)}", stacklevel=2
        )
    return model


def _is_calculator(model: object) -> bool:
    interface = sys.modules.get("hippynn.interfaces.ase_interface")  # It needs ASE, which may not be installed.
    return interface is not None and isinstance(model, interface.HippynnCalculator)


def _graph_of(model: Any) -> nn.Module | None:
    from hippynn.graphs import Predictor

    graph = model.graph if isinstance(model, Predictor) else model.module if _is_calculator(model) else model
    return graph if isinstance(graph, nn.Module) else None


def _swap_search(model: Any) -> list[str]:
    """Gives a HippynnCalculator kmlip's search. A subclass is left unchanged, and its name is returned."""
    if not _is_calculator(model):
        return []
    from kmlip.interop.hippynn._calculator import HippynnCalculator

    if type(model) is HippynnCalculator.__bases__[0]:
        model.__class__ = HippynnCalculator
    return [] if isinstance(model, HippynnCalculator) else [f"the calculator's search ({type(model).__name__})"]


def _swap_modules(model: nn.Module) -> list[str]:
    """Swaps the layers and pair finders, and returns the names of those that kmlip does not support."""
    from kmlip.interop.hippynn._finders import FINDERS, OTHER_FINDERS
    from kmlip.interop.hippynn._layers import LAYERS, ResNetWrapper

    swaps = {kind.__bases__[1]: kind for kind in (*LAYERS, *FINDERS)}
    found = [(name, module) for name, module in model.named_modules() if isinstance(module, (*swaps, *OTHER_FINDERS))]
    if not found:
        raise ValueError(
            f"model must hold interaction layers or pair finders of hippynn; got a {type(model).__name__} with none"
        )
    for block in model.modules():
        if type(block) is ResNetWrapper.__bases__[1]:
            block.__class__ = ResNetWrapper
    left_alone = []
    for name, module in found:
        if type(module) in swaps:
            module.__class__ = swaps[type(module)]
        elif not isinstance(module, Swapped):
            left_alone.append(f"{name or 'the model'} ({type(module).__name__})")
    return left_alone
