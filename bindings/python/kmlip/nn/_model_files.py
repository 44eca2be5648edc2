"""The files of models, and the migration of earlier versions."""

from typing import Any

from kmlip._base.storage import AnyPath, load_stored, save_stored

_VERSION = 2
_KINDS = ("kmlip.nn.Hipnn", "kmlip.nn.Ani", "kmlip.nn.DeepPot", "kmlip.nn.Ensemble")
_KINDS_OF_VERSION_1 = {"Ani": "kmlip.nn.Ani", "DeepPot": "kmlip.nn.DeepPot"}


def write_model(path: AnyPath, kind: str, contents: dict[str, Any]) -> None:
    save_stored(path, kind, _VERSION, contents)


def read_model(path: AnyPath, kind: str | None = None) -> dict[str, Any]:
    """Returns the contents in the newest version. Without `kind`, the model may be of any."""
    versions = dict.fromkeys(_KINDS, _VERSION) | dict.fromkeys(_KINDS_OF_VERSION_1, 1)
    stored = load_stored(path, kind or "kmlip model", versions)
    if stored["format"] in _KINDS_OF_VERSION_1:
        state = weights_of_version_1(stored["weights"]) | {"reference_energies": stored["reference_energies"]}
        stored = {"format": _KINDS_OF_VERSION_1[stored["format"]], "arguments": stored["arguments"], "state": state}
    if kind not in (None, stored["format"]):
        raise ValueError(f"{path} is not a saved {kind}, but a {stored['format']}; kmlip.load opens any model")
    return stored


def weights_of_version_1(weights: dict[str, Any]) -> dict[str, Any]:
    """Version 1 repeated DeepPot's statistics for every slot."""
    return {name: value[:, :1].clone() if name in ("davg", "dstd") else value for name, value in weights.items()}
