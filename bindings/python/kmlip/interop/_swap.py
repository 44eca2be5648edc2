"""Accelerates the objects of other packages by changing their class."""

import copy
import copyreg
import importlib
import warnings
from typing import Any, SupportsIndex, TypeVar

from torch import nn

from kmlip._base.record import expect_type
from kmlip.interop._versions import adapting

AnyModel = TypeVar("AnyModel", bound=nn.Module)


class StoredAsPlain:
    """A mixin that pickles an object as its original class, so that the pickle loads without kmlip.

    An accelerated class has two bases: this one and the other package's class. A copy stays accelerated.
    """

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
        (plain,) = (base for base in type(self).__bases__ if not issubclass(base, StoredAsPlain))
        return vars(copyreg)["_reconstructor"], (plain, object, None), self.__getstate__()

    def __copy__(self: Any) -> Any:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


class Swapped(StoredAsPlain, nn.Module):
    """StoredAsPlain for a torch module."""


def accelerated(model: AnyModel, package: str, title: str, adapter: str) -> AnyModel:
    """Runs `swap_modules` of the module `adapter`, which imports the package, and warns of what it leaves alone."""
    expect_type("model", model, nn.Module)
    with adapting(package, depth=2):
        left_alone = importlib.import_module(adapter).swap_modules(model)
    if left_alone:
        warnings.warn(
            f"kmlip left these to {title}, since it does not know them: {', '.join(left_alone)}", stacklevel=3
        )
    return model
