"""Checks each family of kernels and two of its derivatives against plain torch, on a cluster of 64 atoms.

The numbers of neighbours, sensitivities and features are those of real models, since they set the size of each launch.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kmlip
from kmlip._ops.equivariant import contract
from kmlip._ops.interaction import Gaussians, pair_geometry, tensor_messages, tensor_norms

_CUTOFF = 5.1  # It gives an atom 51 neighbours on average.
_N_ATOMS, _N_SENSITIVITIES, _N_FEATURES = 64, 20, 128

Function = Callable[[Tensor], Tensor]


def _pseudo_random(*shape: int, like: Tensor) -> Tensor:
    """Arbitrary numbers from -1 to 1, which are the same on every device and in either precision."""
    steps = torch.arange(math.prod(shape), dtype=torch.float64, device="cpu")
    return (steps * steps).sin().float().view(shape).to(like)


def _cluster() -> Tensor:
    sites = torch.cartesian_prod(*[torch.arange(4.0, dtype=torch.float32, device="cpu")] * 3)
    return 1.5 * sites + 0.2 * _pseudo_random(_N_ATOMS, 3, like=sites)


def _expect_close(name: str, actual: Tensor, right: Tensor, dtype: torch.dtype) -> None:
    error = float((actual - right).norm() / right.norm())
    if not error < 1000 * torch.finfo(dtype).eps:
        raise ArithmeticError(f"the relative error of the {name} is {error:.1e}")


def _results_of(function: Function, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    positions = _cluster().to(device, dtype).requires_grad_()
    values = function(positions)
    (gradient,) = torch.autograd.grad(values.square().sum(), positions, create_graph=True)
    (second,) = torch.autograd.grad(gradient, positions, _pseudo_random(3, _N_ATOMS, like=positions).T)
    return [part.detach().cpu().double() for part in (values, gradient, second)]


@functools.cache
def _expected_of(plain: Function) -> list[Tensor]:
    return _results_of(plain, torch.device("cpu"), torch.float64)


class Check(NamedTuple):
    ours: Function
    plain: Function

    def __call__(self, device: torch.device, dtype: torch.dtype) -> None:
        results = _results_of(self.ours, device, dtype), _expected_of(self.plain)
        for name, actual, right in zip(("value", "gradient", "second derivative"), *results, strict=True):
            _expect_close(name, actual, right, dtype)


def _all_pairs(positions: Tensor, cutoff: float = _CUTOFF) -> tuple[Tensor, Tensor]:
    """All (atoms, atoms, 3) vectors and their lengths. Where there is no pair, they are zero and the cutoff."""
    vectors = positions - positions.unsqueeze(1)
    squares = vectors.square().sum(2, keepdim=True)
    is_near = (squares > 0) & (squares < cutoff**2)
    return vectors * is_near, squares.where(is_near, cutoff**2).sqrt()


def _envelope(lengths: Tensor, cutoff: float = _CUTOFF) -> Tensor:
    return (1 + torch.cos(math.pi * lengths / cutoff)) / 2


def _projected(vectors: Tensor, width: int) -> Tensor:
    """Maps 3 columns linearly to `width`. It avoids a matrix product, which a GPU may do in a lower precision."""
    return (vectors.unsqueeze(-1) * _pseudo_random(3, width, like=vectors)).sum(-2)


def _sums(positions: Tensor) -> Tensor:
    """Checks all three sums, since the gradient of envsum calls sensesum and featsum."""
    pairs = kmlip.neighbor_list(positions, _CUTOFF)
    sense = _projected(kmlip.pair_vectors(positions, pairs), _N_SENSITIVITIES)
    return kmlip.envsum(sense, _projected(positions, _N_FEATURES), pairs.first, pairs.second)


def _plain_sums(positions: Tensor) -> Tensor:
    return _projected(_all_pairs(positions)[0], _N_SENSITIVITIES).mT @ _projected(positions, _N_FEATURES)


def _nearest(positions: Tensor) -> Tensor:
    return kmlip.nearest_neighbors(positions, _CUTOFF, 128).vectors.pow(3).sum(1)


def _plain_nearest(positions: Tensor) -> Tensor:
    return _all_pairs(positions)[0].pow(3).sum(1)


def _interaction_terms(positions: Tensor) -> tuple[Tensor, Tensor, list[tuple[Tensor, Tensor]], Tensor]:
    """The sensitivities' peaks and widths, the features and weights of two layers, and the scales of the norms."""
    peaks = 3 + 2 * _pseudo_random(1, _N_SENSITIVITIES, like=positions)
    # Few features and many take different kernels.
    layers = [
        (_projected(positions, n_in), _pseudo_random(_N_SENSITIVITIES, _N_FEATURES, n_in, like=positions) / n_in)
        for n_in in (4, 40)
    ]
    return peaks, torch.full_like(peaks, 8), layers, _pseudo_random(_N_FEATURES, like=positions)


