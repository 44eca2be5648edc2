"""The HIP-NN potential."""

from collections.abc import Iterable
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from kmlip._ops.neighbors.arguments import Periodicity
from kmlip._ops.pairs import Pairs
from kmlip.nn._interaction import SMOOTHING, HipnnInteraction, as_count
from kmlip.nn._model import Model, Surroundings, copy_corner
from kmlip.nn._prediction import Prediction, PredictionWithFeatures
from kmlip.nn._residual import residual

# Shares of the usual starting weights. Those ignore that a message is a sum over the neighbours, and give forces so
# large that training spends its first steps on undoing them.
_FIRST_MESSAGES, _FIRST_ENERGIES = 0.3, 0.1


class _Residual(nn.Module):
    def __init__(self, base_layer: nn.Module, in_features: int, out_features: int) -> None:
        super().__init__()
        self.base_layer = base_layer
        self.res_layer = nn.Linear(out_features, out_features)
        self.adjust_layer = nn.Linear(in_features, out_features, bias=False) if in_features != out_features else None

    def forward(self, *inputs: Tensor | Pairs) -> Tensor:
        return residual(self.base_layer, self.res_layer, self.adjust_layer, inputs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        # A model that gained elements keeps this layer, even if it now has as many elements as features.
        if self.adjust_layer is None and prefix + "adjust_layer.weight" in state_dict:
            self.add_adjust_layer()
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def add_adjust_layer(self) -> None:
        width = self.res_layer.in_features
        self.adjust_layer = nn.Linear(width, width, bias=False).to(self.res_layer.weight)


def _atom_layer(n_features: int) -> _Residual:
    linear = nn.Linear(n_features, n_features)
    nn.init.xavier_normal_(linear.weight)
    return _Residual(linear, n_features, n_features)


class Hipnn(Model):
    """HIP-NN: residual blocks of one interaction and some atom layers, with a linear energy head on each.

    `blocks` has the state-dict keys of hippynn's `Hipnn`, and `heads` those of its `HEnergy.layers`.

    Args:
        elements: The atomic numbers that the model knows.
        cutoff: The reach of one interaction.
        n_features: The width of every layer.
        n_sensitivities: The number of radial functions.
        tensor_order: 0 for HIP-NN, and 1 or 2 for HIP-NN-TS.
        n_interactions: The number of blocks.
        n_atom_layers: The dense layers in a block.
        soft_min, soft_max, smoothing: As for `HipnnInteraction`.
    """

    kind = "kmlip.nn.Hipnn"

    def __init__(
        self,
        elements: Iterable[int],
        *,
        cutoff: float,
        n_features: int,
        n_sensitivities: int,
        tensor_order: int = 0,
        n_interactions: int = 2,
        n_atom_layers: int = 3,
        soft_min: float = 0.75,
        soft_max: float | None = None,
        smoothing: float = SMOOTHING,
    ) -> None:
        super().__init__(elements, cutoff)
        n_elements = len(self.elements)
        n_features = as_count("n_features", n_features)
        n_interactions = as_count("n_interactions", n_interactions)
        n_atom_layers = as_count("n_atom_layers", n_atom_layers, least=0)
        interaction_options: dict[str, Any] = {
            "cutoff": self.cutoff,
            "n_sensitivities": as_count("n_sensitivities", n_sensitivities),
            "tensor_order": as_count("tensor_order", tensor_order, least=0),
            "soft_min": float(soft_min),
            "soft_max": None if soft_max is None else float(soft_max),
        }
        self._arguments |= {
            "n_features": n_features,
            "n_interactions": n_interactions,
            "n_atom_layers": n_atom_layers,
            **interaction_options,
        }

        self.blocks = nn.ModuleList()
        self.heads = nn.ModuleList([nn.Linear(n_elements, 1, bias=False)])
        nn.init.zeros_(self.heads.get_parameter("0.weight"))  # It corrects the reference energies.
        for width in [n_elements] + [n_features] * (n_interactions - 1):
            layer = HipnnInteraction(width, n_features, smoothing=smoothing, **interaction_options)
            interaction = _Residual(layer, width, n_features)
            self.blocks.append(nn.ModuleList([interaction, *(_atom_layer(n_features) for _ in range(n_atom_layers))]))
            head = nn.Linear(n_features, 1)
            self.heads.append(head)
            with torch.no_grad():
                layer.int_weights.mul_(_FIRST_MESSAGES)
                head.weight.mul_(_FIRST_ENERGIES)

    @property
    def architecture(self) -> dict[str, Any]:
        layer = cast(HipnnInteraction, self.get_submodule("blocks.0.0.base_layer"))
        return super().architecture | {"smoothing": layer.smoothing}

    def forward(  # type: ignore[override]
        self,
        numbers: Tensor,
        positions: Tensor,
        cell: Tensor | None = None,
        pbc: Periodicity | None = None,
        batch: Tensor | None = None,
        *,
        pairs: Pairs | None = None,
        forces: bool = True,
        stress: bool = False,
        features: bool = False,
    ) -> Prediction | PredictionWithFeatures:
        """As `Model.forward`. With `features`, the result also holds the atom features after each block."""
        found: list[Tensor] = []

        def network(atoms: Surroundings) -> Tensor:
            found.extend(self._features(atoms))
            first_head, *heads = self.heads
            energies: Tensor = first_head(atoms.one_hot)
            for head, block_features in zip(heads, found, strict=True):
                energies = energies + head(block_features)
            return energies.squeeze(1)

        prediction = self._predict(network, numbers, positions, cell, pbc, batch, pairs, forces, stress)
        if not features:
            return prediction
        return PredictionWithFeatures(*prediction, torch.cat(found, 1).masked_fill((numbers < 0).unsqueeze(1), 0))

    def _features(self, atoms: Surroundings) -> list[Tensor]:
        features, by_block = atoms.one_hot, []
        for block in self.blocks:
            interaction, *atom_layers = cast(nn.ModuleList, block)
            features = interaction(features, atoms.vectors, atoms.pairs)
            for layer in atom_layers:
                features = layer(features)
            by_block.append(features)
        return by_block

    def _shift_learned_energies(self, shifts: Tensor) -> None:
        self.heads.get_parameter("0.weight").add_(shifts)

    def _copy_weights_of(self, narrower: Self) -> None:
        first = cast(_Residual, self.get_submodule("blocks.0.0"))
        if first.adjust_layer is None:
            first.add_adjust_layer()
        # A model with as many elements as features has the identity in place of its first adjust layer.
        weights = {"blocks.0.0.adjust_layer.weight": torch.eye(len(narrower.elements))}
        for name, weight in (weights | dict(narrower.named_parameters())).items():
            copy_corner(self.get_parameter(name), weight)
