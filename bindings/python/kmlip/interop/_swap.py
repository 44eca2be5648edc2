"""Base classes for the objects of other packages that an adapter accelerates by changing their class."""

import copy
import copyreg
from typing import Any, SupportsIndex

from torch import nn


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
