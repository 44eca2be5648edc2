"""Keeps the table of large files on disk, so that the next start and the other ranks only map it into memory."""

import contextlib
import hashlib
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from kmlip._base.storage import load_stored, replacing, write_stored
from kmlip.data._array_files import files_under
from kmlip.data._frames import Arrays, Source, Table
from kmlip.data._options import ReadOptions

_FORMAT, _VERSION = "kmlip.data.cache", 1
_LEAST_BYTES = 2**22  # Smaller files are read in a second or two.


def cached(paths: Sequence[Path], options: ReadOptions, read: Callable[[], Table]) -> Table:
    """There is one entry for a list of paths and its options. It is replaced when a file changes."""
    stamps = _stamps_of([path.resolve() for path in paths])
    if sum(size for _, size, *_ in stamps) < _LEAST_BYTES:
        return read()
    key = repr(([str(path.resolve()) for path in paths], options))
    entry = _folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.pt"
    facts = repr((stamps, _digest_of_the_readers()))
    if table := _load(entry, facts, paths):
        return table
    with contextlib.ExitStack() as stack:
        # With the lock, one rank reads while the others wait. Without it each reads, which is only slower.
        with contextlib.suppress(OSError, NotImplementedError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(entry.with_suffix(".lock")))
        if table := _load(entry, facts, paths):
            return table
        table = read()
        try:
            _save(entry, facts, table)
        except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError.
            warnings.warn(f"The frames are not cached, so set KMLIP_CACHE_DIR to another folder: {error}", stacklevel=3)
        return table


def _folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return Path(os.environ.get("KMLIP_CACHE_DIR") or home / "kmlip") / "frames"


def _stamps_of(paths: Sequence[Path]) -> list[tuple[str, int, int, int]]:
    """No program can set a file's ctime back, as `cp -p` does with its mtime. SQLite writes to -wal first."""
    members = (files_under(path) if path.is_dir() else [path, Path(f"{path}-wal")] for path in paths)
    found = [(str(file), file.stat()) for files in members for file in files if file.is_file()]
    return [(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in found]


def _digest_of_the_readers() -> str:
    """Another release may read the same file differently."""
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    ).hexdigest()


def _save(entry: Path, facts: str, table: Table) -> None:
    def packed(values: NDArray[Any]) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(values if values.flags.writeable else values[:1].copy()), len(values)

    contents = {
        "facts": facts,
        "arrays": [packed(values) for values in (*table.arrays, table.config_type, table.shortest)],
        "config_types": table.config_types,
        "sources": [tuple(source) for source in table.sources],
        "digest": table.digest,
    }
    with replacing(entry) as file:
        write_stored(file, _FORMAT, _VERSION, contents)


def _load(entry: Path, facts: str, paths: Sequence[Path]) -> Table | None:
    try:
        stored = load_stored(entry, _FORMAT, {_FORMAT: _VERSION}, mmap=True)
    except (OSError, ValueError):
        return None
    if stored["facts"] != facts:
        return None
    *arrays, config_type, shortest = (
        np.broadcast_to(values.numpy(), (length, *values.shape[1:])) for values, length in stored["arrays"]
    )
    sources = [Source(str(path), *rest) for path, (_, *rest) in zip(paths, stored["sources"], strict=True)]
    return Table(Arrays(*arrays), config_type, stored["config_types"], sources, shortest, stored["digest"])
