"""Runs torch's own operators on one thread, since the rounding of its matrix products depends on the thread count."""

import contextlib

from torch.utils._python_dispatch import TorchDispatchMode

from support.processes import thread_count


class _TorchOnOneThread(TorchDispatchMode):
    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        with contextlib.nullcontext() if operator.namespace == "kmlip" else thread_count(1):
            return operator(*arguments, **options or {})


def dense_layers_on_one_thread(case, scene):
    """A context in which kmlip's operators keep all their threads."""
    return _TorchOnOneThread() if case.has_dense_layers and scene.positions.is_cpu else contextlib.nullcontext()
