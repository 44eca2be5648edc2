import functools

import pytest
import torch

import kmlip
from adapted import (
    accelerated,
    assert_same_in_ase,
    assert_same_results,
    assert_saved_as_plain,
    frames,
    operators_run_by,
)
from support.processes import default_dtype

adapter = kmlip.interop.sevennet


@pytest.fixture(autouse=True)
def _with_sevennet():
    pytest.importorskip("sevenn")


def pretrained(name):
    """The package holds these checkpoints, so nothing is downloaded."""
    from sevenn.util import load_checkpoint

    with default_dtype(torch.float32):
        return load_checkpoint(name).build_model()


def in_float64(model):
    """A checkpoint holds its coupling coefficients in float32. This restores their digits, and keeps their signs."""
    from e3nn import o3

    for name, buffer in model.double().named_buffers():
        if "_w3j_" in name:
            exact = o3.wigner_3j(*map(int, name.split("_")[-3:]), dtype=torch.float64)
            buffer.copy_(exact * (exact * buffer).sum().sign())
    return model


def new_batch(model):
    from sevenn.atom_graph_data import AtomGraphData
    from sevenn.train.dataload import atoms_to_graph
    from torch_geometric.data import Batch

    weight, graphs = next(model.parameters()), []
    for atoms in frames():
        graph = AtomGraphData.from_numpy_dict(atoms_to_graph(atoms, model.cutoff, y_from_calc=True))
        graph["data_modality"] = "PBE"
        graphs.append(graph.apply(lambda tensor: tensor.to(weight.dtype) if tensor.is_floating_point() else tensor))
    return Batch.from_data_list(graphs).to(weight.device)


def results_of(model, names=("inferred_total_energy", "inferred_force", "inferred_stress")):
    model.set_is_batch_data(True)
    found = model.train()(new_batch(model))
    return {name: found[name] for name in names}


@pytest.mark.parametrize("name", ["7net-0", "7net-l3i5", "7net-mf-0"])
def test_results_and_parameter_gradients_of_real_checkpoints(name, device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)  # SevenNet's one-hot rows are always float32.
    plain, model = (in_float64(pretrained(name)).to(device) for _ in range(2))
    accelerated(adapter, model)
    assert_same_results(results_of, model, plain)
    n_edges, rows = new_batch(model).edge_index.shape[1], operators_run_by(lambda: results_of(model))
    assert rows["_convolve"] == {n_edges // 2}
    assert rows.get("_segment_outer") == (None if "mf" in name else {n_edges})


def test_it_trains_runs_in_ase_and_saves_as_plain(tmp_path):
    from sevenn.calculator import SevenNetCalculator
    from sevenn.train.loss import ForceLoss
    from sevenn.train.trainer import Trainer

    with default_dtype(torch.float32):
        plain = pretrained("7net-0")
        model, before = accelerated(adapter, pretrained("7net-0")), results_of(plain)["inferred_force"]
        for each in (plain, model):
            losses = [(ForceLoss(criterion=torch.nn.MSELoss()), 1.0)]
            Trainer(each, losses, torch.optim.SGD, {"lr": 1e-4}, device="cpu").run_one_epoch([new_batch(each)], True)
        assert not torch.allclose(results_of(plain)["inferred_force"], before, rtol=1e-3)
        assert list(model.state_dict()) == list(plain.state_dict())
        # e3nn cannot pickle SevenNet's harmonics, so this saves only a layer.
        assert_saved_as_plain(model.get_submodule("1_convolution"), plain.get_submodule("1_convolution"), tmp_path)
        calculator_of = functools.partial(SevenNetCalculator, file_type="model_instance", device="cpu")
        assert_same_in_ase(calculator_of, model, plain, 2e-5)

        for each in (plain, model):
            each.force_output.use_atomic_virial = True
        ours, theirs = (results_of(each, ["inferred_atomic_virial"]) for each in (model, plain))
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
