"""The settings that decide a run's result."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field

from ase.data import atomic_numbers, chemical_symbols

from kmlip.data import DataError, Frames

_ATOMS_PER_BATCH, _BATCH_SIZES = 150, (1, 20)


@dataclass
class Settings:
    """The keywords of `fit`, which a checkpoint keeps.

    Attributes:
        batch_size: Frames over all ranks. By default, as many as hold about 150 atoms.
        learning_rate: The peak, between a short warm-up and a cosine decay.
        interaction_rate: The share of that rate at which the `int_weights` of HIP-NN's interactions learn. A message
            sums them over all neighbours, so at the full rate they would change it the most by far.
        beta2: How slowly Adam forgets the squares of the gradients.
        energy_weight, stress_weight: The loss is the RMSE of the forces, plus these times the RMSEs of the energy per
            atom and of the stress.
        valid_share: The share of the frames that is held out where no validation frames are given.
        reference_energies: Energies of isolated atoms in eV, by symbol or atomic number. They go before the data's.
        exact_isolated_atoms: Whether the isolated atoms of the data are met exactly, or count as ordinary frames.
        core: Whether a model of kmlip's gets a ZBL core.
        keep_best: Whether the weights that are best on the validation frames are kept, or the last.
    """

    steps: int = 20_000
    batch_size: int | None = None
    learning_rate: float = 0.01
    interaction_rate: float = 0.3
    beta2: float = 0.99
    energy_weight: float = 0.2
    stress_weight: float = 1.0
    seed: int = 0
    valid_share: float = 0.05
    reference_energies: Mapping[str | int, float] = field(default_factory=dict)
    exact_isolated_atoms: bool = True
    core: bool = True
    keep_best: bool = True

    def __post_init__(self) -> None:
        # Plain numbers, since a checkpoint with a NumPy number would not load with weights_only=True.
        self.steps, self.seed = operator.index(self.steps), operator.index(self.seed)
        self.batch_size = None if self.batch_size is None else operator.index(self.batch_size)
        for name in ("learning_rate", "interaction_rate", "beta2", "energy_weight", "stress_weight", "valid_share"):
            setattr(self, name, float(getattr(self, name)))
        for name in ("exact_isolated_atoms", "core", "keep_best"):
            setattr(self, name, bool(getattr(self, name)))
        self.reference_energies = {_symbol_of(key): float(value) for key, value in self.reference_energies.items()}
        demands = {
            "steps": ("at least 1", self.steps > 0),
            "batch_size": ("at least 1", self.batch_size is None or self.batch_size > 0),
            "learning_rate": ("positive and finite", 0 < self.learning_rate < math.inf),
            "interaction_rate": ("positive and finite", 0 < self.interaction_rate < math.inf),
            "beta2": ("from 0 to below 1", 0 <= self.beta2 < 1),
            "energy_weight": ("finite and not negative", 0 <= self.energy_weight < math.inf),
            "stress_weight": ("finite and not negative", 0 <= self.stress_weight < math.inf),
            "valid_share": ("from 0 to below 1", 0 <= self.valid_share < 1),
            "reference_energies": ("finite", all(map(math.isfinite, self.reference_energies.values()))),
        }
        for name, (demand, is_met) in demands.items():
            if not is_met:
                raise DataError(f"{name} must be {demand}; got {getattr(self, name)}")


def usual_batch_size(frames: Frames, n_ranks: int) -> int:
    least, most = _BATCH_SIZES
    return max(min(round(_ATOMS_PER_BATCH / float(frames.sizes.mean())), most), least, n_ranks)


def _symbol_of(element: str | int) -> str:
    if element in atomic_numbers:
        return str(element)
    if element not in range(len(chemical_symbols)):
        raise DataError(f"the reference energies must be given by element; got {element!r}")
    return str(chemical_symbols[int(element)])
