"""HIP-NN's interaction layer, with the state-dict keys of hippynn's."""

import math
import operator
from typing import Any, cast

import torch
from torch import Tensor, nn

from kmlip._base.library import ops
from kmlip._base.record import expect_type
from kmlip._ops.pairs import Pairs

# In the units of a message squared. docs/python.md has the measurements that chose it.
SMOOTHING = 1.0


def as_count(name: str, value: int, least: int = 1) -> int:
    """Checks a count and returns a plain int: a file with a NumPy integer does not load with `weights_only=True`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer; got {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}; got {count}")
    return count


class _Sensitivity(nn.Module):
    def __init__(self, n_sensitivities: int, soft_min: float, soft_max: float) -> None:
        super().__init__()
        self.mu = nn.Parameter(torch.linspace(1 / soft_max, 1 / soft_min, n_sensitivities).reciprocal().unsqueeze(0))
        self.sigma = nn.Parameter(torch.full((1, n_sensitivities), 2.0 * soft_min * n_sensitivities))


class HipnnInteraction(nn.Module):
    """out[a] = selfint(features[a]) + Σ sensitivity(r[p])[ν] · W[ν] features[second[p]] over ν and the pairs p of a.

    The sensitivities are Gaussians in 1/r whose peaks start between `soft_min` and `soft_max`, by default 0.85 of
    the cutoff. With a `tensor_order` of 1 or 2, the norms of the same sum weighted by the direction of each pair and
    by its quadrupole are added, as in HIP-NN-TS. Each norm is sqrt(|sum|² + `smoothing`): symmetry makes such sums
    zero, and with too little smoothing the energy has a cusp there, which spoils phonons and vibrations.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        cutoff: float,
        n_sensitivities: int,
        tensor_order: int = 0,
        soft_min: float = 0.75,
        soft_max: float | None = None,
        smoothing: float = SMOOTHING,
    ) -> None:
        super().__init__()
        in_features = as_count("in_features", in_features)
        out_features = as_count("out_features", out_features)
        n_sensitivities = as_count("n_sensitivities", n_sensitivities)
        if as_count("tensor_order", tensor_order, least=0) > 2:
            raise ValueError(f"tensor_order must be 0, 1 or 2; got {tensor_order}")
        cutoff, soft_min = float(cutoff), float(soft_min)
        if not 0 < cutoff < math.inf:
            raise ValueError(f"cutoff must be positive and finite; got {cutoff}")
        soft_max = 0.85 * cutoff if soft_max is None else float(soft_max)
        if not 0 < soft_min <= soft_max <= cutoff:
            raise ValueError(f"0 < soft_min <= soft_max <= cutoff must hold; got {soft_min}, {soft_max} and {cutoff}")
        if not 0 < smoothing < math.inf:
            raise ValueError(f"smoothing must be positive and finite; got {smoothing}")
        self.cutoff = cutoff
        self.sensitivity = _Sensitivity(n_sensitivities, soft_min, soft_max)
        self.int_weights = nn.Parameter(nn.init.xavier_normal_(torch.empty(n_sensitivities, out_features, in_features)))
        self.selfint = nn.Linear(in_features, out_features)
        nn.init.xavier_normal_(self.selfint.weight)
        self._scale_names = ("vecscales", "quadscales")[:tensor_order]
        for name in self._scale_names:
            self.register_parameter(name, nn.Parameter(torch.randn(out_features)))
        self._epsilon = float(smoothing)

    @property
    def smoothing(self) -> float:
        """The smoothing of this layer's norms. Loading a state dict replaces it."""
        return self._epsilon

    def forward(self, features: Tensor, vectors: Tensor, pairs: Pairs) -> Tensor:
        """Takes (atoms, in_features) and (pairs, 3), and returns (centers, out_features)."""
        expect_type("pairs", pairs, Pairs)
        expect_type("features", features, Tensor)
        expect_type("vectors", vectors, Tensor)
        scales = [getattr(self, name) for name in self._scale_names]
        terms = (self.int_weights, self.sensitivity.mu, self.sensitivity.sigma, scales, self.cutoff, self._epsilon)
        messages = ops._layer_messages.default(features, vectors, *terms, *pairs._whole())
        has_ghosts = pairs.n_centers != features.shape[0]
        return cast(Tensor, messages + self.selfint(features[: pairs.n_centers] if has_ghosts else features))

    # These two stand in for get_extra_state and set_extra_state, which would add the key to layers of order 0 too.
    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._scale_names:
            destination[prefix + "_extra_state"] = {"cusp_reg": self._epsilon}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        key, (_, _, missing_keys, *_) = prefix + "_extra_state", arguments
        if self._scale_names and key in state_dict:
            self._epsilon = float(state_dict.pop(key)["cusp_reg"])
        elif self._scale_names:
            missing_keys.append(key)
        super()._load_from_state_dict(state_dict, prefix, *arguments)
