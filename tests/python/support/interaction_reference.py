"""The parts of a HIP-NN interaction in plain torch."""

import torch

from support.asserts import assert_all_close, with_derivatives

CUTOFF = 3.0


def plain_interaction(harmonics, sense, weighted, first, second, n_centers):
    terms = torch.einsum("pt,pv,pvo->pto", harmonics, sense, weighted[second])
    return terms.new_zeros(n_centers, *terms.shape[1:]).index_add(0, first, terms)


def plain_geometry(vectors, mu, sigma, order):
    lengths = vectors.norm(dim=1, keepdim=True)
    envelope = torch.cos(torch.pi / 2 * lengths / CUTOFF) ** 2 * (lengths <= CUTOFF)
    x, y, z = (vectors / lengths).T
    harmonics = torch.stack([x**0, x, y, z, x * x - 1 / 3, x * y, x * z, y * y - 1 / 3, y * z], 1)
    sense = torch.exp(-((sigma * (1 / lengths - 1 / mu)) ** 2) / 2) * envelope
    return [sense, harmonics[:, : (order + 1) ** 2]][: 1 + (order > 0)]


def plain_norms(tensors, scales, epsilon):
    squares = [tensors[:, 1:4].square().sum(1)]
    if len(scales) == 2:
        xx, xy, xz, yy, yz = tensors[:, 4:].unbind(1)
        squares.append(xx**2 + yy**2 + (xx + yy) ** 2 + 2 * (xy**2 + xz**2 + yz**2))
    return tensors[:, 0] + sum(scale * (square + epsilon).sqrt() for scale, square in zip(scales, squares, strict=True))


def assert_same_function(ours, plain, inputs, dtype, device):
    actual = with_derivatives(ours, *(tensor.to(device, dtype) for tensor in inputs))
    expected = with_derivatives(plain, *(tensor.to("cpu", torch.float64) for tensor in inputs))
    assert_all_close(actual, expected, 1e-4 if dtype == torch.float32 else 1e-11)
