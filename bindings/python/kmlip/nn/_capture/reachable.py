"""Finds the modules and tensors that a function uses besides its arguments, and the places that hold them."""

import dis
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_LONGEST_CONTAINER = 256  # A longer list or dict holds data or a log, not the parts of a model.
_LIBRARIES = {"kmlip", "numpy", "torch", *sys.stdlib_module_names}  # Not searched: they hold no state of the user's.


class Place(NamedTuple):
    """An attribute, or an entry of a dict or list, with the value that it held when it was found."""

    holder: Any
    key: Any
    is_attribute: bool
    value: Any = None

    def current(self) -> Any:
        try:
            return getattr(self.holder, self.key) if self.is_attribute else self.holder[self.key]
        except (AttributeError, LookupError, ValueError):
            return None

    def assign(self, value: Any) -> None:
        if self.is_attribute:
            setattr(self.holder, self.key, value)
        else:
            self.holder[self.key] = value


def _places_in(holder: Any, keys: Iterable[object], *, is_attribute: bool = False) -> list[Place]:
    return [Place(holder, key, is_attribute, Place(holder, key, is_attribute).current()) for key in keys]


def _names_in(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Yields each name in the code, nested functions included, and whether it is read as a global."""
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            yield instruction.argval, instruction.opname == "LOAD_GLOBAL"
        elif isinstance(instruction.argval, CodeType):
            yield from _names_in(instruction.argval)


def _is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES


class ReachableState:
    """The tensors and modules that a function can reach.

    The search follows the function's globals, closure and defaults, and each module's parameters, buffers and
    submodules. Of any other attributes, it follows only those whose names appear in the code that it has seen.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._names, n_names = {"__call__", "forward"}, 0
        # Repeat until no new name turns up, since a method found late may name attributes of an object seen earlier.
        while n_names < len(self._names):
            n_names = len(self._names)
            self.places: list[Place] = []
            self.buffers: list[Tensor | None] = []
            self.tensors: list[Tensor] = []
            self._seen: dict[int, tuple[object, bool]] = {}  # Keeps each item alive, so that its id stays unique.
            self._visit(function)

    def _visit(self, item: Any) -> bool:
        """Returns whether the item leads to a tensor or a module."""
        if id(item) not in self._seen:
            is_wanted = isinstance(item, Tensor | nn.Module)
            self._seen[id(item)] = item, is_wanted
            self._seen[id(item)] = item, self._visit_parts(item) or is_wanted
        return self._seen[id(item)][1]

    def _visit_all(self, items: Iterable[object]) -> bool:
        return True in [self._visit(item) for item in items]

    def _follow(self, places: list[Place]) -> bool:
        leading = [place for place in places if self._visit(place.value)]
        self.places += leading
        return bool(leading)

    def _follow_named(self, attributes: dict[str, Any]) -> bool:
        return self._follow(_places_in(attributes, self._names & attributes.keys()))

    def _visit_parts(self, item: Any) -> bool:
        if isinstance(item, Tensor):
            self.tensors += [item] * (item.layout == torch.strided)
            return True
        if isinstance(item, FunctionType):
            return self._visit_function(item)
        if isinstance(item, MethodType):
            return self._visit_all([item.__func__, item.__self__])
        if isinstance(item, functools.partial):
            return self._visit_all([item.func, item.args, item.keywords])
        if isinstance(item, ModuleType):
            return not _is_library(vars(item).get("__name__", "")) and self._follow_named(vars(item))
        if isinstance(item, dict | list | tuple):
            keys = item if isinstance(item, dict) else range(len(item))
            return len(item) <= _LONGEST_CONTAINER and self._follow(_places_in(item, keys))
        return not isinstance(item, type | torch.optim.Optimizer) and self._visit_object(item)

    def _visit_function(self, function: FunctionType) -> bool:
        if _is_library(function.__globals__.get("__name__", "")):
            return self._visit(getattr(function, "__wrapped__", None))
        names = set(_names_in(function.__code__))
        self._names |= {name for name, is_global in names if not is_global}
        places = _places_in(function.__globals__, [name for name, is_global in names if is_global])
        for cell in function.__closure__ or ():
            places += _places_in(cell, ["cell_contents"], is_attribute=True)
        return self._follow(places) | self._visit_all([function.__defaults__, function.__kwdefaults__])

    def _visit_object(self, item: Any) -> bool:
        if isinstance(item, nn.Module):
            self._visit_module(item)
        members = {name: inspect.getattr_static(type(item), name) for name in self._names.intersection(dir(type(item)))}
        slots = [name for name, member in members.items() if isinstance(member, MemberDescriptorType)]
        methods = [member.fget if isinstance(member, property) else member for member in members.values()]
        found = self._visit_all(methods) | self._follow(_places_in(item, slots, is_attribute=True))
        return self._follow_named(vars(item) if type(item).__dictoffset__ else {}) or found

    def _visit_module(self, module: nn.Module) -> None:
        # In a scripted module these three are not dicts, so use only keys() and indexing.
        groups = [_places_in(group, group.keys()) for group in (module._parameters, module._buffers, module._modules)]
        parts = [place for group in groups for place in group]
        self.places += parts + _places_in(module, ["training"], is_attribute=True)
        self.buffers += [place.value for place in groups[1]]
        self._visit_all(place.value for place in parts)
