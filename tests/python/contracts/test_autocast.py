"""Under autocast the kernels compute in float32, and leave float64 alone."""

import pytest
import torch

from cases import Scene, results_of
from support.asserts import assert_close, assert_same_bits


def under_autocast(case, device, narrow):
    return torch.autocast(device.type, narrow)(case.forward)


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
def test_full_precision_is_kept(case, device, dtype, narrow):
    case, scene = case.to(dtype), Scene.random(device, dtype=dtype)
    results, expected = results_of(under_autocast(case, device, narrow), scene), results_of(case, scene)
    if case.has_dense_layers:  # Its dense layers are torch's, which autocast runs in half precision.
        assert_close(results[0], expected[0], 0.05)
        assert all(result.isfinite().all() for result in results)
    else:
        assert_same_bits(results, expected)


def test_narrow_arguments_are_widened(case, scene, device):
    """Features come from dense layers, so under autocast they are in half precision. Positions are not."""

    def fed(positions, cell, features, species):
        return case(positions, cell, features.bfloat16(), species)

    scene = scene._replace(features=scene.features.sign())  # Exact in any precision.
    results = results_of(torch.autocast(device.type, torch.bfloat16)(fed), scene, order=1)
    assert_same_bits(results[:1], [under_autocast(case, device, torch.bfloat16)(*scene)])
    assert results[0].dtype == torch.float32
    assert all(result.isfinite().all() for result in results)
