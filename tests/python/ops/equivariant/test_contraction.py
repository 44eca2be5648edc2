import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kmlip
from kmlip._ops.equivariant import contract
from kmlip.nn import SymmetricContraction
from support.asserts import assert_all_close, assert_close, with_derivatives
from support.equivariant_reference import plain_contraction, rotation_of


@settings(max_examples=20)
@given(st.sampled_from([0, 1, 7, 200]), st.sampled_from([1, 19, 140]), st.sampled_from([0, 3, 70]))
def test_any_terms_and_two_derivatives(device, dtype, n_atoms, n_channels, n_terms):
    terms = torch.randint(4, (n_terms, 4))
    terms[::2, 3] = terms[::4, 2] = -1
    elements = torch.randint(2, (n_atoms,)) * 2  # Element 1 is absent.
    inputs = torch.randn(n_atoms, 5, n_channels), torch.randn(3, n_terms, n_channels)
    rest = terms.to(device), 6, kmlip.Segments(elements.to(device), 3)
    ours = with_derivatives(lambda *given: contract(*given, *rest), *(tensor.to(device, dtype) for tensor in inputs))
    exact = (tensor.double() for tensor in inputs)
    assert_all_close(ours, with_derivatives(lambda *given: plain_contraction(*given, terms, 6, elements), *exact))


@pytest.mark.parametrize("term", [[2, 0, 0, 0], [0, 3, -1, -1], [0, 0, -1, 0], [0, -1, -1, -1], [0, 0, 0, -2], None])
def test_a_bad_term_or_element_gives_nan(device, term):
    elements = kmlip.Segments(torch.tensor([0, 0 if term else 9], device=device), 1, check=False)
    terms = torch.tensor([term or [0, 0, 0, 0]], device=device)
    inputs = torch.randn(2, 3, 4, device=device), torch.randn(1, 1, 4, device=device)
    results = with_derivatives(lambda *given: contract(*given, terms, 2, elements), *inputs)
    assert all(result.isnan().all() for result in results)


def n_equivariant_polynomials(max_degree, degree, correlation):
    """By characters: how often the degree, with its parity, occurs in the symmetric power of the components."""
    angles = (torch.arange(200, dtype=torch.float64) + 0.5) * torch.pi / 200

    def character(degrees, power, sign):
        return sum(
            sign ** (d * power) * torch.sin((d + 0.5) * power * angles) / torch.sin(power * angles / 2) for d in degrees
        )

    total = 0
    for sign in (1, -1):
        one, two, three = (character(range(max_degree + 1), power, sign) for power in (1, 2, 3))
        power = [one, (one**2 + two) / 2, (one**3 + 3 * one * two + 2 * three) / 6][correlation - 1]
        total += float((power * character([degree], 1, sign) * (1 - angles.cos())).mean()) / 2
    return round(total)


@pytest.mark.parametrize(("max_degree", "correlation"), [(3, 3), (2, 3), (1, 3), (3, 2), (3, 1)])
def test_the_basis_is_complete_and_equivariant(device, max_degree, correlation):
    degrees = [0, 2, 1, 3]
    layer = SymmetricContraction(2, 3, max_degree, degrees, correlation).double().to(device)
    counts = [n_equivariant_polynomials(max_degree, d, k) for d in degrees for k in range(1, correlation + 1)]
    assert layer.weight.shape[1] == torch.linalg.matrix_rank(layer.basis_bits.view(torch.float64)) == sum(counts)

    features = torch.randn(4, (max_degree + 1) ** 2, 3, dtype=torch.float64, device=device)
    elements, matrix = kmlip.Segments(torch.arange(4, device=device) % 2, 2), torch.randn(3, 3).double()
    for sign in (1, -1):
        turn_in, turn_out = (
            rotation_of(each, sign * torch.linalg.qr(matrix).Q).to(device) for each in (range(max_degree + 1), degrees)
        )
        assert_close(layer(turn_in @ features, elements), turn_out @ layer(features, elements), 1e-12)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="correlation must be from 1 to 3; got 4"):
        SymmetricContraction(2, 3, 2, [0], 4)
    with pytest.raises(ValueError, match="each degree must be from 0 to 2; got 3"):
        SymmetricContraction(2, 3, 1, [3], 2)
    layer, atoms = SymmetricContraction(2, 3, 1, [0]), torch.arange(2)
    with pytest.raises(ValueError, match=r"features must have shape \(atoms, 4, 3\); got \(2, 9, 3\)"):
        layer(torch.ones(2, 9, 3), kmlip.Segments(atoms, 2))
    with pytest.raises(ValueError, match="elements must have 2 segments; got 5"):
        layer(torch.ones(2, 4, 3), kmlip.Segments(atoms, 5))
