"""What Segments, Pairs and EnvMat share: they are tensors and plain values, which move, pickle and flatten alike."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

_PICKLE_VERSION = 1


def expect_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"{name} must be {'an' if kind.__name__[0] in 'AEIOU' else 'a'} {kind.__name__}; got {type(value).__name__}"
        )


class Record:
    _tensors: dict[str, Tensor]
    _facts: dict[str, Any]

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("kmlip."):
            cls.__module__ = "kmlip"  # Pickles then name the public path.
        pytree.register_pytree_node(
            cls,
            cls._flatten,
            cls._unflatten,
            serialized_type_name=f"{cls.__module__}.{cls.__qualname__}",
            flatten_with_keys_fn=cls._flatten_with_keys,
        )
        torch.serialization.add_safe_globals([cls])

    @classmethod
    def _assemble(cls, tensors: dict[str, Tensor | None], facts: dict[str, Any]) -> Self:
        record = object.__new__(cls)
        record._fill(tensors, facts)
        return record

    def _fill(self, tensors: dict[str, Tensor | None], facts: dict[str, Any]) -> None:
        # Sorted, so that equal records have equal pytree structures however they were made.
        present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        self._tensors = {name: present[name] for name in sorted(present)}
        self._facts = {name: facts[name] for name in sorted(facts)}

    @property
    def status(self) -> Tensor:
        """An int32 scalar on the device. Unless it is 0, every result that uses these indices is NaN."""
        return self._tensors["status"]

    @property
    def device(self) -> torch.device:
        return self.status.device

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> Self:
        """The same tensors on another device."""
        target = torch.device(device)
        moved = {name: tensor.to(target, non_blocking=non_blocking) for name, tensor in self._tensors.items()}
        return self._assemble({**moved}, self._facts)

    def _flatten(self) -> tuple[list[Tensor], list[Any]]:
        return list(self._tensors.values()), [list(self._tensors), list(self._facts), list(self._facts.values())]

    def _flatten_with_keys(self) -> tuple[list[tuple[pytree.KeyEntry, Any]], list[Any]]:
        # Not attribute keys: torch.export rewrites them as text, and takes `first` for a part of `first_offsets`.
        return [(pytree.MappingKey(name), tensor) for name, tensor in self._tensors.items()], self._flatten()[1]

    @classmethod
    def _unflatten(cls, tensors: Iterable[Tensor], context: list[Any]) -> Self:
        names, fact_names, facts = context
        return cls._assemble(dict(zip(names, tensors, strict=True)), dict(zip(fact_names, facts, strict=True)))

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, "tensors": self._tensors, "facts": self._facts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {state['version']}, and this kmlip reads "
                f"format {_PICKLE_VERSION}. Upgrade kmlip."
            )
        self._fill(state["tensors"], state["facts"])
