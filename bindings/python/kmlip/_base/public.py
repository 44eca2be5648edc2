"""Gives classes their public names, which pickles and exported programs then hold in place of private paths."""

import torch
from torch.utils import _pytree as pytree


def publish(package: str, *classes: type) -> None:
    for cls in classes:
        cls.__module__ = package
        if issubclass(cls, tuple):
            # torch.export.save refuses a named tuple that has no serialized name.
            pytree._register_namedtuple(cls, serialized_type_name=f"{package}.{cls.__name__}")
            torch.serialization.add_safe_globals([cls])
