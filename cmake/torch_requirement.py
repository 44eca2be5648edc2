"""Tells scikit-build-core which torch the package needs. Its libraries load under one minor version alone."""

from collections.abc import Mapping
from importlib import metadata


def dynamic_metadata(field: str, settings: Mapping[str, str]) -> list[str]:
    try:
        major, minor, *_ = metadata.version("torch").split(".")
    except metadata.PackageNotFoundError:  # Without torch this is no build: a tool only wants the metadata.
        return ["torch>=2.11"]
    return [f"torch=={major}.{minor}.*"]
