"""The two ways to make frames."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ase import Atoms
from ase.calculators.calculator import compare_atoms

from kmlip._base.storage import AnyPath
from kmlip.data._block import Block, block_of
from kmlip.data._cache import cached
from kmlip.data._collector import table_of
from kmlip.data._errors import DataError, FrameError
from kmlip.data._formats import blocks_in
from kmlip.data._frames import Frames
from kmlip.data._options import ReadOptions, Units


def read(paths: AnyPath | Iterable[AnyPath], **options: str | None) -> Frames:
    """Reads all that ASE does, DeePMD's folders, ANI's HDF5, and hippynn's and MD17's `.npz`.

    A fault raises DataError, with the file, the frame and the cause. Large files are cached.

    Keyword args:
        energy_key, force_key, stress_key, virial_key: The names of labels that are not found by themselves. "none"
            takes no forces, or no stress.
        energy_unit, length_unit: Those of files whose format does not fix them; by default eV and Å.
        stress_unit: By default the energy unit over the cubed length unit.
        stress_sign: What a positive stress means: "tension", as in ASE and by default, or "compression".
        virial_sign: What a positive virial means: "compression" by default, or "tension".
        format: "deepmd", "hdf5", "npz" or one of ASE's, where the name of a file does not tell.
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not files:
        raise DataError("paths must name at least one file")
    chosen = ReadOptions(**options)
    return Frames(
        cached(files, chosen, lambda: table_of(((str(f), blocks_in(f, chosen.format)) for f in files), chosen))
    )


def from_atoms(frames: Iterable[Atoms], name: str = "the list", **options: str | None) -> Frames:
    """Takes ASE's `Atoms`, with labels in their calculators' results, `info` or `arrays`, and the options of `read`."""
    return Frames(table_of([(name, _blocks_of(frames))], ReadOptions(**options)))


def _blocks_of(frames: Iterable[Atoms]) -> Iterator[Block]:
    for index, atoms in enumerate(frames):
        computed = getattr(atoms.calc, "atoms", None) if getattr(atoms.calc, "results", None) else None
        if computed is not None and {"positions", "numbers", "cell"} & set(compare_atoms(computed, atoms)):
            cure = "Give each frame a calculator of its own, such as a SinglePointCalculator"
            raise FrameError(index, f"its calculator holds the results of other atoms. {cure}")
        yield block_of(atoms, Units())
