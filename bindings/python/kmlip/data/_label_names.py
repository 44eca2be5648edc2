"""Finds which of a frame's values are its energy, forces and stress."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kmlip.data._options import NO_LABEL, ReadOptions

Labels = Mapping[str, NDArray[Any]]

# The words of a usual name, such as REF_energy or wb97x_dz.forces. The first is the standard name.
_WORDS = {
    "energy": ("energy", "energies", "toten", "etot", "epot"),
    "force": ("forces", "force"),
    "stress": ("stress", "stresses"),
    "virial": ("virial", "virials"),
}
_LETTERS = {"energy": ("e", "t"), "force": ("f",)}  # MD17's and hippynn's names. Only array files use them.
_OTHER_QUANTITIES = {"kinetic", "fermi", "spread", "std", "var", "variance", "error", "weight", "sigma", "mask", "per"}
_OTHER_QUANTITIES |= {"homo", "lumo", "gap", "hull", "formation", "zpe", "zero", "cutoff", "excitation", "ionization"}
_OTHER_VECTORS = re.compile(r"momenta|vel|pos|mag|spin|dipole|move|mask|fix|disp|field|select|polar|cell|lattice")


class LabelNames(NamedTuple):
    energy: str
    force: str | None
    stress: str | None
    virial: str | None
    config_type: str | None
    passed_over: frozenset[str]  # Other names that would have fitted.


def label_names(labels: Labels, n_atoms: int, options: ReadOptions, with_letters: bool) -> LabelNames:
    """Raises ValueError if the energy is missing, or if a label could be any of several."""
    fitting = {meaning: _fitting(labels, meaning, n_atoms, with_letters) for meaning in _WORDS}
    candidates = dict(fitting)

    def choose(meaning: str, key: str | None) -> str | None:
        if key == NO_LABEL and meaning != "energy":
            return None
        if key is None:
            others = set(fitting[meaning]) - set(candidates[meaning])
            return _only_one(
                {name: labels[name] for name in labels if name not in others}, meaning, candidates[meaning]
            )
        name = _spelling_of(key, labels)
        if name is None and (meaning == "energy" or (fitting[meaning] and n_atoms > 1)):
            raise ValueError(_missing(f"the {meaning} label {key!r} is missing", meaning, labels))
        return name

    energy = choose("energy", options.energy_key)
    if energy is None:
        raise ValueError(_missing("the energy label is missing", "energy", labels))
    candidates |= _of_one_method(fitting, ["force"], energy, None)
    force = choose("force", options.force_key)
    candidates |= _of_one_method(fitting, ["stress", "virial"], force or energy, force)
    stress = choose("stress", options.stress_key) if options.virial_key is None else None
    virial = choose("virial", options.virial_key) if options.stress_key is None else None
    if force is None and options.force_key is None and n_atoms > 1:
        tensors = {*fitting["stress"], *fitting["virial"]}
        vectors = [name for name, values in labels.items() if _has_shape(values, "force", n_atoms)]
        if unknown := [name for name in vectors if name not in tensors and not _OTHER_VECTORS.search(name.lower())]:
            raise ValueError(
                f"no force label has a usual name, but it could be {' or '.join(unknown)}. "
                f"Name it with --force-key, or give --force-key {NO_LABEL}"
            )
    if stress is None and virial is None and options.stress_key is None and options.virial_key is None:
        _expect_no_damaged_tensor(labels, n_atoms)
    others = {name for meaning in _WORDS for name in fitting[meaning]} - {energy, force, stress, virial}
    others = {name for name in others if _free_form(name) != energy.lower()}
    return LabelNames(energy, force, stress, virial, _spelling_of("config_type", labels), frozenset(others))


def is_usual(name: str, meaning: str, with_letters: bool) -> bool:
    words = _words_of(name)
    has_word = bool(words & set(_WORDS[meaning])) or (with_letters and name.lower() in _LETTERS.get(meaning, ()))
    return has_word and not words & _OTHER_QUANTITIES


def is_gradient(name: str) -> bool:
    """Whether a force label holds the gradient of the energy, which is minus the force."""
    words = _words_of(name)
    return bool(words & {"grad", "grads", "gradient", "gradients"}) and not words & {"neg", "negative", "minus"}


def _words_of(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _method_of(name: str) -> set[str]:
    """The words that tell one calculation's labels from another's, such as REF or pbe."""
    return _words_of(name).difference(*_WORDS.values(), {"free", "total", "tot", "potential"})


def _of_one_method(
    fitting: Mapping[str, list[str]], meanings: list[str], leader: str, force: str | None
) -> dict[str, list[str]]:
    """The names that go with `leader`, or else all but those that go with forces that were passed over."""
    own = {
        meaning: [name for name in fitting[meaning] if _method_of(name) == _method_of(leader)] for meaning in meanings
    }
    if any(own.values()):
        return own
    foreign = [_method_of(name) for name in fitting["force"] if force not in (None, name)]
    return {meaning: [name for name in fitting[meaning] if _method_of(name) not in foreign] for meaning in meanings}


def _expect_no_damaged_tensor(labels: Labels, n_atoms: int) -> None:
    for name, values in labels.items():
        if values.ndim > 2 or not (is_usual(name, "stress", False) or is_usual(name, "virial", False)):
            continue
        is_text = values.dtype.kind == "U"
        count = len(str(values[0]).split()) if is_text else values[0].size
        if count in (6, 9) if is_text else count > 3 and count not in (6, 9, n_atoms):
            raise ValueError(f"{name} must hold 6 or 9 numbers; got {str(values[0])[:60]!r}")


def _only_one(labels: Labels, meaning: str, fitting: list[str]) -> str | None:
    """The standard name wins. Forces are the gradient of the free energy, so that goes before the energy."""
    for standard in ("free_energy", "energy") if meaning == "energy" else _WORDS[meaning][:1]:
        if name := _spelling_of(standard, labels):
            return name
    if "energies" in fitting and meaning == "energy":  # The standard name in arrays, beside rMD17's old_energies.
        return "energies"
    lower = {name.lower() for name in fitting}
    fitting = [name for name in fitting if _free_form(name) not in lower - {name.lower()}]
    if len(fitting) > 1:
        raise ValueError(f"the {meaning} label could be {' or '.join(sorted(fitting))}. Name it with --{meaning}-key")
    return fitting[0] if fitting else None


def _free_form(name: str) -> str:
    return name.lower().replace("energy", "free_energy")


def _fitting(labels: Labels, meaning: str, n_atoms: int, with_letters: bool) -> list[str]:
    names = [name for name in labels if is_usual(name, meaning, with_letters)]
    # Forces may be flat. Transposed ones count too, so that their shape is refused.
    forms = ((3 * n_atoms,), (3, n_atoms)) if meaning == "force" else ()
    names = [name for name in names if _has_shape(labels[name], meaning, n_atoms) or labels[name].shape[1:] in forms]
    # For a lone atom, an energy per atom has the size of a total.
    return [name for name in names if labels[name].ndim == 1] or names


def _has_shape(values: NDArray[Any], meaning: str, n_atoms: int) -> bool:
    shape = values.shape[1:]
    if meaning == "energy":
        return values.dtype.kind in "fiu" and math.prod(shape) == 1
    if meaning == "force":
        return values.dtype.kind in "fiu" and shape == (n_atoms, 3)
    return values.dtype.kind in "fiu" and shape in ((6,), (9,), (3, 3), (1, 6), (1, 9), (1, 3, 3))


def _spelling_of(key: str, labels: Labels) -> str | None:
    spellings = [name for name in labels if name.lower() == key.lower()]
    return key if key in labels else spellings[0] if len(spellings) == 1 else None


def _missing(what: str, meaning: str, labels: Labels) -> str:
    return f"{what}; the frame has {', '.join(sorted(labels)) or 'no labels'}. Name it with --{meaning}-key"
