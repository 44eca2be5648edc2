"""The modules and tensors that a function uses besides its arguments. A GPU graph holds them by address."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_LONGEST_CONTAINER = 256  # A longer list or dict holds data or a log, not the parts of a model.
_LIBRARIES = {"kmlip", "numpy", "torch", *sys.stdlib_module_names}  # Their code keeps nothing of the caller's.


class _Place(NamedTuple):
    """An entry of a dict or list, or the cell of a closure, with what it held."""

    holder: Any
    key: Any
    value: Any


def _value_at(holder: Any, key: Any) -> Any:
    try:
        return holder.cell_contents if type(holder) is CellType else holder[key]
    except (LookupError, ValueError):
        return None


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


class _Walk:
    """Follows a function's variables, the parts of modules, and those attributes of other objects that code names."""

    def __init__(self, function: Callable[..., object], names: set[str]) -> None:
        self.names = set(names)
        self.places: list[_Place] = []
        self.buffers: list[_Place] = []
        self.tensors: list[Tensor] = []
        self._seen: dict[int, bool] = {}
        self._visit(function)

    def _visit(self, item: Any) -> bool:
        """Returns whether the item leads to a tensor or a module."""
        if id(item) not in self._seen:
            self._seen[id(item)] = isinstance(item, Tensor | nn.Module)
            self._seen[id(item)] |= self._visit_parts(item)
        return self._seen[id(item)]

    def _visit_all(self, items: Iterable[object]) -> bool:
        return True in [self._visit(item) for item in items]

    def _follow(self, holder: Any, keys: Iterable[object]) -> bool:
        places = [_Place(holder, key, _value_at(holder, key)) for key in keys]
        leading = [place for place in places if self._visit(place.value)]
        self.places += leading
        return bool(leading)

    def _visit_parts(self, item: Any) -> bool:
        if isinstance(item, Tensor):
            self.tensors += [item] * (item.layout == torch.strided)
        elif isinstance(item, FunctionType):
            return self._visit_function(item)
        elif isinstance(item, MethodType):
            return self._visit_all([item.__func__, item.__self__])
        elif isinstance(item, functools.partial):
            return self._visit_all([item.func, item.args, item.keywords])
        elif isinstance(item, dict | list | tuple):
            keys = item if isinstance(item, dict) else range(len(item))
            return len(item) <= _LONGEST_CONTAINER and self._follow(item, keys)
        elif not isinstance(item, type | ModuleType | torch.optim.Optimizer) and hasattr(item, "__dict__"):
            return self._visit_object(item)
        return False

    def _visit_function(self, function: FunctionType) -> bool:
        if function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
            return self._visit(getattr(function, "__wrapped__", None))
        names = _names_in(function.__code__)
        self.names |= names
        found = [self._follow(cell, [None]) for cell in function.__closure__ or ()]
        found.append(self._follow(function.__globals__, names & function.__globals__.keys()))
        return self._visit_all([function.__defaults__, function.__kwdefaults__]) or any(found)

    def _visit_object(self, item: Any) -> bool:
        attributes = vars(item)
        if isinstance(item, nn.Module):
            parts = [(group, key) for group in (item._parameters, item._buffers, item._modules) for key in group]
            self.places += [_Place(group, key, group[key]) for group, key in [*parts, (attributes, "training")]]
            self.buffers += [_Place(item._buffers, key, value) for key, value in item._buffers.items()]
            self._visit_all(group[key] for group, key in parts)
        members = [inspect.getattr_static(type(item), name) for name in self.names.intersection(dir(type(item)))]
        methods = [member.fget if isinstance(member, property) else member for member in members]
        return self._visit_all(methods) | self._follow(attributes, self.names & attributes.keys())


class Surroundings:
    """What a function reaches, as of now."""

    def __init__(self, function: Callable[..., object]) -> None:
        names = {"__call__", "forward"}
        # A method may name attributes of an object that was passed before it was read.
        while (walk := _Walk(function, names)).names != names:
            names = walk.names
        self._places, self._tensors = walk.places, walk.tensors
        self._buffers = [place for place in walk.buffers if place.value is not None]
        self._layouts = self._current_layouts()
        self._state = [item for item in walk.tensors if not isinstance(item, nn.Parameter) and not item.is_inference()]
        self._versions = [tensor._version for tensor in self._state]

    def has_changed(self) -> bool:
        """Whether something was replaced, moved, frozen, or switched between training and evaluation."""
        replaced = any(_value_at(holder, key) is not value for holder, key, value in self._places)
        return replaced or self._current_layouts() != self._layouts

    def snapshot(self) -> list[tuple[Tensor, Tensor]]:
        """Each tensor that the function may write to, such as a running mean, with a copy of it."""
        return [(tensor, tensor.detach().clone()) for tensor in self._state]

    def forget_constants(self) -> None:
        """After a call, leaves out of later snapshots what it only read. Buffers stay: batch_norm counts no write."""
        buffers = {id(place.value) for place in self._buffers}
        pairs = zip(self._state, self._versions, strict=True)
        self._state = [tensor for tensor, version in pairs if id(tensor) in buffers or tensor._version != version]
        self._versions = [-1] * len(self._state)

    @torch.no_grad()
    def keep_buffers_in_place(self) -> None:
        """Turns `self.mean = new_mean` into a copy to the older buffer, which a graph repeats and a snapshot undoes."""
        for holder, key, old in self._buffers:
            new = holder.get(key)
            if new is not old and new is not None and (old.shape, old.dtype) == (new.shape, new.dtype):
                holder[key] = old.copy_(new)

    def _current_layouts(self) -> list[tuple[object, ...]]:
        return [(tensor.data_ptr(), tensor.shape, tensor.requires_grad) for tensor in self._tensors]


@torch.no_grad()
def restore(snapshot: list[tuple[Tensor, Tensor]]) -> None:
    for tensor, copy in snapshot:
        if not torch.equal(tensor, copy):
            tensor.copy_(copy)
