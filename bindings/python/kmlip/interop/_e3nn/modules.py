"""e3nn's modules on kmlip's operators, and the swap that every adapter makes."""

from collections.abc import Callable, Mapping
from typing import Any

from e3nn import nn as e3nn_nn
from e3nn import o3
from e3nn.nn._fc import _Layer
from torch import Tensor, nn
from torch.jit import ScriptModule

from kmlip._ops.equivariant import spherical_harmonics
from kmlip.interop._e3nn.graph import current_call
from kmlip.interop._e3nn.linear import Linear
from kmlip.interop._e3nn.messages import RadialWeights
from kmlip.interop._e3nn.products import mixed_by_element, mixes_by_scalars
from kmlip.interop._swap import Swapped
from kmlip.nn._monomials import MAX_DEGREE
from kmlip.nn._residual import is_plain

NOT_CHANNEL_WISE = "its product is not e3nn's own, channel-wise and to degree 3"


class SphericalHarmonics(Swapped, o3.SphericalHarmonics):  # type: ignore[misc]
    _ls_list: list[int]

    def forward(self, x: Tensor) -> Tensor:
        current_call().vectors = x.detach() if x.dim() == 2 else None
        max_degree = len(self._ls_list) - 1
        is_usual = self.normalize and self.normalization == "component" and x.dim() == 2
        if is_usual and max_degree <= MAX_DEGREE and self._ls_list == list(range(max_degree + 1)):
            return spherical_harmonics(x, max_degree)
        return super().forward(x)  # type: ignore[no-any-return]


class FullyConnectedTensorProduct(Swapped, o3.FullyConnectedTensorProduct):  # type: ignore[misc]
    """A skip connection, whose second input is the atoms' attributes."""

    def forward(self, x: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
        elements = current_call().elements
        if (
            elements
            and weight is None
            and len(elements.counts) < y.shape[-1]
            and len(x) == len(y) == sum(elements.counts)
        ):
            return mixed_by_element(self, x, y, elements)
        return super().forward(x, y, weight)  # type: ignore[no-any-return]


def swap_skip_connection(product: nn.Module | None) -> None:
    if type(product) is o3.FullyConnectedTensorProduct and mixes_by_scalars(product):
        product.__class__ = FullyConnectedTensorProduct


def deferred(network: Any, inputs: Tensor, *kinds: type) -> RadialWeights | None:
    """The weights of e3nn's network, or None if its last layer cannot be taken apart."""
    if (
        is_plain(network, e3nn_nn.FullyConnectedNet, *kinds)
        and is_plain(network[-1], _Layer)
        and network[-1].act is None
    ):
        return RadialWeights(list(network), inputs)
    return None


def is_unchanged(model: nn.Module, package: str) -> bool:
    """Whether every module is the package's own and has no hook, so that what its classes compute is known."""
    packages = f"{package}.", "e3nn.", "torch.nn.", "torch.fx.", "kmlip."
    # e3nn's generated code runs in script modules, which take no hooks and hold their own forward.
    others = (module for module in model.modules() if module is not model and not isinstance(module, ScriptModule))
    return all(type(each).__module__.startswith(packages) and is_plain(each, type(each)) for each in others)


def swap_modules(
    model: nn.Module,
    package: str,
    layers: type | tuple[type, ...],
    swap_layer: Callable[[Any], str | None],
    models: Mapping[type, type],
) -> list[str]:
    """Swaps the modules that it knows. `swap_layer` returns why it cannot, and this returns those reasons."""
    found = [(name or "the model", module) for name, module in model.named_modules() if isinstance(module, layers)]
    if not found:
        raise ValueError(f"model must hold a layer of {package}; got a {type(model).__name__} with none")
    reasons = {name: swap_layer(module) for name, module in found}
    swaps = {**models, o3.SphericalHarmonics: SphericalHarmonics, o3.Linear: Linear}
    for module in model.modules():
        if type(module) in swaps:
            module.__class__ = swaps[type(module)]
    return [f"{name} ({reason})" for name, reason in reasons.items() if reason is not None]
