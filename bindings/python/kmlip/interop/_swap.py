"""The base of the peers' modules that are accelerated in place."""

import copy
import copyreg
from typing import Any, SupportsIndex

from torch import nn


class Swapped(nn.Module):
    """The first base of a class that an instance of its second base takes on in place. It is stored as that base."""

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
        return vars(copyreg)["_reconstructor"], (type(self).__bases__[1], object, None), self.__getstate__()

    def __copy__(self: Any) -> Any:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin
