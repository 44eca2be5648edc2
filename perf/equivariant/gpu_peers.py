"""The convolution in cuEquivariance and OpenEquivariance, which need a GPU."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from equivariant.layers import Graph, Implementation


def by_cuequivariance(product: Any, graph: Graph) -> Implementation:
    import cuequivariance
    import cuequivariance_torch
    from cuequivariance.group_theory.experimental.e3nn import O3_e3nn

    features, harmonics = (
        cuequivariance.Irreps(O3_e3nn, str(each)) for each in (product.irreps_in1, product.irreps_in2)
    )
    paths = cuequivariance.descriptors.channelwise_tensor_product(features, harmonics, harmonics)
    paths = paths.flatten_coefficient_modes().squeeze_modes()
    # Its fastest kernel takes segments of one length.
    if len(widths := {block.mul for block in product.irreps_in1}) > 1:
        paths = paths.split_mode("u", math.gcd(*widths))
    layer = cuequivariance_torch.SegmentedPolynomial(paths.polynomial, math_dtype=torch.float32, method="uniform_1d")
    if layer.to(graph.senders.device).method != "uniform_1d":
        raise RuntimeError("cuEquivariance has not loaded its kernels, and would fall back to torch")
    inputs, results = ([(block.mul, block.ir.l) for block in each] for each in (product.irreps_in1, product.irreps_out))
    return Implementation(
        lambda x, y, w: layer([w, x, y], {1: graph.senders}, {0: x}, {0: graph.receivers})[0], (inputs, results)
    )


def by_openequivariance(product: Any, graph: Graph, *, deterministic: bool) -> Implementation:
    import openequivariance

    irreps = [
        openequivariance.Irreps(str(each)) for each in (product.irreps_in1, product.irreps_in2, product.irreps_out)
    ]
    steps = [tuple(step[:5]) for step in product.instructions]
    problem = openequivariance.TPProblem(*irreps, steps, shared_weights=False, internal_weights=False)
    layer = openequivariance.TensorProductConv(problem, deterministic=deterministic)
    by_sender = (graph.senders * graph.n_atoms + graph.receivers).argsort() if deterministic else None
    return Implementation(lambda *inputs: layer(*inputs, graph.receivers, graph.senders, by_sender))


GPU_PEERS: dict[str, Callable[..., Implementation]] = {
    "cuequivariance": by_cuequivariance,
    "openequivariance-atomic": functools.partial(by_openequivariance, deterministic=False),
    "openequivariance-deterministic": functools.partial(by_openequivariance, deterministic=True),
}