def _interaction(positions: Tensor) -> Tensor:
    pairs = kmlip.neighbor_list(positions, _CUTOFF)
    peaks, widths, layers, scales = _interaction_terms(positions)
    vectors = kmlip.pair_vectors(positions, pairs)
    terms = Gaussians(vectors, pair_geometry(None, vectors, None, None, _CUTOFF, 1).harmonics, peaks, widths, _CUTOFF)
    narrow, wide = (tensor_messages(*layer, terms, pairs) for layer in layers)
    return tensor_norms(narrow + wide, [scales], 1.0)


def _plain_interaction(positions: Tensor) -> Tensor:
    vectors, lengths = _all_pairs(positions)
    peaks, widths, layers, scales = _interaction_terms(positions)
    sense = torch.exp(-((widths * (1 / lengths - 1 / peaks)) ** 2) / 2) * _envelope(lengths)
    narrow, wide = (torch.einsum("ji,sfi->jsf", *layer) for layer in layers)
    messages = torch.einsum("ijs,jsf->ijf", sense, narrow + wide)
    return messages.sum(1) + scales * (((vectors / lengths).mT @ messages).square().sum(1) + 1).sqrt()


def _aev(positions: Tensor) -> Tensor:
    aev = kmlip.nn.AEV.ani2x(1).to(positions)
    features: Tensor = aev(positions.new_zeros(_N_ATOMS, dtype=torch.int64), positions)
    return features


def _plain_aev(positions: Tensor) -> Tensor:
    ani2x = dict(kmlip.nn.AEV.ani2x(1).to(positions).named_buffers())
    lengths = _all_pairs(positions)[1]
    radial = torch.exp(-ani2x["radial_eta"] * (lengths - ani2x["radial_shifts"]) ** 2) * _envelope(lengths) / 4
    angular_cutoff = 3.5
    vectors, lengths = _all_pairs(positions, angular_cutoff)
    is_near = lengths < angular_cutoff
    center, one, other = (is_near & is_near.mT).triu(1).nonzero().T
    u, v, r, s = vectors[center, one], vectors[center, other], lengths[center, one], lengths[center, other]
    angles = torch.acos(0.95 * (u * v).sum(1, keepdim=True) / (r * s))
    shells = torch.exp(-ani2x["angular_eta"] * ((r + s) / 2 - ani2x["angular_shifts"]) ** 2)
    peaks = 2 * ((1 + torch.cos(angles - ani2x["sections"])) / 2) ** ani2x["zeta"]
    terms = (
        shells.unsqueeze(2) * (peaks * _envelope(r, angular_cutoff) * _envelope(s, angular_cutoff)).unsqueeze(1)
    ).flatten(1)
    return torch.cat([radial.sum(1), terms.new_zeros(_N_ATOMS, terms.shape[1]).index_add(0, center, terms)], 1)


