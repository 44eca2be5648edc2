"""MACE's models and interactions. Each runs MACE's own forward, on swapped parts."""

import contextvars
import inspect
from typing import Any

import torch
from e3nn import nn as e3nn_nn
from e3nn import o3
from mace.modules import blocks, irreps_tools, models, symmetric_contraction
from torch import Tensor, nn

from kmlip._base.library import is_traced
from kmlip.interop._e3nn import modules
from kmlip.interop._e3nn.graph import Elements, model_call
from kmlip.interop._e3nn.messages import RadialWeights, summed_messages
from kmlip.interop._e3nn.products import layout_of
from kmlip.interop._swap import Swapped
from kmlip.interop.mace._contraction import swap_contraction
from kmlip.nn._residual import is_plain

# While a fused interaction runs, its radial input. A network that gets any other tensor is not deferred.
_radial_input: contextvars.ContextVar[Tensor | None] = contextvars.ContextVar("kmlip_radial_input", default=None)
_PER_EDGE_RESULTS = ("compute_edge_forces", "compute_atomic_stresses", "lammps_mliap")


class FullyConnectedNet(Swapped, e3nn_nn.FullyConnectedNet):  # type: ignore[misc]
    def forward(self, inputs: Tensor) -> Any:
        may_defer = not is_traced() and inputs is _radial_input.get()
        return (may_defer and modules.deferred(self, inputs, FullyConnectedNet)) or super().forward(inputs)


class TensorProduct(Swapped, o3.TensorProduct):  # type: ignore[misc]
    def forward(self, x: Tensor, y: Tensor, weight: Any = None, edge_index: Tensor | None = None) -> Tensor:
        if edge_index is None:
            return super().forward(x, y, weight)  # type: ignore[no-any-return]
        weights: Tensor | RadialWeights = weight
        return summed_messages(self, x, y, weights, receivers=edge_index[1], senders=edge_index[0])


class reshape_irreps(Swapped, irreps_tools.reshape_irreps):  # type: ignore[misc]
    """Splits the blocks where MACE slices them, since the gradient of every slice is an array as large as them all."""

    muls: list[int]
    dims: list[int]

    def forward(self, tensor: Tensor) -> Tensor:
        shapes = list(zip(self.muls, self.dims, strict=True))
        widths = [n_channels * n_components for n_channels, n_components in shapes]
        if is_traced() or getattr(self, "cueq_config", None) is not None or tensor.shape[1:] != (sum(widths),):
            return super().forward(tensor)  # type: ignore[no-any-return]
        # The channels stay last in memory, which is how the contraction takes them.
        blocks = zip(tensor.split(widths, 1), shapes, strict=True)
        return torch.cat([block.unflatten(1, shape).mT for block, shape in blocks], 1).mT


class _Interaction(Swapped):
    @property
    def conv_fusion(self) -> bool:
        """Where this attribute exists, MACE gives its product the edges and expects sums. A hook expects messages."""
        if not is_plain(self.conv_tp, TensorProduct):
            raise AttributeError("conv_fusion")
        return True

    def forward(
        self,
        node_attrs: Tensor,
        node_feats: Tensor,
        edge_attrs: Tensor,
        edge_feats: Tensor,
        *others: Any,
        **keywords: Any,
    ) -> Any:
        arguments = node_attrs, node_feats, edge_attrs, edge_feats, *others
        if is_traced() or not hasattr(self, "conv_fusion"):
            return super().forward(*arguments, **keywords)
        token = _radial_input.set(edge_feats)
        try:
            return super().forward(*arguments, **keywords)
        finally:
            _radial_input.reset(token)


class _Model(Swapped):
    interactions: Any

    def forward(self, data: Any, *others: Any, **keywords: Any) -> Any:
        if is_traced():
            return super().forward(data, *others, **keywords)
        options = inspect.signature(super().forward).bind(data, *others, **keywords).arguments
        with model_call() as call:
            if modules.is_unchanged(self, "mace") and not options.get("lammps_mliap"):
                call.shares_weights = not any(map(options.get, _PER_EDGE_RESULTS))
                call.elements = Elements.of_one_hot(data["node_attrs"])
                call.first_product = None if hasattr(self, "joint_embedding") else self.interactions[0].conv_tp
            return super().forward(data, *others, **keywords)


def _swapped(mixin: type, *plain_classes: type) -> dict[type, type]:
    """MACE tells its classes by their names, so the swapped ones keep them. Its configurations pickle the classes."""
    swaps = {plain: type(plain.__name__, (mixin, plain), {"__module__": __name__}) for plain in plain_classes}
    globals().update({swapped.__name__: swapped for swapped in swaps.values()})
    return swaps


_MODELS = _swapped(_Model, models.MACE, models.ScaleShiftMACE)
_INTERACTIONS = _swapped(
    _Interaction,
    blocks.RealAgnosticInteractionBlock,
    blocks.RealAgnosticResidualInteractionBlock,
    blocks.RealAgnosticDensityInteractionBlock,
    blocks.RealAgnosticDensityResidualInteractionBlock,
    blocks.RealAgnosticAttResidualInteractionBlock,
    blocks.RealAgnosticResidualNonLinearInteractionBlock,
)


def _swap_layer(layer: Any) -> str | None:
    if isinstance(layer, symmetric_contraction.SymmetricContraction):
        return swap_contraction(layer)
    if type(layer) not in (*_INTERACTIONS, *_INTERACTIONS.values()):
        return f"it is a {type(layer).__name__}"
    if type(layer.conv_tp) not in (o3.TensorProduct, TensorProduct) or layout_of(layer.conv_tp) is None:
        return modules.NOT_CHANNEL_WISE
    layer.__class__, layer.conv_tp.__class__ = _INTERACTIONS.get(type(layer), type(layer)), TensorProduct
    if type(layer.conv_tp_weights) is e3nn_nn.FullyConnectedNet:
        layer.conv_tp_weights.__class__ = FullyConnectedNet
    if type(getattr(layer, "reshape", None)) is irreps_tools.reshape_irreps:
        layer.reshape.__class__ = reshape_irreps
    modules.swap_skip_connection(getattr(layer, "skip_tp", None))
    return None


def swap_modules(model: nn.Module) -> list[str]:
    layers = blocks.InteractionBlock, symmetric_contraction.SymmetricContraction
    return modules.swap_modules(model, "MACE", layers, _swap_layer, _MODELS)
