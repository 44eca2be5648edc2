"""torch.compile and torch.export trace every case as one graph, which is also right for new inputs."""

import io

import pytest
import torch

from cases import CASES, Scene, results_of
from support.asserts import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def assert_alike(traced, case, scene, order):
    for ours, expected in zip(results_of(traced, scene, order), results_of(case, scene, order), strict=True):
        assert_close(ours, expected, 1e-4)


def test_one_graph_serves_every_size(kind, device):
    case = kind(reads=False).to(device)
    compiled = torch.compile(case, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_alike(compiled, case, Scene.random(device, 4, 11), order=1)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_alike(compiled, case, Scene.random(device, 5, 14), order=1)


def test_the_forms_that_read_compile_too(kind, device):
    case = kind().to(device)
    assert_alike(torch.compile(case, backend="aot_eager"), case, Scene.random(device), order=1)


def test_inductor(device):
    cases = [kind(reads=False).to(device) for kind in CASES]

    def every_case(*scene):
        return torch.cat([case(*scene).flatten() for case in cases])

    scene = Scene.random(device)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(every_case, fullgraph=True)(*scene), every_case(*scene))


def test_export_save_and_load(kind, device):
    case, file = kind(reads=False).to(device), io.BytesIO()
    example = Scene.random(device)
    example = (*(tensor.requires_grad_() for tensor in example[:3]), example.species)
    torch.export.save(torch.export.export(case, example), file)
    assert_alike(torch.export.load(io.BytesIO(file.getvalue())).module(), case, Scene.random(device), order=2)
