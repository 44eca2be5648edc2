"""Writes files atomically, and saves and loads tensors together with their format, version and checksums."""

import contextlib
import io
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch.utils.serialization import config as serialization

AnyPath = str | os.PathLike[str]

_FOLDER_ATTRIBUTE = 0x10


def write_whole(path: AnyPath, contents: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(contents)


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[io.BufferedWriter]:
    """Replaces the file atomically, so a failure leaves the old one intact. Keeps its mode, and follows a symlink."""
    target = Path(os.path.realpath(path))
    is_special = Path(path).exists() and not target.is_file()  # A device or a pipe, which must not be replaced.
    try:
        with Path(path).open("wb") if is_special else _renamed_when_whole(target) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def _renamed_when_whole(target: Path) -> Iterator[io.BufferedWriter]:
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())  # Otherwise a crash could keep the rename and lose the contents.
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def save_stored(path: AnyPath, kind: str, version: int, contents: dict[str, Any]) -> None:
    # Save to memory first, because torch.save reports a full disk as an obscure error about its archive.
    buffer = io.BytesIO()
    write_stored(buffer, kind, version, contents)
    write_whole(path, buffer.getbuffer())


def write_stored(file: IO[bytes], kind: str, version: int, contents: dict[str, Any]) -> None:
    with serialization.patch({"save.compute_crc32": True}):  # type: ignore[attr-defined]
        torch.save({"format": kind, "version": version, **contents}, file)


def load_stored(path: AnyPath, title: str, versions: Mapping[str, int], *, mmap: bool = False) -> dict[str, Any]:
    """Loads onto the CPU. Raises ValueError if the file is damaged, of another kind, or of a later version.

    Args:
        title: What the messages call such a file.
        versions: The newest version of each kind that the file may have.
    """
    with Path(path).open("rb") as file:
        try:
            damaged = _damaged_part(file)
            file.seek(0)
            source = path if mmap else file
            stored = None if damaged else torch.load(source, map_location="cpu", weights_only=True, mmap=mmap)
        except Exception as error:  # zipfile and torch.load raise many kinds of error for a broken archive.
            raise ValueError(f"{path} is not a saved {title}, or it is damaged") from error
    if damaged:
        raise ValueError(f"{path} is damaged: its part {damaged} does not match its checksum")
    if not isinstance(stored, dict) or stored.get("format") not in list(versions):
        raise ValueError(f"{path} is not a saved {title}")
    newest = versions[stored["format"]]
    if stored.get("version") not in range(1, newest + 1):
        raise ValueError(
            f"{path} has format {stored.get('version')}, and this kmlip reads up to format {newest}. Upgrade kmlip."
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
