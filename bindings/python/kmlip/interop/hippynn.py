"""Makes unmodified hippynn use kmlip's kernels."""

import warnings

from torch import Tensor

import kmlip._message_passing as sums
from kmlip.interop._pairs_cache import PairsCache

__all__ = ["enable"]

_NAME = "kmlip"
_cache = PairsCache()


def _envsum(sense: Tensor, features: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return sums.envsum(sense, features, _cache.pairs_for(first, second, features.shape[0]))


def _sensesum(env: Tensor, features: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return sums.sensesum(env, features, _cache.pairs_for(first, second, features.shape[0]))


def _featsum(env: Tensor, sense: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return sums.featsum(env, sense, _cache.pairs_for(first, second, env.shape[0]))


def enable() -> None:
    """Selects kmlip's envsum, sensesum and featsum for every hippynn model in this process.

    Nothing of it is saved with a model. `hippynn.custom_kernels.set_custom_kernels("auto")` undoes it.
    """
    from hippynn import custom_kernels

    if _NAME not in custom_kernels.MessagePassingKernels.get_available_implementations():
        custom_kernels.MessagePassingKernels(_NAME, _envsum, _sensesum, _featsum, wrap=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using non-standard custom kernel")
        custom_kernels.set_custom_kernels(_NAME)
