"""HIP-NN's residual layer, which kmlip's network and hippynn's accelerated ones share."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from kmlip._base.library import is_traced, ops


def is_plain(module: Any, *kinds: type) -> bool:
    """Whether a kernel may stand in for a call of the module."""
    if type(module) not in kinds or "forward" in vars(module):
        return False
    return not (
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def _is_affine(module: Any) -> bool:
    return is_plain(module, nn.Linear) and module.bias is not None


def residual(base_layer: Any, res_layer: Any, adjust_layer: Any, inputs: tuple[Any, ...]) -> Tensor:
    """res_layer(softplus(base_layer(*inputs))) + adjust_layer(inputs[0]), where the last may be None."""
    features = inputs[0]
    # A compiler fuses for itself, make_fx would cut the fused layer's second derivative by recording a saved result
    # as detached, and autocast must see the single products.
    as_written = is_traced() or torch.is_autocast_enabled(features.device.type)
    as_written = as_written or features.dim() != 2 or not _is_affine(res_layer)
    if not as_written and adjust_layer is None and _is_affine(base_layer):
        source, bias = base_layer.weight, base_layer.bias
    else:
        source, bias = base_layer(*inputs), None
    skip = features if adjust_layer is None else adjust_layer(features)
    if as_written:
        return cast(Tensor, res_layer(nn.functional.softplus(source)) + skip)
    return cast(Tensor, ops._residual.default(skip, res_layer.weight, res_layer.bias, source, bias))
