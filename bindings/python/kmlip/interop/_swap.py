"""The base of the peers' objects that are accelerated in place."""

import copy
import copyreg
from typing import Any, SupportsIndex

from torch import nn


class StoredAsPlain:
    """One base of a class that an instance of its other base takes on in place. It is stored as that other base."""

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
    """The same, for a module."""
