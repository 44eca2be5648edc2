"""Warns when a package is not the tested release, since the adapters depend on its private parts."""

import contextlib
import importlib
import warnings
from collections.abc import Iterator

TESTED = {
    "deepmd": "3.2.0",
    "hippynn": "0.1.3",
    "mace": "0.3.17",
    "nequip": "0.19.1",
    "sevenn": "0.13.0",
    "torchani": "2.9.0",
}


@contextlib.contextmanager
def adapting(package: str, depth: int = 1) -> Iterator[None]:
    """Wraps code that patches a package. With an untested release it warns, or raises ImportError if the code fails.

    `depth` counts kmlip's functions between the user's call and this one.
    """
    found = getattr(importlib.import_module(package), "__version__", "of an unknown version")
    if found == TESTED[package]:
        yield
        return
    note = f"kmlip was tested with {package} {TESTED[package]}, and this is {package} {found}"
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise ImportError(f"{note}, which it cannot adapt: {error}") from error
    warnings.warn(f"{note}. Compare a result with and without the adapter.", stacklevel=3 + depth)
