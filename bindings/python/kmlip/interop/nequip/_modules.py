"""NequIP's network and interactions. Each runs NequIP's own forward, on swapped parts."""

import itertools
from typing import Any

from e3nn import o3
from nequip import nn as nequip_nn
from nequip.data import AtomicDataDict as Keys
from nequip.nn import _tp_scatter_base, embedding, mlp
from torch import Tensor, nn

from kmlip._base.library import is_traced
from kmlip.interop._e3nn import modules
from kmlip.interop._e3nn.graph import Elements, current_call, model_call
from kmlip.interop._e3nn.messages import RadialWeights, summed_messages
from kmlip.interop._e3nn.products import layout_of
from kmlip.interop._swap import Swapped
from kmlip.nn._residual import is_plain

# After these, the edges' embedding depends on their lengths alone, and the atoms' on their types.
_EMBEDDINGS = (
    embedding.NodeTypeEmbed,
    embedding.SphericalHarmonicEdgeAttrs,
    embedding.EdgeLengthNormalizer,
    embedding.BesselEdgeLengthEncoding,
    nequip_nn.ApplyFactor,
)


class ScalarMLPFunction(Swapped, mlp.ScalarMLPFunction):  # type: ignore[misc]
    mlp: Any

    def forward(self, x: Tensor) -> Any:
        if current_call().shares_weights or current_call().first_product is not None:
            last: Any = self.mlp[-1] if type(self.mlp) is nn.Sequential else None
            if type(last) is mlp.ScalarLinearLayer and last.bias is None:
                return RadialWeights(list(self.mlp), x)
        return super().forward(x)


class TensorProductScatter(Swapped, _tp_scatter_base.TensorProductScatter):  # type: ignore[misc]
    tp: nn.Module

    def forward(self, x: Tensor, edge_attr: Tensor, edge_weight: Any, edge_dst: Tensor, edge_src: Tensor) -> Tensor:
        if not is_plain(self.tp, o3.TensorProduct):
            return super().forward(x, edge_attr, edge_weight, edge_dst, edge_src)  # type: ignore[no-any-return]
        return summed_messages(self.tp, x, edge_attr, edge_weight, receivers=edge_dst, senders=edge_src)


class SequentialGraphNetwork(Swapped, nequip_nn.SequentialGraphNetwork):  # type: ignore[misc]
    def forward(self, input: Any) -> Any:
        if is_traced():
            return super().forward(input)
        before: list[Any] = list(itertools.takewhile(lambda module: type(module) in _EMBEDDINGS, self))
        layers = [module for module in self if type(module) is nequip_nn.ConvNetLayer]
        is_usual = bool(layers) and list(self)[len(before) : len(before) + len(layers)] == layers
        is_usual = is_usual and all(type(layer.conv.tp_scatter) is TensorProductScatter for layer in layers)
        with model_call() as call:
            if is_usual and modules.is_unchanged(self, "nequip") and Keys.EDGE_VECTORS_KEY not in input:
                call.shares_weights = not any(
                    type(each) is embedding.EdgeLengthNormalizer and each._per_edge_type for each in before
                )
                if any(
                    type(each) is embedding.NodeTypeEmbed and not each.do_categorical_graph_field_embed
                    for each in before
                ):
                    call.elements = Elements.of(input[Keys.ATOM_TYPE_KEY])
                    call.first_product = layers[0].conv.tp_scatter.tp
            return super().forward(input)


def _swap_layer(layer: Any) -> str | None:
    if type(layer) is not nequip_nn.InteractionBlock:
        return f"it is a {type(layer).__name__}"
    if type(layer.tp_scatter) not in (_tp_scatter_base.TensorProductScatter, TensorProductScatter):
        return f"it has a {type(layer.tp_scatter).__name__}"
    if type(layer.tp_scatter.tp) is not o3.TensorProduct or layout_of(layer.tp_scatter.tp) is None:
        return modules.NOT_CHANNEL_WISE
    layer.tp_scatter.__class__ = TensorProductScatter
    if type(layer.edge_mlp) is mlp.ScalarMLPFunction:
        layer.edge_mlp.__class__ = ScalarMLPFunction
    modules.swap_skip_connection(layer.sc)
    return None


def swap_modules(model: nn.Module) -> list[str]:
    networks = {nequip_nn.SequentialGraphNetwork: SequentialGraphNetwork}
    return modules.swap_modules(model, "NequIP", nequip_nn.InteractionBlock, _swap_layer, networks)
