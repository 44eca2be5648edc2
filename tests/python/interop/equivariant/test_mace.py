"""MACE needs an older e3nn than the other peers, so it is imported on use, in a process of its own."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import set_checkpoint_early_stop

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
from support.asserts import assert_close

pytestmark = pytest.mark.mace
adapter = kmlip.interop.mace
CUTOFF = 5.0
KINDS = {
    "medium": {},
    "large, with a plain first block": {"hidden": "4x0e+4x1o+4x2e", "max_ell": 2, "first": "RealAgnostic"},
    "density": {
        "first": "RealAgnosticDensity",
        "block": "RealAgnosticDensityResidual",
        "distance_transform": "Agnesi",
        "pair_repulsion": True,
        "apply_cutoff": False,
        "max_ell": 2,
        "correlation": 2,
    },
    "weights by both elements": {
        "first": "RealAgnosticResidualNonLinear",
        "block": "RealAgnosticAttResidual",
        "use_agnostic_product": True,
        "max_ell": 1,
    },
    "small": {"hidden": "4x0e", "max_ell": 1, "correlation": 2},
}


def new_model(hidden="4x0e+4x1o", first="RealAgnosticResidual", block="RealAgnosticResidual", **options):
    from e3nn import o3
    from mace import modules

    sizes = {"r_max": CUTOFF, "num_bessel": 5, "num_polynomial_cutoff": 5, "max_ell": 3, "correlation": 3}
    sizes |= {"num_interactions": 2, "radial_MLP": [7, 6], "use_reduced_cg": False, "avg_num_neighbors": 9.0}
    return modules.ScaleShiftMACE(
        interaction_cls_first=modules.interaction_classes[f"{first}InteractionBlock"],
        interaction_cls=modules.interaction_classes[f"{block}InteractionBlock"],
        hidden_irreps=o3.Irreps(hidden),
        MLP_irreps=o3.Irreps("3x0e"),
        gate=torch.nn.functional.silu,
        num_elements=len(ELEMENTS),
        atomic_numbers=list(ELEMENTS.values()),
        atomic_energies=np.zeros(len(ELEMENTS)),
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
        **sizes | options,
    )


@functools.cache
def _built(kind):
    return new_model(**KINDS[kind])


def plain_and_accelerated(kind, device="cpu"):
    plain = copy.deepcopy(_built(kind)).to(device)
    return plain, accelerated(adapter, copy.deepcopy(plain))


def new_batch(device="cpu"):
    from mace import data, tools

    table = tools.AtomicNumberTable(list(ELEMENTS.values()))
    graphs = [data.AtomicData.from_config(data.config_from_atoms(atoms), table, CUTOFF) for atoms in frames()]
    return tools.torch_geometric.Batch.from_data_list(graphs).to(device)


def results_of(model, change=lambda batch: None, names=("energy", "forces", "stress"), **options):
    batch = new_batch(model.atomic_numbers.device).to_dict()
    change(batch)
    found = model(batch, training=True, compute_stress=True, **options)
    return {name: found[name] for name in names}


def energy_of(model, batch):
    return model(dict(batch), compute_force=False)["energy"]


@pytest.mark.parametrize("kind", KINDS)
def test_results_and_parameter_gradients(kind, device):
    plain, model = plain_and_accelerated(kind, device)
    assert_same_results(results_of, model, plain)
    assert {"_convolve", "_contract", "_spherical_harmonics"} <= set(operators_run_by(lambda: results_of(model)))


def test_the_savings_are_taken():
    _, model = plain_and_accelerated("medium")
    n_edges, rows = new_batch().edge_index.shape[1], operators_run_by(lambda: results_of(model))
    assert (rows["_convolve"], rows["_segment_outer"], rows["_contract"]) == ({n_edges // 2}, {n_edges}, {3})


def drop_an_edge(batch):
    batch.update(
        edge_index=batch["edge_index"][:, 1:], shifts=batch["shifts"][1:], unit_shifts=batch["unit_shifts"][1:]
    )


def move_an_image(batch):
    batch["unit_shifts"][3, 0] += 0.01


def mix_elements(batch):
    batch["node_attrs"][0] = torch.tensor([0, 0.5, 0.25, 0.25])


def remove_the_edges(batch):
    batch.update(
        edge_index=batch["edge_index"][:, :0], shifts=batch["shifts"][:0], unit_shifts=batch["unit_shifts"][:0]
    )


@pytest.mark.parametrize("change", [drop_an_edge, move_an_image, mix_elements, remove_the_edges])
def test_input_that_allows_no_saving(change):
    plain, model = plain_and_accelerated("small")
    assert_same_results(functools.partial(results_of, change=change), model, plain)


def test_results_by_edge_and_by_attribute():
    plain, model = plain_and_accelerated("small")
    by_edge = functools.partial(results_of, names=("edge_forces", "atomic_virials"), compute_atomic_stresses=True)
    assert_same_results(by_edge, model, plain)

    def by_attribute(each):
        batch = new_batch().to_dict()
        attributes = batch["node_attrs"].requires_grad_()
        return torch.autograd.grad(each(batch, training=True)["energy"].sum(), attributes)[0]

    assert_close(by_attribute(model), by_attribute(plain), 1e-9)


def test_a_hessian():
    plain, model = plain_and_accelerated("small")
    ours, theirs = (each(new_batch().to_dict(), compute_hessian=True)["hessian"] for each in (model, plain))
    assert_close(ours, theirs, 1e-9)


@pytest.mark.parametrize(
    "name",
    [
        "radial_embedding.bessel_fn",
        "node_embedding",
        "interactions.0.conv_tp",
        "interactions.0.conv_tp_weights",
        "interactions.1.conv_tp_weights.layer2",
        "interactions.1.skip_tp",
        "products.0.symmetric_contractions.contractions.0",
    ],
)
def test_a_hook_that_changes_each_row_is_honoured(name):
    plain, model = plain_and_accelerated("small")
    for each in (plain, model):
        each.get_submodule(name).register_forward_hook(
            lambda _, __, rows: rows * torch.arange(len(rows))[:, None].cos()
        )
    assert_same_results(results_of, model, plain)


def test_a_layer_that_is_computed_again_in_the_backward_pass():
    plain, model = plain_and_accelerated("small")
    for each in (plain, model):
        each.interactions[1], each.products[1] = map(checkpoint_wrapper, (each.interactions[1], each.products[1]))
    with set_checkpoint_early_stop(False):  # It stops by an exception, which TorchScript turns into an error.
        energies = [energy_of(each, new_batch().to_dict()).sum() for each in (model, plain)]
    ours, theirs = torch.autograd.grad(energies, [each.node_embedding.linear.weight for each in (model, plain)])
    assert_close(ours, theirs, 1e-9)


def test_a_state_dict_with_other_constants_is_followed():
    plain, model = plain_and_accelerated("medium")
    results_of(model)
    state = {
        name: -value if "_w3j_1_2_3" in name or "U_matrix_2" in name else value
        for name, value in plain.state_dict().items()
    }
    assert any("_w3j_1_2_3" in name for name in state)
    for each in (plain, model):
        each.load_state_dict(state)
    batch = new_batch().to_dict()
    assert_close(make_fx(lambda: energy_of(model, batch))()(), energy_of(plain, batch), 1e-12)
    assert_same_results(results_of, model, plain)


def test_it_trains_runs_in_ase_and_saves_as_plain(tmp_path):
    from mace import calculators, modules
    from mace.tools.scripts_utils import extract_config_mace_model
    from mace.tools.train import take_step

    plain, model = plain_and_accelerated("small")
    before = results_of(plain)["energy"]
    for each in (plain, model):
        optimizer, outputs = (
            torch.optim.SGD(each.parameters(), 1e-3),
            {"forces": True, "virials": False, "stress": True},
        )
        for _ in range(2):
            take_step(each, modules.WeightedEnergyForcesLoss(), new_batch(), optimizer, None, outputs, 10, "cpu")
    assert not torch.equal(results_of(plain)["energy"], before)
    assert_same_results(results_of, assert_saved_as_plain(model, plain, tmp_path), plain)
    rebuilt = accelerated(adapter, type(model)(**pickle.loads(pickle.dumps(extract_config_mace_model(model)))))
    assert "_convolve" in operators_run_by(lambda: results_of(rebuilt))
    assert_same_in_ase(lambda each: calculators.MACECalculator(models=each, default_dtype="float64"), model, plain)


def test_float32():
    def in_float32(batch):
        batch.update(
            {name: batch[name].float() for name in ("positions", "cell", "shifts", "unit_shifts", "node_attrs")}
        )

    plain, model = plain_and_accelerated("medium")
    assert_close(results_of(model.float(), in_float32)["forces"], results_of(plain)["forces"], 1e-4)


def test_what_is_left_alone_is_named():
    plain = new_model("2x0e", max_ell=4, correlation=1)
    with pytest.warns(UserWarning, match=r"left these to MACE.*interactions\.0 \(its product is not.*interactions\.1"):
        model = adapter.accelerate(copy.deepcopy(plain))
    assert_same_results(results_of, model, plain)
    with pytest.raises(ValueError, match="model must hold a layer of MACE; got a Linear with none"):
        adapter.accelerate(torch.nn.Linear(1, 1))
