"""Coordinates the processes of a run under torchrun. Without torchrun, the one process is rank 0 of 1."""

import contextlib
import io
import os
from collections.abc import Iterator

import torch
from torch import Tensor, distributed, nn

from kmlip.data import Frames


def n_ranks() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def local_rank() -> int | None:
    """The number of this process on its node, under torchrun."""
    return int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Joins the other ranks, if torchrun started this process. Only the first prints."""
    if local_rank() is None or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    with contextlib.redirect_stdout(io.StringIO()) if own_rank() else contextlib.nullcontext():
        yield
    # An error skips this on purpose: the other ranks may be waiting for this one elsewhere, so a barrier would hang.
    distributed.barrier()
    distributed.destroy_process_group()


def own_share(frames: Frames) -> Frames:
    return frames[own_rank() :: n_ranks()]


def summed(values: Tensor) -> Tensor:
    """The sum over the ranks. Its gradient is scaled so that DistributedDataParallel's mean is the whole gradient."""
    if not distributed.is_initialized():
        return values
    total = values.detach().clone()
    distributed.all_reduce(total)
    return total + n_ranks() * (values - values.detach())


def ranks_agree(value: int, device: torch.device) -> bool:
    """Whether every rank has the same value."""
    extremes = torch.tensor([value, -value], device=device)
    if distributed.is_initialized():
        distributed.all_reduce(extremes, distributed.ReduceOp.MAX)
    return int(extremes.sum()) == 0


def with_shared_gradients(module: nn.Module) -> nn.Module:
    if not distributed.is_initialized():
        return module
    # Every rank has the same buffers already, and they would be broadcast at every step.
    return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)
