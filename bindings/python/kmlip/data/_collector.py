"""Gathers the blocks of some files into one table, with little memory besides that table."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from kmlip.data._block import Block
from kmlip.data._errors import DataError
from kmlip.data._formats import naming_faults
from kmlip.data._frames import Arrays, Source, Table
from kmlip.data._geometry import N_NUMBERS, shortest_distances
from kmlip.data._labels import Converter
from kmlip.data._options import NO_LABEL, ReadOptions
from kmlip.data._stress_check import StressSample, sample_of, stress_fault

_ATOMS_PER_CHECK = 2**13
_BYTES_IN_MEMORY = 2**23
_MOST_STRESS_SAMPLES = 100_000


class _Column:
    """A growing array. A long one waits on disk, so that it is never in memory beside the arrays of its source."""

    def __init__(self, file: Any) -> None:
        self._file, self._digest = file, hashlib.sha256()
        self._length = 0
        self._first: NDArray[Any] | None = None
        self._is_constant = True

    def append(self, values: NDArray[Any]) -> None:
        if self._first is None:
            self._first = values[:1].copy()
        data = values.tobytes()
        self._is_constant = self._is_constant and data == self._first.tobytes() * len(values)
        self._length += len(values)
        self._digest.update(data)
        self._file.write(data)

    def digest(self) -> bytes:
        return self._digest.digest()

    def whole(self) -> NDArray[Any]:
        """One value that is repeated, such as the cell of molecules or a label that no frame has, takes no memory."""
        assert self._first is not None
        shape = (self._length, *self._first.shape[1:])
        if self._is_constant:
            return np.broadcast_to(self._first, shape)
        values = np.empty(shape, self._first.dtype)
        self._file.seek(0)
        self._file.readinto(values.data)
        return values


def table_of(files: Iterable[tuple[str, Iterable[Block]]], options: ReadOptions) -> Table:
    with contextlib.ExitStack() as stack:
        temporary = (tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) for _ in range(len(Arrays._fields) + 1))  # noqa: SIM115
        collector = _Collector([_Column(stack.enter_context(file)) for file in temporary], options)
        is_silent = int(os.environ.get("RANK", 0)) > 0
        interval = 0.2 if sys.stderr.isatty() else 10
        progress = tqdm(desc="Reading", unit=" frames", delay=1, mininterval=interval, leave=False, disable=is_silent)
        with progress:
            for name, blocks in files:
                with naming_faults(name):
                    collector.add(name, blocks, progress)
        return collector.table()


class _Collector:
    def __init__(self, columns: list[_Column], options: ReadOptions) -> None:
        self._columns, self._options = columns, options
        self._config_types: dict[str, int] = {}
        self._sources: list[Source] = []
        self._shortest = np.full((N_NUMBERS, N_NUMBERS), np.inf)
        self._meanings_found: set[str] = set()

    def add(self, name: str, blocks: Iterable[Block], progress: "tqdm[Any]") -> None:
        converter = Converter(self._options)
        waiting: list[tuple[Arrays, list[str], NDArray[np.int64]]] = []
        samples = [np.empty((len(StressSample._fields), 0))]
        n_waiting = 0
        for block in blocks:
            waiting.append(converter.convert(block))
            n_waiting += block.numbers.size
            progress.update(len(block.numbers))
            if n_waiting >= _ATOMS_PER_CHECK:
                self._store(waiting, samples)
                waiting, n_waiting = [], 0
        self._store(waiting, samples)
        if not converter.n_taken:
            raise DataError(f"{name} holds no frame with an energy")
        sample = StressSample(*np.concatenate(samples, 1))
        if fault := stress_fault(sample, converter.stress_options(), is_virial=bool(converter.taken("virial"))):
            raise DataError(f"{name}: {fault}")
        self._meanings_found |= {meaning for meaning in ("force", "stress", "virial") if converter.taken(meaning)}
        end = converter.n_taken + (self._sources[-1].end if self._sources else 0)
        self._sources.append(Source(name, end, converter.description()))

    def table(self) -> Table:
        *arrays, config_type = (column.whole() for column in self._columns)
        frames = Arrays(*arrays)
        for meaning in {"force", "stress", "virial"} - self._meanings_found:
            key = getattr(self._options, f"{meaning}_key")
            if key not in (None, NO_LABEL) and frames.sizes.max() > 1:
                names = ", ".join(source.name for source in self._sources)
                raise DataError(
                    f"{names}: no frame has the {meaning} label {key!r}; --{meaning}-key {NO_LABEL} takes none"
                )
        digest = hashlib.sha256(b"".join(column.digest() for column in self._columns[:-1])).hexdigest()
        return Table(frames, config_type, list(self._config_types), self._sources, self._shortest, digest)

    def _store(self, converted: list[tuple[Arrays, list[str], NDArray[np.int64]]], samples: list[NDArray[Any]]) -> None:
        if not any(len(places) for *_, places in converted):
            return
        parts, names, places = zip(*converted, strict=True)
        frames = Arrays.joined(parts)
        np.minimum(self._shortest, shortest_distances(frames, np.concatenate(places)), out=self._shortest)
        if sum(sample.shape[1] for sample in samples) < _MOST_STRESS_SAMPLES and not np.isnan(frames.stress).all():
            samples.append(sample_of(frames))
        known = self._config_types
        config_type = np.array([known.setdefault(name, len(known)) for part in names for name in part], np.int32)
        fields: list[Any] = [*frames, config_type]
        for column, values in zip(self._columns, fields, strict=True):
            column.append(values)
