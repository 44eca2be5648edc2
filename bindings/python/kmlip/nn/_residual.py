"""HIP-NN's residual layer, which kmlip's network and hippynn's accelerated ones share."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook

from kmlip._base.library import is_traced, ops


def is_plain(module: Any, *kinds: type) -> bool:
    """Whether a kernel may replace a call of the module: it has one of these types, no hooks and its own forward."""
    if type(module) not in kinds or "forward" in vars(module) or _has_any_global_hook():
        return False
    return not (
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def _is_affine(module: Any) -> bool:
    return is_plain(module, nn.Linear) and module.bias is not None


def residual(base_layer: Any, res_layer: Any, adjust_layer: Any, inputs: tuple[Any, ...]) -> Tensor:
    """res_layer(softplus(base_layer(*inputs))) + adjust_layer(inputs[0]), where None is the identity."""
    features = inputs[0]
    # The fused operator is not used under tracing or autocast. A compiler fuses these operations itself, and make_fx
    # would lose the operator's second derivative by recording a saved result as detached. Autocast must see each
    # matrix product in order to cast it.
    unfused = is_traced() or torch.is_autocast_enabled(features.device.type)
    unfused = unfused or features.dim() != 2 or not _is_affine(res_layer)
    if not unfused and adjust_layer is None and _is_affine(base_layer):
        source, bias = base_layer.weight, base_layer.bias
    else:
        source, bias = base_layer(*inputs), None
    skip = features if adjust_layer is None else adjust_layer(features)
    if unfused:
        return cast(Tensor, res_layer(nn.functional.softplus(source)) + skip)
    return cast(Tensor, ops._residual.default(skip, res_layer.weight, res_layer.bias, source, bias))