def _env_mat(positions: Tensor) -> Tensor:
    types = positions.new_zeros(1, _N_ATOMS, dtype=torch.int64)
    return kmlip.env_mat(positions[None], types, rcut=_CUTOFF, rcut_smth=0, sel=[138], deriv=True).em[0].sum(1)


def _plain_env_mat(positions: Tensor) -> Tensor:
    vectors, lengths = _all_pairs(positions)
    u = lengths / _CUTOFF
    return ((1 - 10 * u**3 + 15 * u**4 - 6 * u**5) * torch.cat([1 / lengths, vectors / lengths**2], 2)).sum(1)


def _equivariant(positions: Tensor) -> Tensor:
    """Spreads scalars along the harmonics of each degree, and sums the squares of each degree."""
    pairs = kmlip.neighbor_list(positions, _CUTOFF, half=True)
    vectors = kmlip.pair_vectors(positions, pairs)
    weights = _projected(kmlip.nn.BesselBasis(3, _CUTOFF, 1)(vectors.norm(dim=1)), _N_FEATURES).repeat(1, 4)
    layer = kmlip.nn.EquivariantConvolution([(_N_FEATURES, 0)], [(0, degree, degree) for degree in range(4)])
    sums = layer(_projected(positions, _N_FEATURES), kmlip.spherical_harmonics(vectors, 3), weights, pairs)
    squares = [(math.isqrt(component), component, component, -1) for component in range(16)]
    terms, elements = pairs.first.new_tensor(squares), kmlip.Segments(pairs.first.new_zeros(_N_ATOMS), 1)
    return contract(sums.unflatten(1, (16, -1)), sums.new_ones(1, 16, _N_FEATURES), terms, 4, elements)


def _plain_equivariant(positions: Tensor) -> Tensor:
    """By the addition theorem, from the Legendre polynomials of the angles between each atom's neighbours."""
    vectors, lengths = _all_pairs(positions)
    u = lengths / _CUTOFF
    basis = math.sqrt(2 / _CUTOFF) * torch.sin(math.pi * u * u.new_tensor([1, 2, 3])) / lengths * (1 - u) ** 3
    messages, x = _projected(basis, _N_FEATURES) * _projected(positions, _N_FEATURES), vectors / lengths
    x = x @ x.mT
    legendre = torch.ones_like(x), 3 * x, 5 * (3 * x**2 - 1) / 2, 7 * (5 * x**3 - 3 * x) / 2
    return torch.stack([(messages * (angular @ messages)).sum(1) for angular in legendre], 1)


def _check_evaluator(device: torch.device, dtype: torch.dtype) -> None:
    """It has one derivative, and its reference is the torch model, whose kernels the other checks cover."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(0)
        sizes: dict[str, Any] = {"n_features": _N_FEATURES, "n_sensitivities": _N_SENSITIVITIES, "tensor_order": 2}
        models = [kmlip.nn.Hipnn([1, 8], cutoff=_CUTOFF, **sizes), kmlip.nn.Ani([1, 6, 8])]
        numbers, positions = 1 + 7 * (torch.arange(_N_ATOMS) % 3 == 0), _cluster().double()
    for model in models:
        right = model.double()(numbers, positions)
        found = kmlip.Potential(model, device=device, dtype=dtype)(numbers.to(device), positions.to(device))
        _expect_close("value", found.atom_energies.cpu(), right.atom_energies.detach(), dtype)
        _expect_close("gradient", found.forces.cpu(), right.forces.detach(), dtype)


CHECKS: dict[str, Any] = {
    "neighbours and sums": Check(_sums, _plain_sums),
    "k nearest": Check(_nearest, _plain_nearest),
    "interaction": Check(_interaction, _plain_interaction),
    "AEV": Check(_aev, _plain_aev),
    "equivariant": Check(_equivariant, _plain_equivariant),
    "evaluator": _check_evaluator,
    "environment matrix": Check(_env_mat, _plain_env_mat),
}
