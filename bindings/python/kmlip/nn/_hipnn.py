"""The HIP-NN potential."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from kmlip._base.record import expect_type
from kmlip._base.storage import load_stored, save_stored
from kmlip._ops.neighbors.arguments import Periodicity
from kmlip._ops.neighbors.pair_list import neighbor_list, pair_vectors
from kmlip._ops.pairs import Pairs
from kmlip.nn._interaction import SMOOTHING, HipnnInteraction, as_count
from kmlip.nn._prediction import OTHER_BATCH, UNKNOWN_ELEMENT, Prediction, predict
from kmlip.nn._residual import residual

_FORMAT, _VERSION = "kmlip.nn.Hipnn", 1


class _Residual(nn.Module):
    def __init__(self, base_layer: nn.Module, in_features: int, out_features: int) -> None:
        super().__init__()
        self.base_layer = base_layer
        self.res_layer = nn.Linear(out_features, out_features)
        self.adjust_layer = nn.Linear(in_features, out_features, bias=False) if in_features != out_features else None

    def forward(self, *inputs: Tensor | Pairs) -> Tensor:
        return residual(self.base_layer, self.res_layer, self.adjust_layer, inputs)


def _atom_layer(n_features: int) -> _Residual:
    linear = nn.Linear(n_features, n_features)
    nn.init.xavier_normal_(linear.weight)
    return _Residual(linear, n_features, n_features)


class Hipnn(nn.Module):
    """HIP-NN: residual blocks of one interaction and some atom layers, with a linear energy head on each.

    `blocks` has the state-dict keys of hippynn's `Hipnn`, and `heads` those of its `HEnergy.layers`.
    `reference_energies` holds one energy per element, which is added to every atom's and stays float64. `elements`
    holds the atomic numbers in that order, and `cutoff` is how far a list for `pairs=` must reach.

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

    elements: Tensor
    reference_energies: Tensor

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
        super().__init__()
        numbers = [as_count("each of elements", element, least=0) for element in elements]
        if not numbers or len(set(numbers)) != len(numbers):
            raise ValueError(f"elements must hold distinct atomic numbers, at least one; got {numbers}")
        n_features = as_count("n_features", n_features)
        n_interactions = as_count("n_interactions", n_interactions)
        n_atom_layers = as_count("n_atom_layers", n_atom_layers, least=0)
        self.cutoff = float(cutoff)
        interaction_options: dict[str, Any] = {
            "cutoff": self.cutoff,
            "n_sensitivities": as_count("n_sensitivities", n_sensitivities),
            "tensor_order": as_count("tensor_order", tensor_order, least=0),
            "soft_min": float(soft_min),
            "soft_max": None if soft_max is None else float(soft_max),
        }
        # The smoothing is not among these, since the state dict holds it.
        self._arguments = {
            "elements": numbers,
            "n_features": n_features,
            "n_interactions": n_interactions,
            "n_atom_layers": n_atom_layers,
            **interaction_options,
        }
        self.register_buffer("elements", torch.tensor(numbers))
        self.register_buffer("reference_energies", torch.zeros(len(numbers), dtype=torch.float64))

        self.blocks = nn.ModuleList()
        self.heads = nn.ModuleList([nn.Linear(len(numbers), 1, bias=False)])
        nn.init.zeros_(self.heads.get_parameter("0.weight"))  # It corrects the reference energies.
        for width in [len(numbers)] + [n_features] * (n_interactions - 1):
            layer = HipnnInteraction(width, n_features, smoothing=smoothing, **interaction_options)
            interaction = _Residual(layer, width, n_features)
            self.blocks.append(nn.ModuleList([interaction, *(_atom_layer(n_features) for _ in range(n_atom_layers))]))
            self.heads.append(nn.Linear(n_features, 1))

    def forward(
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
    ) -> Prediction:
        """Takes atomic numbers, and the rest as `neighbor_list` does. An atom with a negative number is padding.

        Positions and cell may be float64 for a float32 model. Their differences are then taken before any rounding, so
        that the error does not depend on where the atoms are, and forces and stress are float64.

        With `pairs` there is no search, `pbc` is not used, and nothing is read from the device: a fault then turns
        results to NaN, and the prediction's `check()` raises it.
        """
        weight = next(self.heads.parameters())
        _check_atoms(numbers, positions, weight)
        one_hot = numbers.unsqueeze(1) == self.elements
        real = numbers >= 0
        unknown = (real & ~one_hot.any(1)).unsqueeze(1)
        if pairs is None:
            if unknown.any():
                known, other = self.elements.tolist(), numbers[unknown[:, 0]].unique().tolist()
                raise ValueError(f"numbers must hold only the model's elements, {known}; got {other}")
            pairs = neighbor_list(positions, self.cutoff, cell, pbc, batch, mask=real)
            status, with_padding = pairs.status, None
        else:
            status = _faults_of(pairs, batch) | unknown.any().int() * UNKNOWN_ELEMENT
            unknown = unknown | (status & OTHER_BATCH != 0)
            with_padding = _pairs_with_padding(pairs, real)
        features = one_hot.to(weight.dtype).masked_fill(unknown, torch.nan)
        references = (one_hot * self.reference_energies).sum(1)

        def vectors_of(positions: Tensor) -> Tensor:
            vectors = pair_vectors(positions, pairs, cell)
            # Pairs with a padding atom are moved beyond the cutoff, where they have no weight and no gradient.
            return vectors if with_padding is None else vectors.masked_fill(with_padding.unsqueeze(1), self.cutoff)

        def atom_energies(vectors: Tensor) -> Tensor:
            learned = self._learned_energies(features, vectors.to(weight.dtype), pairs)
            return learned.where(real, 0).double() + references

        return predict(vectors_of, atom_energies, positions, cell, pairs, status, forces=forces, stress=stress)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the architecture and the weights. A failure leaves an older file as it was."""
        state = {name: value.cpu() if isinstance(value, Tensor) else value for name, value in self.state_dict().items()}
        save_stored(path, _FORMAT, _VERSION, {"arguments": self._arguments, "state": state})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads what `save` wrote, onto the CPU and in the dtype that it had."""
        stored = load_stored(path, _FORMAT, _VERSION)
        model = cls(**stored["arguments"])
        model.load_state_dict(stored["state"], assign=True)
        return model

    def _learned_energies(self, features: Tensor, vectors: Tensor, pairs: Pairs) -> Tensor:
        first_head, *heads = self.heads
        energies: Tensor = first_head(features)
        for block, head in zip(self.blocks, heads, strict=True):
            interaction, *atom_layers = cast(nn.ModuleList, block)
            features = interaction(features, vectors, pairs)
            for layer in atom_layers:
                features = layer(features)
            energies = energies + head(features)
        return energies.squeeze(1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # float() and to(dtype) would round the reference energies.
        references = self.reference_energies
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.reference_energies.dtype != torch.float64:
            self.reference_energies = references.to(self.reference_energies.device)
        return self


def _check_atoms(numbers: Tensor, positions: Tensor, weight: Tensor) -> None:
    expect_type("numbers", numbers, Tensor)
    if numbers.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"numbers must be int32 or int64; got {numbers.dtype}")
    if numbers.dim() != 1:
        raise ValueError(f"numbers must have one dimension; got shape {tuple(numbers.shape)}")
    expect_type("positions", positions, Tensor)
    if positions.shape != (numbers.shape[0], 3):
        raise ValueError(
            f"positions must have shape ({numbers.shape[0]}, 3), like numbers; got {tuple(positions.shape)}"
        )
    if positions.dtype not in (weight.dtype, torch.float64):
        raise TypeError(f"positions must have the model's dtype, {weight.dtype}, or be float64; got {positions.dtype}")
    if positions.device != weight.device or numbers.device != weight.device:
        given = f"{numbers.device} and {positions.device}"
        raise ValueError(f"numbers and positions must be on the model's device, {weight.device}; got {given}")


def _pairs_with_padding(pairs: Pairs, real: Tensor) -> Tensor:
    """Which pairs hold a padding atom. Indices of −1 or out of range read an extra entry, which is False."""
    n_atoms = real.shape[0]
    padding = nn.functional.pad(~real, (0, 1))
    own = pairs._tensors
    return padding[own["first"].clamp(-1, n_atoms)] | padding[own["second"].clamp(-1, n_atoms)]


def _faults_of(pairs: Pairs, batch: Tensor | None) -> Tensor:
    expect_type("pairs", pairs, Pairs)
    if pairs.n_centers != pairs.n_atoms:
        raise ValueError(f"pairs must have no ghost atoms; got {pairs.n_centers} centers among {pairs.n_atoms} atoms")
    if batch is None:
        return pairs.status
    own_batch = pairs._tensors.get("batch")
    if own_batch is None or own_batch.shape != batch.shape:
        raise ValueError("pairs must have been made with this batch: pass batch and n_systems to Pairs")
    return pairs.status | (own_batch != batch).any().int() * OTHER_BATCH
