import copy
import functools

import pytest
import torch

import kmlip
from adapted import (
    ELEMENTS,
    accelerated,
    assert_same_in_ase,
    assert_same_results,
    assert_saved_as_plain,
    frames,
    operators_run_by,
)

adapter = kmlip.interop.nequip
CUTOFF = 5.0
SMALL = {"_target_": "nequip.model.NequIPGNNModel", "seed": 0, "model_dtype": "float64", "r_max": CUTOFF}
SMALL |= {"type_names": list(ELEMENTS), "num_layers": 2, "num_features": 5, "radial_mlp_width": 6}
SMALL |= {"avg_num_neighbors": 9.0, "per_type_energy_scales": 1.0, "per_type_energy_shifts": 0.0}
KINDS = {
    "both parities": {"l_max": 2, "parity": True, "num_layers": 3, "num_features": [5, 3, 2], "bessel_trainable": True},
    "a cutoff for each direction": {"per_edge_type_cutoff": {"O": {"Cu": 3.0}}},
}


@pytest.fixture(autouse=True)
def _with_nequip():
    pytest.importorskip("nequip")
    from nequip.utils.global_state import set_global_state

    set_global_state()


def plain_and_accelerated(device="cpu", **options):
    from hydra.utils import instantiate

    plain = instantiate(SMALL | options, _convert_="all").to(device)
    return plain, accelerated(adapter, copy.deepcopy(plain))


def transforms():
    from nequip.data import transforms

    return [transforms.ChemicalSpeciesToAtomTypeMapper(list(ELEMENTS)), transforms.NeighborListTransform(CUTOFF)]


def new_batch(device="cpu"):
    from nequip.data import AtomicDataDict, from_ase

    graphs = [functools.reduce(lambda data, step: step(data), transforms(), from_ase(atoms)) for atoms in frames()]
    return AtomicDataDict.to_(AtomicDataDict.batched_from_list(graphs), device)


def results_of(model):
    found = model(new_batch(next(model.parameters()).device))
    return {name: found[name] for name in ("total_energy", "forces", "stress")}


@pytest.mark.parametrize("kind", KINDS)
def test_results_and_parameter_gradients(kind, device):
    plain, model = plain_and_accelerated(device, **KINDS[kind])
    assert_same_results(results_of, model, plain)
    n_edges, rows = new_batch()["edge_index"].shape[1], operators_run_by(lambda: results_of(model))
    assert rows["_convolve"] == {n_edges // 2 if kind == "both parities" else n_edges}
    assert rows["_segment_outer"] == {n_edges}


def test_forces_by_edge():
    from nequip.nn import with_edge_vectors_

    plain, model = plain_and_accelerated()
    ours, theirs = (each.model(with_edge_vectors_(new_batch(), False))["edge_forces"] for each in (model, plain))
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-12)


def test_it_trains_runs_in_ase_and_saves_as_plain(tmp_path):
    import lightning
    from nequip.integrations.ase import NequIPCalculator
    from nequip.train import NequIPLightningModule

    def trained(prepare):
        module = NequIPLightningModule(
            SMALL,
            {"train": 1, "val": 0, "test": 0, "predict": 0},
            optimizer={"_target_": "torch.optim.SGD", "lr": 1e-3},
            loss={"_target_": "nequip.train.EnergyForceLoss"},
        )
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, limit_val_batches=0, precision=64, **quiet)
        trainer.fit(prepare(module), torch.utils.data.DataLoader([new_batch()], batch_size=None))
        return module.model["sole_model"]

    plain, model = trained(lambda module: module), trained(adapter.accelerate)
    assert "_convolve" in operators_run_by(lambda: results_of(model))
    assert not torch.equal(results_of(plain)["forces"], results_of(plain_and_accelerated()[0])["forces"])
    assert_same_results(results_of, assert_saved_as_plain(model, plain, tmp_path), plain)
    assert_same_in_ase(lambda each: NequIPCalculator(each.eval(), "cpu", transforms=transforms()), model, plain)


def test_what_is_left_alone_is_named():
    from hydra.utils import instantiate

    plain = instantiate(SMALL | {"l_max": 4, "num_layers": 1}, _convert_="all")
    with pytest.warns(UserWarning, match=r"left these to NequIP.*layer0_convnet\.conv \(its product is not"):
        model = adapter.accelerate(copy.deepcopy(plain))
    assert_same_results(results_of, model, plain)
