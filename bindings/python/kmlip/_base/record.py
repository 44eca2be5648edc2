"""The base class of Segments, Pairs and EnvMat, which moves, pickles and flattens their tensors and plain values."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from kmlip._base.library import is_traced
from kmlip._base.overwrites import ListLifetime, hooks_save_tensors, lifetime_of, refuse_backward_pass, watched

_PICKLE_VERSION = 1


def expect_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"{name} must be {'an' if kind.__name__[0] in 'AEIOU' else 'a'} {kind.__name__}; got {type(value).__name__}"
        )


def expect_tensors(**arguments: object) -> None:
    """Each argument must be a tensor or None."""
    for name, value in arguments.items():
        if not (value is None or isinstance(value, Tensor)):
            expect_type(name, value, Tensor)


class Record:
    """A read-only set of tensors and plain values.

    The tensors must stay consistent with each other, so a public field returns a copy. A write to that copy cannot
    reach the record, and makes the record's next use raise, so that the caller learns that the write had no effect.
    """

    _tensors: dict[str, Tensor]
    _metadata: dict[str, Any]
    # For each field that was read: a tensor that shares one version counter with all copies of the field, and the
    # counter's first value. A write to any copy advances the counter.
    _version_counters: dict[str, tuple[Tensor, int]]
    _lifetime: ListLifetime | None = None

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
    def _assemble(cls, tensors: dict[str, Tensor | None], metadata: dict[str, Any]) -> Self:
        record = object.__new__(cls)
        record._fill(tensors, metadata)
        return record

    def _fill(self, tensors: dict[str, Tensor | None], metadata: dict[str, Any]) -> None:
        # Sorted, so that equal records have equal pytree structures however they were made.
        present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        self._tensors = {name: present[name] for name in sorted(present)}
        self._metadata = {name: metadata[name] for name in sorted(metadata)}
        self._version_counters = {}

    def _field(self, name: str) -> Tensor:
        """A copy of a field, for the user. One that requires grad is not copied, so that autograd.grad accepts it."""
        if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
            with torch.inference_mode(False):  # A tensor made in inference mode has no version counter.
                return self._field(name)
        self._expect_not_overwritten()
        own = self._tensors[name]
        field = own if own.requires_grad else own.clone()
        if torch.compiler.is_compiling() and (status := self._operands()["status"]) is not self.status:
            return field + status.clamp(max=0)  # Adds zero, so that the compiler keeps the overwrite check.
        if is_traced() or torch._C._functorch.is_functorch_wrapped_tensor(field):
            return field
        if name not in self._version_counters:
            counter = own if field is own else own.new_empty(0)
            self._version_counters[name] = counter, counter._version
        if field is own:
            return own
        counted = self._version_counters[name][0].detach()
        counted.data = field
        return counted

    def _operands(self) -> dict[str, Tensor]:
        """The tensors to pass to an operator, after checking that none was edited or overwritten."""
        if torch.compiler.is_compiling():
            return self._tensors | {"status": watched(self.status, self._lifetime)} if self._lifetime else self._tensors
        if not (self._version_counters or self._lifetime):
            return self._tensors
        self._expect_unmodified()
        # Hooks such as save_on_cpu bypass autograd's check for overwritten tensors, so they are given copies.
        if self._lifetime and hooks_save_tensors():
            return {name: tensor.clone() for name, tensor in self._tensors.items()}
        return self._tensors

    def _expect_unmodified(self) -> None:
        self._expect_not_overwritten()
        for name, (counter, version) in self._version_counters.items():
            # Without this an edit would have no effect, and the caller would not know.
            if counter._version != version:
                raise RuntimeError(
                    f"The field {name} was changed in place, but a Pairs, Segments or EnvMat cannot be edited. Change "
                    "a clone of the field, and make a new one from that."
                )

    def _expect_not_overwritten(self) -> None:
        if self._lifetime and self._lifetime.is_overwritten and not torch.compiler.is_compiling():
            refuse_backward_pass()

    def _sharing_checks_with(self, source: "Record") -> Self:
        """Shares the checks for edits and overwrites with `source`, whose tensors this record also holds."""
        self._version_counters, self._lifetime = source._version_counters, source._lifetime
        return self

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
        moved = {name: tensor.to(target, non_blocking=non_blocking) for name, tensor in self._operands().items()}
        record = self._assemble({**moved}, self._metadata)
        return record._sharing_checks_with(self) if record.status is self.status else record

    def _flatten(self) -> tuple[list[Tensor], list[Any]]:
        if not torch.compiler.is_compiling():
            self._expect_unmodified()
        return list(self._tensors.values()), [list(self._tensors), list(self._metadata), list(self._metadata.values())]

    def _flatten_with_keys(self) -> tuple[list[tuple[pytree.KeyEntry, Any]], list[Any]]:
        # Attribute keys would fail: torch.export rewrites them as text, and matches `first` inside `first_offsets`.
        return [(pytree.MappingKey(name), tensor) for name, tensor in self._tensors.items()], self._flatten()[1]

    @classmethod
    def _unflatten(cls, tensors: Iterable[Tensor], context: list[Any]) -> Self:
        names, metadata_names, metadata = context
        record = cls._assemble(dict(zip(names, tensors, strict=True)), dict(zip(metadata_names, metadata, strict=True)))
        record._lifetime = lifetime_of(record._tensors.get("status"))
        return record

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin._tensors, twin._metadata = self._tensors, self._metadata
        return twin._sharing_checks_with(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, "tensors": self._operands(), "facts": self._metadata}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {state['version']}, and this kmlip reads "
                f"format {_PICKLE_VERSION}. Upgrade kmlip."
            )
        self._fill(state["tensors"], state["facts"])
