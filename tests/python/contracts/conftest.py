import pytest

from cases import CASES, Scene


@pytest.fixture(params=CASES, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["reads", "reads_nothing"])
def case(request, kind, device):
    return kind(request.param).to(device)


@pytest.fixture
def scene(device):
    return Scene.random(device)
