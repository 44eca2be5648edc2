"""What all of kmlip's potentials share: the call, the reference energies, the core, and saving."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from kmlip._base.library import is_traced
from kmlip._base.record import expect_type
from kmlip._base.storage import AnyPath
from kmlip._ops.neighbors.arguments import Periodicity
from kmlip._ops.neighbors.pair_list import neighbor_list, pair_vectors
from kmlip._ops.pairs import Pairs
from kmlip.nn._core import ZblCore
from kmlip.nn._interaction import as_count
from kmlip.nn._model_files import read_model, write_model
from kmlip.nn._prediction import OTHER_BATCH, UNKNOWN_ELEMENT, Prediction, predict


class Surroundings(NamedTuple):
    """What a network gets."""

    one_hot: Tensor  # (atoms, elements) in the model's dtype: zeros for padding, and NaN after a fault.
    vectors: Tensor
    pairs: Pairs
    may_read: bool  # Whether values may decide shapes and branches, which a GPU graph or a tracer forbids.


class Model(nn.Module):
    """An atom's energy is its element's reference energy, plus a learned energy, plus its share of the core.

    Attributes:
        elements: The atomic numbers, in the order given.
        reference_energies: One energy for each element. It stays float64.
        cutoff: How far a list for `pairs=` must reach.
        core: The repulsion at short range that training adds, or None.
    """

    kind: ClassVar[str]  # The name under which it is saved.
    elements: Tensor
    reference_energies: Tensor

    def __init__(self, elements: Iterable[int], cutoff: float) -> None:
        super().__init__()
        numbers = [as_count("each of elements", element, least=0) for element in elements]
        if not numbers or len(set(numbers)) != len(numbers):
            raise ValueError(f"elements must hold distinct atomic numbers, at least one; got {numbers}")
        self.cutoff = float(cutoff)
        self.core: ZblCore | None = None
        self._arguments: dict[str, Any] = {"elements": numbers, "cutoff": self.cutoff}
        self.register_buffer("elements", torch.tensor(numbers))
        self.register_buffer("reference_energies", torch.zeros(len(numbers), dtype=torch.float64))

    @property
    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments: `type(model)(**model.architecture)` loads this model's state dict."""
        return copy.deepcopy(self._arguments)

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
        return self._predict(self._learned_energies, numbers, positions, cell, pbc, batch, pairs, forces, stress)

    def with_elements(self, elements: Iterable[int]) -> Self:
        """A copy that also knows these elements, untrained. Its results for the earlier elements stay the same."""
        known = self.elements.tolist()
        added = [number for number in dict.fromkeys(map(int, elements)) if number not in known]
        if not added:
            return copy.deepcopy(self)
        wider = type(self)(**self._architecture_with(added)).to(next(self.parameters()))
        with torch.no_grad():
            wider.reference_energies[: len(known)] = self.reference_energies
            wider._copy_weights_of(self)
        if self.core is not None:
            wider.core = ZblCore(nn.functional.pad(self.core.shortest, (0, len(added), 0, len(added))))
        return wider

    def save(self, path: AnyPath) -> None:
        """Writes the architecture and the weights. A failure leaves an older file as it was."""
        write_model(path, self.kind, self._contents())

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Reads what `save` wrote, onto the CPU and in the dtype that it had."""
        return cls._of(read_model(path, cls.kind))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.architecture.items())

    def _learned_energies(self, atoms: Surroundings) -> Tensor:
        raise NotImplementedError

    def _shift_learned_energies(self, shifts: Tensor) -> None:
        """Adds a constant for each element to the weights that give the learned energies."""
        raise NotImplementedError

    def _copy_weights_of(self, narrower: Self) -> None:
        """Copies the weights of a model whose elements are the first of these."""
        raise NotImplementedError

    def _architecture_with(self, added: list[int]) -> dict[str, Any]:
        return self.architecture | {"elements": self.elements.tolist() + added}

    def _contents(self) -> dict[str, Any]:
        state = {name: value.cpu() if isinstance(value, Tensor) else value for name, value in self.state_dict().items()}
        return {"arguments": self.architecture, "state": state}

    @classmethod
    def _of(cls, contents: dict[str, Any]) -> Self:
        model = cls(**contents["arguments"])
        model.load_state_dict(contents["state"], assign=True)
        return model

    def _predict(
        self,
        network: Callable[[Surroundings], Tensor],
        numbers: Tensor,
        positions: Tensor,
        cell: Tensor | None,
        pbc: Periodicity | None,
        batch: Tensor | None,
        pairs: Pairs | None,
        forces: bool,
        stress: bool,
    ) -> Prediction:
        weight = next(self.parameters())
        _check_atoms(numbers, positions, weight)
        one_hot = numbers.unsqueeze(1) == self.elements
        real = numbers >= 0
        unknown = (real & ~one_hot.any(1)).unsqueeze(1)
        may_read = (pairs is None or positions.is_cpu) and not is_traced()
        if pairs is None:
            if unknown.any():
                known, other = self.elements.tolist(), numbers[unknown[:, 0]].unique().tolist()
                raise ValueError(f"numbers must hold only the model's elements, {known}; got {other}")
            pairs = neighbor_list(positions, self.cutoff, cell, pbc, batch, mask=real)
            status, with_padding = pairs.status, None
        else:
            status = _faults_of(pairs, batch) | unknown.any().int() * UNKNOWN_ELEMENT
            unknown = unknown | (status & OTHER_BATCH != 0)
            first, second = pairs._at_both_ends(~real)
            with_padding = first | second
        features = one_hot.to(weight.dtype).masked_fill(unknown, torch.nan)
        references = (one_hot * self.reference_energies).sum(1)

        def vectors_of(positions: Tensor) -> Tensor:
            vectors = pair_vectors(positions, pairs, cell)
            # Pairs with a padding atom are moved beyond the cutoff, where they have no weight and no gradient.
            return vectors if with_padding is None else vectors.masked_fill(with_padding.unsqueeze(1), self.cutoff)

        def atom_energies(vectors: Tensor) -> Tensor:
            vectors, repulsion = vectors.to(weight.dtype), None
            if self.core is not None and not self.core.is_bypassed:
                vectors, repulsion = self.core(self.elements, features.argmax(1), vectors, pairs, may_read)
            learned = network(Surroundings(features, vectors, pairs, may_read))
            return (learned if repulsion is None else learned + repulsion).where(real, 0).double() + references

        return predict(vectors_of, atom_energies, positions, cell, pairs, status, forces=forces, stress=stress)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        # The core belongs to the state, so that a newly constructed model loads that of a trained one.
        if self.core is None and prefix + "core.shortest" in state_dict:
            self.core = ZblCore(next(self.parameters()).new_zeros(2 * self.elements.shape))
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # float() and to(dtype) would round the reference energies.
        references = self.reference_energies
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.reference_energies.dtype != torch.float64:
            self.reference_energies = references.to(self.reference_energies.device)
        return self


def copy_corner(wider: Tensor, narrower: Tensor) -> None:
    """Copies a tensor into the leading entries of one that may be larger along any axis."""
    wider[tuple(map(slice, narrower.shape))] = narrower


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
