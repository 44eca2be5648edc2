"""The radial basis and the convolution of equivariant networks."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from kmlip._base.record import expect_type
from kmlip._ops.equivariant import Block, ConvolutionPath, Layout, bessel_basis, convolve, transposed, width_of
from kmlip._ops.pairs import Pairs


class BesselBasis(nn.Module):
    """√(2 / cutoff) sin(nπr / cutoff) / r for n from 1, times the polynomial envelope of that exponent."""

    def __init__(self, n_functions: int, cutoff: float, exponent: int = 6) -> None:
        super().__init__()
        self.n_functions, self.cutoff, self.exponent = n_functions, float(cutoff), exponent
        self(torch.empty(0, dtype=torch.float64, device="cpu"))  # The operator checks the arguments.

    def forward(self, lengths: Tensor) -> Tensor:
        """From (pairs,) to (pairs, n_functions)."""
        return bessel_basis(lengths, self.n_functions, self.cutoff, self.exponent)

    def extra_repr(self) -> str:
        return f"{self.n_functions}, cutoff={self.cutoff}, exponent={self.exponent}"


class EquivariantConvolution(nn.Module):
    """Gathers, couples with the harmonics and sums, channel by channel, with no message stored. It has no parameters.

    Args:
        blocks: The (channels, degree) of each block of the features.
        paths: A `ConvolutionPath` for each, or just (block, harmonic degree, degree of the result).
        e3nn_layout: A block is (channels, components), in the features and the result. That costs a copy of each.
    """

    def __init__(
        self, blocks: Iterable[Sequence[int]], paths: Iterable[Sequence[float | None]], *, e3nn_layout: bool = False
    ) -> None:
        super().__init__()
        self._layout, self.e3nn_layout = Layout(blocks, paths), e3nn_layout

    @property
    def blocks(self) -> list[Block]:
        return list(self._layout.blocks)

    @property
    def paths(self) -> list[ConvolutionPath]:
        return list(self._layout.paths)

    @property
    def result_blocks(self) -> list[Block]:
        """Neighbouring paths of one degree share a block."""
        return list(self._layout.result_blocks)

    @property
    def n_features(self) -> int:
        return width_of(self._layout.blocks)

    @property
    def n_weights(self) -> int:
        return sum(self._layout.weight_widths)

    def forward(
        self, features: Tensor, harmonics: Tensor, weights: Tensor, pairs: Pairs, *, both_ways: bool | None = None
    ) -> Tensor:
        """Sums over the pairs of each centre.

        With `both_ways` each pair also sends in reverse, with the same weights and the harmonics of the opposite
        vector. By default a half list does so, and gives the result of the full one.
        """
        expect_type("pairs", pairs, Pairs)
        if self.e3nn_layout:
            features = transposed(features, self._layout.blocks, to_e3nn=False)
        both_ways = pairs.half if both_ways is None else bool(both_ways)
        result = convolve(features, harmonics, weights, self._layout, pairs, both_ways)
        return transposed(result, self._layout.result_blocks, to_e3nn=True) if self.e3nn_layout else result

    def extra_repr(self) -> str:
        return f"{self.blocks} -> {self.result_blocks}, {len(self.paths)} paths"
