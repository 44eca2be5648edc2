"""Adapters for other packages. Each imports its package only when it is used."""

from kmlip.interop import hippynn

__all__ = ["hippynn"]
