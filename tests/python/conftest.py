import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from support.processes import DEVICES, poisoned_memory

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_and_poisoned():
    torch.manual_seed(0)
    with poisoned_memory():
        yield


@pytest.fixture(params=DEVICES)
def device(request):
    return torch.device(request.param)


@pytest.fixture
def gpu():
    if "cuda" not in DEVICES:
        pytest.skip("needs a GPU")
    return torch.device("cuda")


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    if "KMLIP_DATA" not in os.environ:
        pytest.skip("KMLIP_DATA does not name the folder of real inputs (see docs/building.md)")
    return Path(os.environ["KMLIP_DATA"])
