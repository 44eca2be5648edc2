"""e3nn's linear map, with one matrix product for each block of the result."""

import math
from typing import Any

import torch
from e3nn import o3
from torch import Tensor

from kmlip._base.library import is_traced
from kmlip.interop._swap import Swapped


class Linear(Swapped, o3.Linear):  # type: ignore[misc]
    """e3nn slices each block out of the features, and the gradient of every slice is an array as large as them all."""

    instructions: Any
    irreps_in: Any
    irreps_out: Any
    weight: Tensor

    def forward(self, features: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        sizes = [math.prod(step.path_shape) for step in self.instructions]
        is_usual = not is_traced() and weight is None and bias is None and self.internal_weights and all(sizes)
        if not is_usual or self.bias_numel > 0 or self.weight.shape != (sum(sizes),) or not sizes:
            return super().forward(features, weight, bias)  # type: ignore[no-any-return]
        if features.shape[1:] != (self.irreps_in.dim,):
            return super().forward(features)  # type: ignore[no-any-return]

        blocks, results = features.split([block.dim for block in self.irreps_in], 1), []
        steps = list(zip(self.instructions, self.weight.split(sizes), strict=True))
        for place, (n_channels, irrep) in enumerate(self.irreps_out):
            own = [(step, matrix) for step, matrix in steps if step.i_out == place]
            if not own:
                results.append(features.new_zeros(len(features), n_channels * irrep.dim))
                continue
            rows = _joined([blocks[step.i_in].unflatten(1, (step.path_shape[0], irrep.dim)).mT for step, _ in own], 2)
            matrices = _joined([matrix.view(step.path_shape) * step.path_weight for step, matrix in own], 0)
            results.append((rows.flatten(0, 1) @ matrices).unflatten(0, rows.shape[:2]).mT.flatten(1))
        return _joined(results, 1)


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)
