"""HIP-NN's interaction layer, with the state-dict keys of hippynn's."""

import math

import torch
from torch import Tensor, nn

from kmlip._message_passing import envsum
from kmlip._pairs import Pairs

# exp(-40) is far below the rounding of any sum, and smaller values breed denormals, which stall a CPU.
_LARGEST_SQUARE = 80.0


def expect_count(name: str, value: int, least: int = 1) -> None:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}")


class _Sensitivity(nn.Module):
    def __init__(self, n_sensitivities: int, soft_min: float, soft_max: float, cutoff: float) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.mu = nn.Parameter(torch.linspace(1 / soft_max, 1 / soft_min, n_sensitivities).reciprocal().unsqueeze(0))
        self.sigma = nn.Parameter(torch.full((1, n_sensitivities), 2.0 * soft_min * n_sensitivities))

    def forward(self, distances: Tensor) -> Tensor:
        squares = ((distances.reciprocal() - self.mu.reciprocal()) * self.sigma).square()
        envelope = torch.cos(distances * (math.pi / 2 / self.cutoff)).square() * (distances < self.cutoff)
        return torch.exp(-0.5 * squares.clamp(max=_LARGEST_SQUARE)) * envelope


class HipnnInteraction(nn.Module):
    """out[a] = selfint(features[a]) + Σ sensitivity(r[p])[ν] · W[ν] features[second[p]] over ν and the pairs p of a.

    The sensitivities are Gaussians in 1/r whose peaks start between `soft_min` and `soft_max`, by default 0.85 of
    the cutoff.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        cutoff: float,
        n_sensitivities: int,
        soft_min: float = 0.75,
        soft_max: float | None = None,
    ) -> None:
        super().__init__()
        expect_count("in_features", in_features)
        expect_count("out_features", out_features)
        expect_count("n_sensitivities", n_sensitivities)
        soft_max = 0.85 * cutoff if soft_max is None else soft_max
        if not 0 < soft_min <= soft_max <= cutoff < math.inf:
            raise ValueError(f"0 < soft_min <= soft_max <= cutoff must hold; got {soft_min}, {soft_max} and {cutoff}")
        self.cutoff = cutoff
        self.sensitivity = _Sensitivity(n_sensitivities, soft_min, soft_max, cutoff)
        self.int_weights = nn.Parameter(nn.init.xavier_normal_(torch.empty(n_sensitivities, out_features, in_features)))
        self.selfint = nn.Linear(in_features, out_features)
        nn.init.xavier_normal_(self.selfint.weight)

    def forward(self, features: Tensor, vectors: Tensor, pairs: Pairs) -> Tensor:
        """Takes (atoms, in_features) and (pairs, 3), and returns (centers, out_features)."""
        if pairs.half:
            raise ValueError("pairs must be a full list; got a half list")
        if pairs.cutoff is not None and pairs.cutoff < self.cutoff:
            raise ValueError(f"pairs must reach the layer's cutoff, {self.cutoff}; got a list for {pairs.cutoff}")
        if vectors.dim() != 2 or vectors.shape[1] != 3:
            raise ValueError(f"vectors must have shape (pairs, 3); got {tuple(vectors.shape)}")
        sense = self.sensitivity(torch.linalg.vector_norm(vectors, dim=1, keepdim=True))
        env = envsum(sense, features, pairs).flatten(1)
        weights = self.int_weights.transpose(1, 2).flatten(0, 1)
        return torch.addmm(self.selfint(features[: pairs.n_centers]), env, weights)
