"""The backward pass of a training step."""

from collections.abc import Iterator

import torch
from torch import Tensor


def backward_except_to(positions: Tensor, loss: Tensor) -> None:
    """As `loss.backward()`, but computes no gradient for the views of `positions` from which a model took its forces.

    Nobody reads that gradient, and it costs a pass over the pairs in every layer.
    """
    nodes = list(_nodes_behind(loss))
    leaves = [node.variable for node in nodes if hasattr(node, "variable")]
    wanted = [leaf for leaf in leaves if not torch._C._is_alias_of(leaf, positions)]  # type: ignore[attr-defined]
    # Torch's reentrant checkpoints refuse a backward pass that names its inputs.
    names_inputs = 0 < len(wanted) < len(leaves) and all(node.name() != "CheckpointFunctionBackward" for node in nodes)
    loss.backward(inputs=wanted if names_inputs else None)


def _nodes_behind(loss: Tensor) -> Iterator[torch.autograd.graph.Node]:
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
            yield node
