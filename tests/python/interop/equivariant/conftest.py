import pytest
import torch

from support.processes import default_dtype

torch.serialization.add_safe_globals([slice])  # e3nn 0.4.4 unpickles its constants.


@pytest.fixture(autouse=True)
def _in_float64_and_a_new_folder(tmp_path, monkeypatch):
    """TorchScript's optimiser takes seconds for each of e3nn's products, so it is off."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "0")  # Restores what importing a package sets.
    with default_dtype(torch.float64), torch.jit.optimized_execution(False):
        yield
