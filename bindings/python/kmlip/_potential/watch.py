"""Notices a change to a model."""

import itertools
import operator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TABLES = ("_parameters", "_buffers", "_modules", *_HOOKS)


class Watch:
    """Remembers the class, attributes, submodules and hooks of each module, and the values of its tensors."""

    def __init__(self, model: nn.Module) -> None:
        self._modules = list(model.modules())
        # Views of the modules' own dicts and lists, which cost far less to read again than a walk through the model.
        self._views: list[Any] = []
        for attributes in map(vars, self._modules):
            self._views += [attributes.values(), *(attributes[table].values() for table in _TABLES)]
            self._views += [value for value in attributes.values() if isinstance(value, list)]
        # The nodes of a hippynn graph are not modules, and each holds one.
        self._views += [vars(node).values() for node in vars(model).get("forward_output_list", ())]
        self._seen = self._objects()
        tensors = {id(each): each for each in self._seen if isinstance(each, Tensor) and each.layout == torch.strided}
        self._values = torch.classes.kmlip._Snapshot(list(tensors.values()))

    def has_changed(self) -> bool:
        now = self._objects()
        return len(now) != len(self._seen) or any(map(operator.is_not, now, self._seen)) or self._values.has_changed()

    def _objects(self) -> list[Any]:
        return [bool(_has_any_global_hook()), *map(type, self._modules), *itertools.chain.from_iterable(self._views)]
