"""e3nn's linear map, with one matrix product for each block of the result."""

import math
import weakref
from typing import Any, NamedTuple

import torch
from e3nn import o3
from torch import Tensor

from kmlip._base.library import is_traced
from kmlip.interop._swap import Swapped


class _Product(NamedTuple):
    """One block of the result. It takes adjacent blocks of the features, and adjacent weights."""

    n_inputs: int
    n_outputs: int
    n_components: int
    factor: float


class _Plan(NamedTuple):
    products: list[_Product]
    feature_widths: list[int]
    weight_counts: list[int]


# These are kept apart from the modules, whose pickles must hold nothing of kmlip's.
_plans: weakref.WeakKeyDictionary[Any, _Plan | None] = weakref.WeakKeyDictionary()


def _plan_of(linear: Any) -> _Plan | None:
    """None unless each block of the features goes to one block of the result, in order, and there is no bias."""
    steps = linear.instructions
    places = [step.i_out for step in steps]
    is_in_order = [step.i_in for step in steps] == list(range(len(linear.irreps_in))) and places == sorted(places)
    if not is_in_order or not steps or set(places) != set(range(len(linear.irreps_out))):
        return None
    products = []
    for place, (n_outputs, irrep) in enumerate(linear.irreps_out):
        own = [step for step in steps if step.i_out == place]
        if len({step.path_weight for step in own}) > 1 or not all(math.prod(step.path_shape) for step in own):
            return None
        products.append(_Product(sum(step.path_shape[0] for step in own), n_outputs, irrep.dim, own[0].path_weight))
    return _Plan(
        products,
        [product.n_inputs * product.n_components for product in products],
        [product.n_inputs * product.n_outputs for product in products],
    )


class Linear(Swapped, o3.Linear):  # type: ignore[misc]
    """e3nn slices each block out of the features, and the gradient of every slice is an array as large as them all."""

    weight: Tensor

    def forward(self, features: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        plan = None
        if not is_traced() and weight is None and bias is None and self.internal_weights:
            plan = _plans[self] if self in _plans else _plans.setdefault(self, _plan_of(self))
        if plan is None or features.shape[1:] != (sum(plan.feature_widths),) or self.weight.dim() != 1:
            return super().forward(features, weight, bias)  # type: ignore[no-any-return]

        blocks, weights = _split(features, plan.feature_widths, 1), _split(self.weight, plan.weight_counts, 0)
        results, n_rows = [], len(features)
        for (n_inputs, n_outputs, n_components, factor), block, flat in zip(
            plan.products, blocks, weights, strict=True
        ):
            matrix = flat.view(n_inputs, n_outputs) * factor
            if n_components == 1:
                results.append(block @ matrix)
                continue
            rows = block.reshape(n_rows, n_inputs, n_components).mT.reshape(n_rows * n_components, n_inputs)
            mixed = (rows @ matrix).view(n_rows, n_components, n_outputs)
            results.append(mixed.mT.reshape(n_rows, n_outputs * n_components))
        return results[0] if len(results) == 1 else torch.cat(results, 1)


def _split(whole: Tensor, sizes: list[int], axis: int) -> tuple[Tensor, ...]:
    return (whole,) if len(sizes) == 1 else whole.split_with_sizes(sizes, axis)
