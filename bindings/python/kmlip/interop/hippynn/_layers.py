"""hippynn's interaction layers on kmlip's kernels."""

from typing import Any, cast

import hippynn
import torch
from hippynn.layers import hiplayers, transform
from hippynn.layers.hiplayers import sensitivity as sensitivities
from torch import Tensor

from kmlip._ops.interaction import Gaussians, Geometry, pair_geometry, tensor_invariants, tensor_messages, tensor_norms
from kmlip.interop._pairs_cache import cache
from kmlip.interop._swap import Swapped
from kmlip.nn._residual import is_plain, residual

_GAUSSIANS = (hiplayers.InverseSensitivityModule, hiplayers.GaussianSensitivityModule)


@torch.no_grad()
def _warn_of_short_pairs(module: Any, lengths: Tensor) -> None:
    mu, nearest = module.mu.min(dim=1)
    sigma = module.sigma[:, nearest]
    inverse = type(module) is hiplayers.InverseSensitivityModule
    sensitivities.warn_if_under(lengths, 1 / (1 / mu - 1 / sigma) if inverse else mu + sigma)


def _summed_messages(
    layer: Any, features: Tensor, first: Tensor, second: Tensor, lengths: Tensor, harmonics: Tensor | None
) -> Tensor:
    module, weights = layer.sensitivity, layer.int_weights
    terms: Gaussians | Geometry
    if is_plain(module, *_GAUSSIANS) and is_plain(module.cutoff, sensitivities.CosCutoff):
        if hippynn.settings.WARN_LOW_DISTANCES:
            _warn_of_short_pairs(module, lengths)
        terms = Gaussians(lengths, harmonics, module.mu, module.sigma, module.cutoff.hard_max_dist)
    else:
        terms = Geometry(module(lengths), harmonics)
    return cache.apply(lambda pairs: tensor_messages(features, weights, terms, pairs), first, second, features.shape[0])


def _is_own_invariant_layer(module: Any) -> bool:
    """Whether this is hippynn's plain HopInvariantLayer. It goes by name, since releases keep it in different files."""
    kind = type(module)
    return kind.__name__ == "HopInvariantLayer" and kind.__module__.startswith("hippynn.") and is_plain(module, kind)


def _norm_layer(
    layer: Any,
    scales: list[Tensor],
    features: Tensor,
    first: Tensor,
    second: Tensor,
    lengths: Tensor,
    vectors: Tensor | None = None,
) -> Tensor:
    harmonics = pair_geometry(lengths, vectors, None, None, 1.0, len(scales)).harmonics if scales else None
    messages = _summed_messages(layer, features, first, second, lengths, harmonics)
    if scales:
        messages = tensor_norms(messages, scales, layer.cusp_reg)
    return cast(Tensor, messages + layer.selfint(features))


class InteractLayer(Swapped, hiplayers.InteractLayer):  # type: ignore[misc]
    def forward(self, in_features: Tensor, pair_first: Tensor, pair_second: Tensor, dist_pairs: Tensor) -> Tensor:
        return _norm_layer(self, [], in_features, pair_first, pair_second, dist_pairs)


class InteractLayerVec(Swapped, hiplayers.InteractLayerVec):  # type: ignore[misc]
    def forward(
        self, in_features: Tensor, pair_first: Tensor, pair_second: Tensor, dist_pairs: Tensor, coord_pairs: Tensor
    ) -> Tensor:
        scales: list[Any] = [self.vecscales]
        return _norm_layer(self, scales, in_features, pair_first, pair_second, dist_pairs, coord_pairs)


class InteractLayerQuad(Swapped, hiplayers.InteractLayerQuad):  # type: ignore[misc]
    def forward(
        self, in_features: Tensor, pair_first: Tensor, pair_second: Tensor, dist_pairs: Tensor, coord_pairs: Tensor
    ) -> Tensor:
        scales: list[Any] = [self.vecscales, self.quadscales]
        return _norm_layer(self, scales, in_features, pair_first, pair_second, dist_pairs, coord_pairs)


class HOPInteractionLayer(Swapped, hiplayers.HOPInteractionLayer):  # type: ignore[misc]
    def forward(
        self: Any,
        in_features: Tensor,
        pair_first: Tensor,
        pair_second: Tensor,
        dist_pairs: Tensor,
        tensor_rhats: Tensor,
    ) -> Tensor:
        tensors = _summed_messages(self, in_features, pair_first, pair_second, dist_pairs, tensor_rhats)
        if _is_own_invariant_layer(self.invars):
            invariants = tensor_invariants(tensors, self.invars.n_max).flatten(1)
        else:
            invariants = self.invars(tensors.mT.flatten(0, 1)).unflatten(0, (-1, self.nf_out)).mT.flatten(1)
        if self.group_norm is not None:
            invariants = self.group_norm(invariants)
        return torch.addmm(self.selfint(in_features), invariants, self.mixing_weights.transpose(0, 1).flatten(0, 1))


class ResNetWrapper(Swapped, transform.ResNetWrapper):  # type: ignore[misc]
    def forward(self: Any, *inputs: Tensor) -> Tensor:
        activation = self.activation
        if not (is_plain(activation, torch.nn.Softplus) and (activation.beta, activation.threshold) == (1, 20)):
            return cast(Tensor, super().forward(*inputs))
        return residual(self.base_layer, self.res_layer, self.adjust_layer if self.needs_size_adjust else None, inputs)


LAYERS = (InteractLayer, InteractLayerVec, InteractLayerQuad, HOPInteractionLayer)
