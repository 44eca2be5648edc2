import math

import pytest
import torch

import kmlip
from support.asserts import assert_all_close, assert_close, with_derivatives
from support.equivariant_reference import plain_bessel, plain_harmonics


@pytest.mark.parametrize("max_degree", [1, 2, 3])
def test_harmonics_and_two_derivatives_equal_e3nns(device, dtype, max_degree):
    vectors = torch.cat([torch.randn(50, 3), torch.eye(3), -2 * torch.eye(3)])
    ours = with_derivatives(lambda v: kmlip.spherical_harmonics(v, max_degree), vectors.to(device, dtype))
    assert_all_close(ours, with_derivatives(lambda v: plain_harmonics(v, max_degree), vectors.double()))


def test_a_vector_of_zeros_has_only_degree_0(device):
    zeros = torch.zeros(2, 3, device=device)
    values, *derivatives = with_derivatives(lambda v: kmlip.spherical_harmonics(v, 3), zeros)
    assert values.tolist() == [[1] + [0] * 15] * 2
    assert not any(derivative.any() for derivative in derivatives)
    assert kmlip.spherical_harmonics(zeros + 1, 0).tolist() == [[1], [1]]
    assert kmlip.spherical_harmonics(zeros[:0], 2).shape == (0, 9)
    assert kmlip.spherical_harmonics(zeros + torch.nan, 1)[:, 1:].isnan().all()


@pytest.mark.parametrize(("n_functions", "exponent"), [(1, 1), (8, 6), (10, 5), (32, 2)])
def test_the_bessel_basis_and_two_derivatives(device, dtype, n_functions, exponent):
    lengths = torch.cat([0.3 + 6 * torch.rand(200), torch.tensor([5.0, 1e30])])
    ours = with_derivatives(kmlip.nn.BesselBasis(n_functions, 5.0, exponent), lengths.to(device, dtype))
    plain = with_derivatives(lambda r: plain_bessel(r.clamp(max=9), n_functions, 5.0, exponent), lengths.double())
    assert_all_close(ours, plain)


def test_the_bessel_basis_at_the_ends_of_its_range(device):
    basis = kmlip.nn.BesselBasis(3, 2.0)
    lengths = torch.tensor([0, 1e-9, 2, math.inf, -1, math.nan], dtype=torch.float64, device=device)
    values, gradients, *_ = with_derivatives(basis, lengths)
    assert_close(values[:4], [[n * math.pi / 2 for n in (1, 2, 3)]] * 2 + [[0, 0, 0]] * 2)
    assert gradients[:4].abs().max() < 1e-6
    assert values[4:].isnan().all()


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: kmlip.spherical_harmonics(torch.ones(2, 3), 4), ValueError, "max_degree must be from 0 to 3; got 4"),
        (lambda: kmlip.spherical_harmonics(torch.ones(2, 4), 1), ValueError, "vectors must have shape"),
        (lambda: kmlip.spherical_harmonics(torch.ones(2, 3).long(), 1), TypeError, "vectors must be float32"),
        (lambda: kmlip.nn.BesselBasis(-1, 5), ValueError, "n_functions must not be negative"),
        (lambda: kmlip.nn.BesselBasis(8, 0), ValueError, "cutoff must be positive"),
        (lambda: kmlip.nn.BesselBasis(8, 5, 0), ValueError, "exponent must be from 1 to 64; got 0"),
        (lambda: kmlip.nn.BesselBasis(8, 5)(torch.ones(2, 1)), ValueError, "lengths must have"),
    ],
)
def test_bad_input_is_named(action, error, words):
    with pytest.raises(error, match=words):
        action()
