"""Files of tensors that carry their format and version, and are replaced whole or not at all."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch


def save_whole(path: Path, kind: str, version: int, contents: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save({"format": kind, "version": version, **contents}, file)
        file.flush()
        os.fsync(file.fileno())  # Or a node that fails could keep the new name and lose the bytes.
    partial.replace(path)


def load_saved(path: Path | str, kind: str, version: int) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
            raise ValueError(f"{path} is not a saved {kind}, or it is damaged") from error
    if not isinstance(stored, dict) or (stored.get("format"), stored.get("version")) != (kind, version):
        raise ValueError(f"{path} is not a saved {kind} of format {version}")
    return stored
