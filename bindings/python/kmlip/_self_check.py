"""Each family of kernels on a small cluster, with its gradients, against its formula in plain torch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

import kmlip

_CUTOFF = 3.0
_N_ATOMS = 27


def _compare(
    ours: Callable[[Tensor], Tensor], plain: Callable[[Tensor], Tensor], device: torch.device, dtype: torch.dtype
) -> None:
    sites = torch.cartesian_prod(*[torch.arange(3.0)] * 3)
    positions = 1.5 * sites + 0.2 * torch.arange(3.0 * _N_ATOMS).view(-1, 3).sin()

    def results_of(function: Callable[[Tensor], Tensor], given: Tensor) -> list[Tensor]:
        values = function(given.requires_grad_())
        return [part.detach().cpu().double() for part in (values, *torch.autograd.grad(values.square().sum(), given))]

    expected = results_of(plain, positions.double())
    for actual, right in zip(results_of(ours, positions.to(device, dtype)), expected, strict=True):
        error = float((actual - right).norm() / right.norm())
        if not error < 1000 * torch.finfo(dtype).eps:
            raise ArithmeticError(f"the relative error is {error:.1e}")


def _all_pairs(positions: Tensor) -> tuple[Tensor, Tensor]:
    """The (atoms, atoms, 3) vectors within the cutoff, zero otherwise, and their lengths, the cutoff otherwise."""
    vectors = positions - positions.unsqueeze(1)
    squares = vectors.square().sum(2, keepdim=True)
    is_near = (squares > 0) & (squares < _CUTOFF**2)
    return vectors * is_near, squares.where(is_near, _CUTOFF**2).sqrt()


def _sums(device: torch.device, dtype: torch.dtype) -> None:
    """The gradient of envsum is sensesum and featsum."""

    def ours(positions: Tensor) -> Tensor:
        pairs = kmlip.neighbor_list(positions, _CUTOFF)
        return kmlip.envsum(kmlip.pair_vectors(positions, pairs), positions, pairs)

    _compare(ours, lambda positions: _all_pairs(positions)[0].mT @ positions, device, dtype)


def _interaction(device: torch.device, dtype: torch.dtype) -> None:
    def ours(positions: Tensor) -> Tensor:
        pairs = kmlip.neighbor_list(positions, _CUTOFF)
        vectors = kmlip.pair_vectors(positions, pairs)
        return kmlip.tensor_interaction(vectors, vectors, positions.unsqueeze(2), pairs)

    def plain(positions: Tensor) -> Tensor:
        vectors = _all_pairs(positions)[0]
        return vectors.mT @ (vectors * positions).sum(2, keepdim=True)

    _compare(ours, plain, device, dtype)


def _aev(device: torch.device, dtype: torch.dtype) -> None:
    aev = kmlip.nn.AEV(
        1,
        radial_cutoff=_CUTOFF,
        radial_eta=1,
        radial_shifts=[2],
        angular_cutoff=_CUTOFF,
        angular_eta=1,
        zeta=2,
        angular_shifts=[2],
        sections=[1],
    ).to(device, dtype)

    def plain(positions: Tensor) -> Tensor:
        vectors, lengths = _all_pairs(positions)
        envelope = (1 + torch.cos(math.pi * lengths / _CUTOFF)) / 2
        radial = (torch.exp(-((lengths - 2) ** 2)) * envelope).sum((1, 2)) / 4
        angles = torch.acos(0.95 * (vectors / lengths) @ (vectors / lengths).mT)
        terms = ((1 + torch.cos(angles - 1)) / 2) ** 2 * torch.exp(-(((lengths + lengths.mT) / 2 - 2) ** 2))
        return torch.stack([radial, 2 * (terms * envelope * envelope.mT).triu(1).sum((1, 2))], 1)

    _compare(lambda positions: aev(positions.new_zeros(_N_ATOMS, dtype=torch.int64), positions), plain, device, dtype)


def _env_mat(device: torch.device, dtype: torch.dtype) -> None:
    def ours(positions: Tensor) -> Tensor:
        types = positions.new_zeros(1, _N_ATOMS, dtype=torch.int64)
        return kmlip.env_mat(positions[None], types, rcut=_CUTOFF, rcut_smth=0, sel=[_N_ATOMS]).em[0].sum(1)

    def plain(positions: Tensor) -> Tensor:
        vectors, lengths = _all_pairs(positions)
        u = lengths / _CUTOFF
        return ((1 - 10 * u**3 + 15 * u**4 - 6 * u**5) * torch.cat([1 / lengths, vectors / lengths**2], 2)).sum(1)

    _compare(ours, plain, device, dtype)


CHECKS = {"neighbours and sums": _sums, "interaction": _interaction, "AEV": _aev, "environment matrix": _env_mat}
