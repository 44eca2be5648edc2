"""MACE's symmetric contraction."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kmlip._base.record import expect_type
from kmlip._ops.equivariant import contract
from kmlip._ops.segments import Segments
from kmlip.nn._monomials import MAX_CORRELATION, MAX_DEGREE, basis_of


def _expect_between(name: str, value: int, lowest: int, highest: int) -> None:
    expect_type(name, value, int)
    if not lowest <= value <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}; got {value}")


class SymmetricContraction(nn.Module):
    """The most general equivariant polynomial in each channel's components, with weights by element and channel.

    Args:
        max_degree: The features hold the components of each degree up to this one, as the harmonics do.
        degrees: Those of the result.
        correlation: The most factors in a term.
    """

    terms: Tensor
    basis_bits: Tensor

    def __init__(
        self, n_elements: int, n_channels: int, max_degree: int, degrees: Sequence[int], correlation: int = 3
    ) -> None:
        super().__init__()
        _expect_between("n_elements", n_elements, 1, 2**31 - 1)
        _expect_between("n_channels", n_channels, 1, 2**30)
        _expect_between("max_degree", max_degree, 0, MAX_DEGREE)
        _expect_between("correlation", correlation, 1, MAX_CORRELATION)
        if not degrees:
            raise ValueError("degrees must hold at least one degree; got none")
        self.max_degree, self.degrees, self.correlation, self.n_outputs = max_degree, tuple(degrees), correlation, 0
        bases = []
        for degree in degrees:
            _expect_between("each degree", degree, 0, min(MAX_DEGREE, correlation * max_degree))
            bases += [basis_of(max_degree, degree, order, self.n_outputs) for order in range(1, correlation + 1)]
            self.n_outputs += 2 * degree + 1
        counts = [basis.coefficients.shape[1] for basis in bases]
        self.weight = nn.Parameter(torch.cat([torch.randn(n_elements, k, n_channels) / k for k in counts], 1))
        self.register_buffer("terms", torch.cat([basis.terms for basis in bases]).to(self.weight.device))
        # The basis is kept as integers, so that it is still exact after `.float()` and `.double()`.
        bits = torch.block_diag(*(basis.coefficients for basis in bases)).view(torch.int64)
        self.register_buffer("basis_bits", bits.to(self.weight.device))

    def forward(self, features: Tensor, elements: Segments) -> Tensor:
        """From (atoms, (max_degree + 1)², channels) to (atoms, components of `degrees`, channels)."""
        expect_type("features", features, Tensor)
        expect_type("elements", elements, Segments)
        n_elements, _, n_channels = self.weight.shape
        if features.shape[1:] != (shape := ((self.max_degree + 1) ** 2, n_channels)):
            raise ValueError(f"features must have shape (atoms, {shape[0]}, {shape[1]}); got {tuple(features.shape)}")
        if elements.n != n_elements:
            raise ValueError(f"elements must have {n_elements} segments; got {elements.n}")
        coefficients = self.basis_bits.view(torch.float64).to(self.weight.dtype) @ self.weight
        return contract(features, coefficients, self.terms, self.n_outputs, elements)

    def extra_repr(self) -> str:
        n_elements, _, n_channels = self.weight.shape
        return f"{n_elements}, {n_channels}, {self.max_degree}, {self.degrees}, correlation={self.correlation}"
