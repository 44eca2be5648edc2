"""SevenNet's model and convolutions."""

from typing import Any

from e3nn import o3
from sevenn import _keys as keys
from sevenn.nn import convolution, force_output, self_connection, sequential
from torch import Tensor, nn

from kmlip._base.library import is_traced
from kmlip.interop._e3nn import modules
from kmlip.interop._e3nn.graph import Elements, current_call, model_call
from kmlip.interop._e3nn.messages import summed_messages
from kmlip.interop._e3nn.products import layout_of
from kmlip.interop._swap import Swapped
from kmlip.nn._residual import is_plain

_CONVOLUTIONS = convolution.IrrepsConvolution, convolution.IrrepsScatterGatterFusedConvolution


class IrrepsConvolution(Swapped, convolution.IrrepsConvolution):  # type: ignore[misc]
    convolution: nn.Module
    weight_nn: nn.Module
    denominator: Tensor

    def forward(self, data: Any) -> Any:
        if self.is_parallel or not is_plain(self.convolution, o3.TensorProduct):
            return super().forward(data)
        radial = data[self.key_weight_input]
        weights = modules.deferred(self.weight_nn, radial) or self.weight_nn(radial)
        operands = data[self.key_x], data[self.key_filter], weights
        receivers, senders = data[self.key_edge_idx]
        data[self.key_x] = summed_messages(self.convolution, *operands, receivers, senders) / self.denominator
        return data


def _gives_only_totals(module: nn.Module) -> bool:
    """SevenNet differentiates by the edges' vectors. Shared weights change those gradients, but not their sums."""
    if type(module) is force_output.ForceStressOutputFromEdge:
        return not module.use_atomic_virial
    return type(module) in (force_output.ForceOutput, force_output.ForceStressOutput)


class AtomGraphSequential(Swapped, sequential.AtomGraphSequential):  # type: ignore[misc]
    def _preprocess(self, data: Any) -> Any:
        data = super()._preprocess(data)  # This gives each atom the index of its element.
        if not is_traced() and modules.is_unchanged(self, "sevenn"):
            call = current_call()
            call.shares_weights = any(map(_gives_only_totals, self))
            call.elements = Elements.of(data[keys.NODE_FEATURE])
            first = next((module for module in self if isinstance(module, _CONVOLUTIONS)), None)
            call.first_product = getattr(first, "convolution", None) if self.modal_map is None else None
        return data

    def forward(self, input: Any) -> Any:
        if is_traced():
            return super().forward(input)
        with model_call():
            return super().forward(input)


def _swap_layer(layer: Any) -> str | None:
    if isinstance(layer, self_connection.SelfConnectionIntro):
        modules.swap_skip_connection(layer.fc_tensor_product)
    elif type(layer) not in (convolution.IrrepsConvolution, IrrepsConvolution):
        return f"it is a {type(layer).__name__}"
    elif layer.is_parallel:
        return "it is for SevenNet's parallel pair style"
    elif type(layer.convolution) is not o3.TensorProduct or layout_of(layer.convolution) is None:
        return modules.NOT_CHANNEL_WISE
    else:
        layer.__class__ = IrrepsConvolution
    return None


def swap_modules(model: nn.Module) -> list[str]:
    layers = *_CONVOLUTIONS, self_connection.SelfConnectionIntro
    models = {sequential.AtomGraphSequential: AtomGraphSequential}
    return modules.swap_modules(model, "SevenNet", layers, _swap_layer, models)
