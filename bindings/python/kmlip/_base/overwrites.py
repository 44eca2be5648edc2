"""Keeps a backward pass from using a list that a VerletList with `max_pairs` has since overwritten in place.

Autograd normally detects such a write by itself. It cannot under activation checkpointing or a saved-tensor hook,
because those save the tensors in its place.
"""

from typing import cast

import torch
from torch import Tensor

_MARK = "_kmlip_lifetime"


class ListLifetime:
    """The period from one call of a VerletList to the next, during which the list that it returned is valid."""

    def __init__(self) -> None:
        self.is_overwritten = False
        # True once compiled code has used the list under a saved-tensor hook. The hook may still hold the list's
        # tensors, so the VerletList must write its next list to new memory.
        self.is_held = False

    def mark(self, status: Tensor) -> None:
        """Attaches this object to the storage of `status`, so that a Pairs rebuilt from the same tensors finds it."""
        setattr(status.untyped_storage(), _MARK, self)


def lifetime_of(status: object) -> ListLifetime | None:
    """What `mark` attached to `status`, or None. `status` may be any leaf of a pytree, not only a tensor."""
    if torch.compiler.is_compiling() or type(status) is not Tensor or not torch._C._has_storage(status):
        return None
    return getattr(status.untyped_storage(), _MARK, None)


def hooks_save_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def refuse_backward_pass() -> None:
    """Raises if an overwritten list is used during a backward pass.

    Such a use is activation checkpointing repeating an earlier step, which needs the list of that step.
    """
    if torch._C._current_graph_task_id() >= 0:
        raise RuntimeError(
            "A later call of the VerletList has overwritten the pairs that this backward pass needs. Use the Pairs "
            "that each call returns and finish its backward pass before the next call, or leave out max_pairs."
        )


def watched(status: Tensor, lifetime: ListLifetime) -> Tensor:
    """Returns `status` through an operator that makes the checks, since compiled code runs no other Python."""
    if not (lifetime.is_overwritten or status.is_cpu):
        return status  # No check is needed: save_on_cpu copies a GPU tensor, and so keeps its values.
    return cast(Tensor, torch.ops.kmlip_overwrites.watch.default(status, lifetime.is_overwritten))


def _watch(status: Tensor, is_overwritten: bool) -> Tensor:
    if is_overwritten:
        refuse_backward_pass()
    if status.is_cpu and hooks_save_tensors() and (lifetime := lifetime_of(status)):
        lifetime.is_held = True
    return status.clone()


# This operator has a namespace of its own, since it is private and never appears in an exported program.
_library = torch.library.Library("kmlip_overwrites", "DEF")
_library.define("watch(Tensor status, bool is_overwritten) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
_library.impl("watch", _watch, "CompositeExplicitAutograd")
torch.library.register_fake("kmlip_overwrites::watch", lambda status, is_overwritten: status.clone(), lib=_library)
