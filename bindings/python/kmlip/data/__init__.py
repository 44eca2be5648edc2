"""Reads labelled frames from the files that people have. Everything that it returns is in eV and Å."""

from kmlip.data._demo import demo
from kmlip.data._errors import DataError
from kmlip.data._frames import Batch, Frames
from kmlip.data._reading import from_atoms, read

__all__ = ["Batch", "DataError", "Frames", "demo", "from_atoms", "read"]
