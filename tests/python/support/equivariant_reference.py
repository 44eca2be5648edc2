"""The equivariant operators in plain torch, on e3nn's harmonics and coupling coefficients."""

import itertools
import math

import torch
from e3nn import o3

TRIPLES = [(a, b, c) for a, b, c in itertools.product(range(4), repeat=3) if abs(a - b) <= c <= a + b]


def plain_harmonics(vectors, max_degree):
    return o3.spherical_harmonics(list(range(max_degree + 1)), vectors, normalize=True, normalization="component")


def plain_bessel(lengths, n_functions, cutoff, p):
    u = lengths[:, None] / cutoff
    envelope = 1 - (p + 1) * (p + 2) / 2 * u**p + p * (p + 2) * u ** (p + 1) - p * (p + 1) / 2 * u ** (p + 2)
    waves = torch.sin(torch.arange(1, n_functions + 1).to(u) * math.pi * u) / lengths[:, None]
    return math.sqrt(2 / cutoff) * waves * envelope * (u < 1)


def plain_convolution(features, harmonics, weights, blocks, paths, first, second, n_centers):
    """Blocks have their channels last, and neighbours of one degree share a block."""
    by_block = features[second].split([n_channels * (2 * degree + 1) for n_channels, degree in blocks], 1)
    by_path = weights.split([blocks[path.block][0] for path in paths], 1)
    messages = {}
    for index, (path, weight) in enumerate(zip(paths, by_path, strict=True)):
        (n_channels, left), right = blocks[path.block], path.harmonic_degree
        coupling = o3.wigner_3j(left, right, path.degree, dtype=torch.float64).to(features)
        inputs = by_block[path.block].unflatten(1, (-1, n_channels)), harmonics[:, right**2 : (right + 1) ** 2]
        product = torch.einsum("abm,pac,pb->pmc", coupling, *inputs) * weight[:, None]
        messages[index if path.place is None else path.place] = product * path.factor * (2 * path.degree + 1) ** 0.5
    runs = itertools.groupby((messages[place] for place in sorted(messages)), lambda message: message.shape[1])
    rows = torch.cat([torch.cat(list(run), 2).flatten(1) for _, run in runs], 1)
    return rows.new_zeros(n_centers, rows.shape[1]).index_add(0, first, rows)


def plain_contraction(features, coefficients, terms, n_outputs, elements):
    padded = torch.cat([features, features.new_ones(len(features), 1, features.shape[2])], 1)
    products = coefficients[elements] * padded[:, terms[:, 1]] * padded[:, terms[:, 2]] * padded[:, terms[:, 3]]
    return products.new_zeros(len(features), n_outputs, features.shape[2]).index_add(1, terms[:, 0], products)


def rotation_of(degrees, matrix):
    """What an orthogonal matrix does to components of these degrees, each with the parity of its harmonics."""
    points = torch.randn(60, 3, dtype=torch.float64)
    before, after = (plain_harmonics(vectors, 3) for vectors in (points, points @ matrix.T))
    whole = torch.linalg.lstsq(before, after, driver="gelsd").solution.T
    return torch.block_diag(*(whole[d**2 : (d + 1) ** 2, d**2 : (d + 1) ** 2] for d in degrees))
