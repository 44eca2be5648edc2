import importlib
import importlib.metadata
import os
import re
import tomllib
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


def pytest_addoption(parser):
    parser.addoption(
        "--require-peers", action="store_true", help="fail where a peer is missing, and skip no test for it"
    )


def pytest_configure(config):
    if not config.getoption("require_peers"):
        return
    pytest.importorskip = importlib.import_module
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    peers = [re.match(r"[\w-]+", peer)[0] for peer in project["optional-dependencies"]["peers"]]
    if missing := [peer for peer in peers if not any(importlib.metadata.distributions(name=peer))]:
        raise pytest.UsageError(f"These peers are not installed: {', '.join(missing)}")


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
