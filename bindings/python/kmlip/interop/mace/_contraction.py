"""MACE's symmetric contraction, in whichever basis the model holds."""

from typing import Any, NamedTuple

import torch
from mace.modules import symmetric_contraction
from torch import Tensor

from kmlip._ops.equivariant import contract
from kmlip.interop._e3nn.graph import Elements
from kmlip.interop._e3nn.products import derived_from_buffers
from kmlip.interop._swap import Swapped
from kmlip.nn._monomials import MAX_CORRELATION, polynomials_of
from kmlip.nn._residual import is_plain


class _Basis(NamedTuple):
    terms: Tensor
    coefficients: Tensor  # (terms, the weights of an element and channel)
    output_widths: list[int]


def _basis_of(module: Any) -> _Basis:
    """The polynomials are in the order of MACE's weights: by output, and then from the highest correlation down."""
    found = []
    widths: list[int] = []
    for contraction, (_, irrep) in zip(module.contractions, module.irreps_out, strict=True):
        for correlation in range(contraction.correlation, 0, -1):
            tensors = getattr(contraction, f"U_matrix_{correlation}")
            found.append(polynomials_of(tensors.reshape(-1, *tensors.shape[-correlation - 1 :]), sum(widths)))
        widths.append(irrep.dim)
    terms, coefficients = zip(*found, strict=True)
    return _Basis(torch.cat(terms).to(tensors.device), torch.block_diag(*coefficients).to(tensors), widths)


class SymmetricContraction(Swapped, symmetric_contraction.SymmetricContraction):  # type: ignore[misc]
    contractions: Any

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        elements = Elements.of_one_hot(y)
        if elements is None or not all(is_plain(each, symmetric_contraction.Contraction) for each in self.contractions):
            return super().forward(x, y)  # type: ignore[no-any-return]
        basis = derived_from_buffers(self, _basis_of)
        weights = [
            weight[elements.present] for each in self.contractions for weight in (each.weights_max, *each.weights)
        ]
        coefficients = basis.coefficients @ torch.cat(weights, 1)
        result = contract(x.mT.contiguous(), coefficients, basis.terms, sum(basis.output_widths), elements.groups)
        return torch.cat([part.mT.flatten(1) for part in result.split(basis.output_widths, 1)], 1)


def swap_contraction(module: Any) -> str | None:
    if type(module) not in (symmetric_contraction.SymmetricContraction, SymmetricContraction):
        return f"it is a {type(module).__name__}"
    if any(contraction.correlation > MAX_CORRELATION for contraction in module.contractions):
        return f"its correlation is above {MAX_CORRELATION}"
    module.__class__ = SymmetricContraction
    return None
