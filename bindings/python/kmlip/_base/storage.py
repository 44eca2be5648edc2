"""Writes files atomically, and saves and loads tensors together with their format, version and checksums."""

import io
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config as serialization

AnyPath = str | os.PathLike[str]

_FOLDER_ATTRIBUTE = 0x10


def write_whole(path: AnyPath, contents: bytes | memoryview) -> None:
    """Replaces the file atomically, so a failure leaves the old one intact. Keeps its mode, and follows a symlink."""
    target = Path(os.path.realpath(path))
    try:
        if Path(path).exists() and not target.is_file():
            Path(path).write_bytes(contents)  # A device or a pipe, which must not be replaced.
        else:
            _write_and_rename(target, contents)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _write_and_rename(target: Path, contents: bytes | memoryview) -> None:
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())  # Otherwise a crash could keep the rename and lose the contents.
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def save_stored(path: AnyPath, kind: str, version: int, contents: dict[str, Any]) -> None:
    # Save to memory first, because torch.save reports a full disk as an obscure error about its archive.
    buffer = io.BytesIO()
    with serialization.patch({"save.compute_crc32": True}):  # type: ignore[attr-defined]
        torch.save({"format": kind, "version": version, **contents}, buffer)
    write_whole(path, buffer.getbuffer())


def load_stored(path: AnyPath, kind: str, version: int) -> dict[str, Any]:
    """Loads onto the CPU. Raises ValueError if the file is damaged, of another kind, or of another version."""
    with Path(path).open("rb") as file:
        try:
            damaged = _damaged_part(file)
            file.seek(0)
            stored = None if damaged else torch.load(file, map_location="cpu", weights_only=True, mmap=False)
        except Exception as error:  # zipfile and torch.load raise many kinds of error for a broken archive.
            raise ValueError(f"{path} is not a saved {kind}, or it is damaged") from error
    if damaged:
        raise ValueError(f"{path} is damaged: its part {damaged} does not match its checksum")
    if not isinstance(stored, dict) or stored.get("format") != kind:
        raise ValueError(f"{path} is not a saved {kind}")
    if stored.get("version") != version:
        raise ValueError(
            f"{path} has format {stored.get('version')}, and this kmlip reads format {version}. Upgrade kmlip."
        )
    return stored


def _damaged_part(file: io.BufferedReader) -> str | None:
    """The name of a damaged part of the ZIP archive that torch.save wrote, if any. torch.load ignores its checksums."""
    with zipfile.ZipFile(file) as archive:
        for part in archive.infolist():
            # If damage has marked a tensor's part as a folder, torch.load leaves that tensor uninitialised.
            if part.external_attr & _FOLDER_ATTRIBUTE:
                return part.filename
        # An archive has no checksums where torch.serialization.set_crc32_options turned them off.
        return archive.testzip() if any(part.CRC for part in archive.infolist()) else None
