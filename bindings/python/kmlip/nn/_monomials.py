"""The equivariant polynomials in harmonic components, as coefficients of monomials."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from kmlip._ops.equivariant import Layout, convolve
from kmlip._ops.pairs import Pairs

MAX_DEGREE = MAX_CORRELATION = 3
_ROUNDING = 1e-13


class Polynomials(NamedTuple):
    terms: Tensor  # (terms, 4): an output and three inputs, as the contraction takes them.
    coefficients: Tensor  # (terms, polynomials), in float64.


def polynomials_of(tensors: Tensor, first_output: int = 0) -> Polynomials:
    """Collects the equal monomials of (outputs, inputs, ..., inputs, polynomials) tensors."""
    tensors = tensors.detach().to("cpu", torch.float64)
    indices = tensors.ne(0).any(-1).nonzero()
    monomials = torch.cat([indices[:, :1] + first_output, indices[:, 1:].sort(1).values], 1)
    terms, inverse = monomials.unique(dim=0, return_inverse=True)
    sums = tensors.new_zeros(len(terms), tensors.shape[-1]).index_add(0, inverse, tensors[indices.unbind(1)])
    is_left = sums.abs().gt(_ROUNDING).any(1)
    return Polynomials(torch.nn.functional.pad(terms[is_left], (0, 4 - terms.shape[1]), value=-1), sums[is_left])


@functools.cache
def _coupling(left: int, right: int, result: int) -> Tensor:
    """The convolution's own coefficients, as (result, left, right): a channel and a pair take each basis vector."""
    n_left, n_right = 2 * left + 1, 2 * right + 1
    eye = functools.partial(torch.eye, dtype=torch.float64, device="cpu")
    atoms = torch.arange(n_right, device="cpu")
    features, harmonics = eye(n_left).flatten().expand(n_right, -1), eye((right + 1) ** 2)[right**2 :]
    inputs = features, harmonics, features.new_ones(n_right, n_left)
    found = convolve(*inputs, Layout([(n_left, left)], [(0, right, result)]), Pairs(atoms, atoms, n_right))
    return found.view(n_right, -1, n_left).permute(1, 2, 0)


def _products(max_degree: int, degree: int, correlation: int) -> Iterator[tuple[Tensor, int]]:
    """Each way to couple that many factors to `degree`, one factor at a time, with the sum of the factors' degrees."""
    picks = torch.eye((max_degree + 1) ** 2, dtype=torch.float64, device="cpu")
    for last, pick in enumerate(picks.split([2 * each + 1 for each in range(max_degree + 1)])):
        if correlation == 1 and last == degree:
            yield pick, last
        if correlation > 1:
            for between in range(abs(degree - last), min(degree + last, MAX_DEGREE) + 1):
                for lower, total in _products(max_degree, between, correlation - 1):
                    step = torch.einsum("cab,bj->caj", _coupling(between, last, degree), pick)
                    yield torch.einsum("caj,a...->c...j", step, lower), total + last


def basis_of(max_degree: int, degree: int, correlation: int, first_output: int) -> Polynomials:
    """An orthogonal basis of the polynomials of that correlation that rotate and reflect like the harmonics."""
    candidates = [tensor for tensor, total in _products(max_degree, degree, correlation) if total % 2 == degree % 2]
    if not candidates:
        nothing = torch.zeros(0, 4, dtype=torch.int64, device="cpu")
        return Polynomials(nothing, nothing[:, :0].double())
    terms, columns = polynomials_of(torch.stack(candidates, -1), first_output)
    # Gram-Schmidt in a fixed order gives the same basis everywhere, which a pivoted factorisation would not.
    basis = columns[:, :0]
    for column in columns.T:
        for _ in range(2):
            column = column - basis @ (column @ basis)
        if column.norm() > 1e-8:
            basis = torch.cat([basis, (column / column.norm())[:, None]], 1)
    return Polynomials(terms, basis * (2 * degree + 1) ** 0.5)
