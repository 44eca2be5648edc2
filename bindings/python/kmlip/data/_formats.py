"""Finds a file's format, and reads it as blocks."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import ase.db
import ase.io
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, get_compression, ioformats

from kmlip.data._array_files import deepmd_blocks, deepmd_systems, hdf5_blocks, npz_blocks
from kmlip.data._block import Block, block_of
from kmlip.data._errors import DataError, FrameError
from kmlip.data._options import Units
from kmlip.data._xyz import xyz_frames

_ARRAY_READERS: dict[str, Callable[[Path], Iterator[Block]]] = {
    "npz": npz_blocks,
    "hdf5": hdf5_blocks,
    "deepmd": deepmd_blocks,
}
# These suffixes go before ASE's patterns, by which any name with OUTCAR or CONFIG in it is that program's file.
_FORMAT_OF_SUFFIX = {".xyz": "extxyz", ".extxyz": "extxyz", ".traj": "traj", ".db": "db", ".aselmdb": "db"}
_FORMAT_OF_SUFFIX |= {".npz": "npz", ".h5": "hdf5", ".hdf5": "hdf5", ".cif": "cif", ".pdb": "proteindatabank"}
# These hold numbers as the user gave them. ASE converts all others from their program's units.
_WITHOUT_UNITS = {"extxyz", "xyz", "traj", "db", "json", "bundletrajectory"}


def blocks_in(path: Path, file_format: str | None) -> Iterator[Block]:
    """Raises DataError with the name of the file, and the frame that the reader had come to."""
    if not path.exists():
        raise DataError(f"{path} does not exist")
    n_frames = 0
    if path.is_dir() or path.stat().st_size:
        kind = _format_of(path, file_format)
        try:
            for block in _read(path, kind):
                yield block
                n_frames += len(block.positions)
        except ModuleNotFoundError as error:
            raise DataError(f"reading {path} needs the package {str(error.name).partition('.')[0]}") from error
        except Exception as error:  # The readers raise many kinds of error.
            unread = f"it cannot be read as {kind} ({type(error).__name__}: {error})"
            raise DataError(f"{path}, frame {n_frames}: {error if type(error) is ValueError else unread}") from error
    if not n_frames:
        raise DataError(f"{path} holds no frames")


@contextlib.contextmanager
def naming_faults(name: object) -> Iterator[None]:
    try:
        yield
    except FrameError as error:
        raise DataError(f"{name}, frame {error.frame}: {error}") from None


def _format_of(path: Path, given: str | None) -> str:
    readable = {*_ARRAY_READERS, *(name for name, entry in ioformats.items())}
    if given is not None:
        if given not in readable:
            raise DataError(
                f"--format must be {', '.join(_ARRAY_READERS)} or one of `ase info --formats`; got {given!r}"
            )
        return given
    if path.is_dir() and deepmd_systems(path):
        return "deepmd"
    suffix = Path(get_compression(path.name)[0]).suffix.lower()
    if suffix in _FORMAT_OF_SUFFIX and not path.is_dir():
        return _FORMAT_OF_SUFFIX[suffix]
    with contextlib.suppress(UnknownFileTypeError):
        # An absolute path, because ASE takes some relative names for the addresses of database servers.
        kind = filetype(str(path.absolute()))
        if suffix == ".json" and not kind.endswith("json"):
            return "json"
        if kind in readable and (kind != "bundletrajectory" or any(path.glob("metadata*"))):
            return kind
    if path.is_dir():
        raise DataError(f"{path} is a folder with no DeePMD system in it; name its files")
    raise DataError(f"the format of {path} is not known; name it with --format, such as --format extxyz")


def _read(path: Path, kind: str) -> Iterator[Block]:
    if kind in _ARRAY_READERS:
        yield from _ARRAY_READERS[kind](path)
        return
    if kind in ("xyz", "extxyz"):
        frames = xyz_frames(path)
    elif kind in ("db", "json"):
        frames = _rows(path, "aselmdb" if path.suffix == ".aselmdb" else kind)
    else:
        frames = ase.io.iread(path.absolute(), ":", format=kind, do_not_split_by_at_sign=True)
    units = Units(is_fixed=kind not in _WITHOUT_UNITS)
    for atoms in frames:
        yield block_of(atoms, units)


def _rows(path: Path, kind: str) -> Iterator[Atoms]:
    """ASE's own reader leaves out a row's key-value pairs and data."""
    with ase.db.connect(path.absolute(), kind, serial=True, use_lock_file=False) as database:
        for row in database.select():
            atoms = row.toatoms()
            atoms.info.update(row.data, **row.key_value_pairs)
            yield atoms
