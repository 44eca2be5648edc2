"""A VerletList with `max_pairs` overwrites its tensors. This keeps a backward pass from using the wrong list.

Autograd sees such a write itself, except where checkpointing or a saved-tensor hook has taken over the saving.
"""

from typing import cast

import torch
from torch import Tensor

_MARK = "_kmlip_turn"


class Turn:
    """The time from one call of a VerletList to the next."""

    def __init__(self) -> None:
        self.is_over = False
        self.is_held = False  # Whether compiled code has run under a hook, which may still hold the list's tensors.

    def mark(self, status: Tensor) -> None:
        """On the list's memory, where a record that is put together from the same tensors finds it."""
        setattr(status.untyped_storage(), _MARK, self)


def turn_of(status: object) -> Turn | None:
    """Takes any leaf of a pytree."""
    if torch.compiler.is_compiling() or type(status) is not Tensor or not torch._C._has_storage(status):
        return None
    return getattr(status.untyped_storage(), _MARK, None)


def hooks_save_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def refuse_backward_pass() -> None:
    """Code that runs in a backward pass is a checkpoint's repeat of an earlier step, and needs that step's list."""
    if torch._C._current_graph_task_id() >= 0:
        raise RuntimeError(
            "A later call of the VerletList has overwritten the pairs that this backward pass needs. Use the Pairs "
            "that each call returns and finish its backward pass before the next call, or leave out max_pairs."
        )


def watched(status: Tensor, turn: Turn) -> Tensor:
    """For compiled code, which runs no Python but that of an operator."""
    if not (turn.is_over or status.is_cpu):
        return status  # On a GPU save_on_cpu makes real copies.
    return cast(Tensor, torch.ops.kmlip_turns.watch.default(status, turn.is_over))


def _watch(status: Tensor, is_over: bool) -> Tensor:
    if is_over:
        refuse_backward_pass()
    if status.is_cpu and hooks_save_tensors() and (turn := turn_of(status)):
        turn.is_held = True
    return status.clone()


# Not among kmlip's operators, since no exported program holds it.
_library = torch.library.Library("kmlip_turns", "DEF")
_library.define("watch(Tensor status, bool is_over) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
_library.impl("watch", _watch, "CompositeExplicitAutograd")
torch.library.register_fake("kmlip_turns::watch", lambda status, is_over: status.clone(), lib=_library)
