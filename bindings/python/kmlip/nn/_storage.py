"""The file that a model is saved in: its class, its constructor's arguments and its state dict."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch

_FORMAT, _VERSION = "kmlip.nn.Hipnn", 1


def save_model(path: str | os.PathLike[str], arguments: dict[str, Any], model: torch.nn.Module) -> None:
    target = Path(path)
    state = {
        name: value.cpu() if isinstance(value, torch.Tensor) else value for name, value in model.state_dict().items()
    }
    # Written beside the target and then renamed, so that a failure leaves an older file whole.
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            torch.save({"format": _FORMAT, "version": _VERSION, "arguments": arguments, "state": state}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    with Path(path).open("rb") as file:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
            raise ValueError(f"{path} is not a saved {_FORMAT}, or it is damaged") from error
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a saved {_FORMAT}")
    if stored["version"] != _VERSION:
        raise ValueError(
            f"{path} has format {stored['version']}, and this kmlip reads format {_VERSION}. Upgrade kmlip."
        )
    return stored["arguments"], stored["state"]
