"""hippynn's graphs and layers after `accelerate`, against themselves before it."""

import copy
import pickle

import ase.neighborlist
import numpy as np
import pytest
import torch
from ase.build import molecule

import kmlip
from kmlip.interop.hippynn import accelerate
from support.asserts import assert_close, launches_of
from support.inputs import random_crystals
from support.processes import run_python

hippynn = pytest.importorskip("hippynn")
from hippynn.graphs import GraphModule, inputs, loss, networks, physics, targets  # noqa: E402
from hippynn.graphs.nodes import indexers, misc  # noqa: E402
from hippynn.graphs.nodes import pairs as finders  # noqa: E402
from hippynn.layers import hiplayers  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

CUTOFF = 3.5
SIZES = {"n_features": 10, "n_sensitivities": 5, "n_atom_layers": 1, "n_interaction_layers": 2}
SIZES |= {"dist_soft_min": 0.75, "dist_soft_max": 3.0, "dist_hard_max": CUTOFF, "possible_species": [0, 1, 8]}
NETWORKS = ["Hipnn", "HipnnVec", "HipnnQuad", "HipHopnn"]


@pytest.fixture(autouse=True)
def _plain_torch_in_float64(tmp_path, monkeypatch):
    hippynn.custom_kernels.set_custom_kernels("_pytorch_raw")
    monkeypatch.chdir(tmp_path)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def nodes_of(network, finder=None, **options):
    """The inputs, and the energy, forces and, for a periodic finder, stress."""
    species, positions = inputs.SpeciesNode(db_name="Z"), inputs.PositionsNode(db_name="R")
    given = parents = [species, positions]
    if finder:
        given = [species, positions, inputs.CellNode(db_name="cell")]
        strain = misc.StrainInducer("strain", given[1:])
        encoder, padding = indexers.acquire_encoding_padding(species, SIZES["possible_species"])
        skin = {"skin": 0.2} if "Memory" in finder else {}
        where = (strain.strained_coordinates, encoder.nonblank, padding.real_atoms, padding.inv_real_atoms)
        where += (strain.strained_cell,)
        if not finder.startswith("PeriodicPairIndexer"):
            where += (padding.mol_index, padding.n_molecules, padding.n_atoms_max)
        parents = [padding, getattr(finders, finder)("pairs", where, dist_hard_max=CUTOFF, **skin)]
    node = getattr(networks, network)("network", parents, periodic=bool(finder), module_kwargs=SIZES | options)
    node.torch_module.double()  # HIP-HOP's tables have the dtype that hippynn was imported under.
    energy = targets.HEnergyNode("energy", node).mol_energy
    if not finder:
        return given, [energy, physics.GradientNode("forces", (energy, positions), sign=-1)]
    derived = physics.StressForceNode("derived", (energy, strain.strain, positions, given[2]))
    return given, [energy, derived.forces, derived.stress]


def padded_frames(device, n_frames=3):
    species = torch.tensor([[1, 8, 1, 8, 1], [8, 1, 1, 0, 0], [8, 0, 0, 0, 0]]).repeat(n_frames // 3, 1)
    lattice = torch.tensor([[0.0, 0, 0], [1.3, 0, 0], [0, 1.4, 0], [0, 0, 1.5], [5.3, 1, 1]])
    cells = 3 * torch.eye(3) + torch.rand(n_frames, 3, 3)
    return [tensor.to(device) for tensor in (species, lattice + 0.3 * torch.rand(n_frames, 5, 3), cells)]


def outputs_and_gradients(model, arguments):
    outputs = model(*(tensor.clone().requires_grad_(tensor.is_floating_point()) for tensor in arguments))
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    total = sum(output.square().sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(total, parameters, materialize_grads=True)]


def assert_unchanged(model, arguments, reference=None):
    expected = outputs_and_gradients(reference or model, arguments)
    before = torch.ops.kmlip._launch_count(arguments[0].device)
    assert accelerate(model) is model
    for ours, theirs in zip(outputs_and_gradients(model, arguments), expected, strict=True):
        assert_close(ours, theirs, 1e-9)
    assert torch.ops.kmlip._launch_count(arguments[0].device) > before


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("finder", [None, "PeriodicPairIndexer"])
def test_energies_forces_stress_and_gradients(device, network, finder):
    given, outputs = nodes_of(network, finder)
    assert_unchanged(GraphModule(given, outputs).to(device), padded_frames(device)[: len(given)])


@pytest.mark.parametrize(("l_max", "n_max"), [(1, 2), (2, 3), (2, 4), (3, 2), (3, 3)])
def test_the_other_orders_of_hip_hop(device, l_max, n_max):
    given, outputs = nodes_of("HipHopnn", l_max=l_max, n_max=n_max, group_norm=n_max != 3)
    assert_unchanged(GraphModule(given, outputs).to(device), padded_frames(device)[:2])


@pytest.mark.parametrize(
    "finder",
    ["PeriodicPairIndexerMemory", "NumpyDynamicPairs", "DynamicPeriodicPairs", "KDTreePairs", "KDTreePairsMemory"],
)
def test_every_periodic_finder_gives_the_right_stress(device, finder):
    models = []
    for name in (finder, "PeriodicPairIndexer"):
        torch.manual_seed(0)
        models.append(GraphModule(*nodes_of("HipnnVec", name)).to(device))
    assert_unchanged(models[0], padded_frames(device), reference=models[1])


@pytest.mark.parametrize("finder", ["PeriodicPairIndexer", "TorchNeighbors"])
def test_a_finder_keeps_its_conventions(finder):
    species, positions, cells = padded_frames("cpu")
    real = species.flatten().nonzero()[:, 0]
    inverse = torch.zeros(15, dtype=torch.int64).index_put_((real,), torch.arange(len(real)))
    arguments = [positions, species > 0, real, inverse, cells, *[real // 5, 3, 5] * (finder == "TorchNeighbors")]

    def rows_of(module):
        lengths, first, second, vectors, shifts, *numbers = module(*arguments)
        keys = torch.column_stack([first, second, shifts.long(), *numbers]).numpy()
        order = np.lexsort(keys.T)
        return keys[order].tolist(), torch.column_stack([lengths, vectors])[order]

    module = getattr(hippynn.layers.pairs, finder)(CUTOFF)
    theirs, ours = rows_of(module), rows_of(accelerate(module))
    assert ours[0] == theirs[0]
    assert_close(ours[1], theirs[1])


class Sines(hiplayers.sensitivity.SensitivityModule):
    def __init__(self, n_dist, min_dist_soft, max_dist_soft, hard_max_dist):
        super().__init__(hard_max_dist, hiplayers.sensitivity.CosCutoff)
        self.waves = torch.nn.Parameter(torch.arange(1.0, n_dist + 1))

    def forward(self, distances):
        return torch.sin(distances.unsqueeze(1) * self.waves) * self.cutoff(distances).unsqueeze(1)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("sensitivity", ["linear", Sines])
def test_other_sensitivity_modules(device, network, sensitivity):
    given, outputs = nodes_of(network, sensitivity_type=sensitivity, resnet=sensitivity == "linear")
    assert_unchanged(GraphModule(given, outputs).to(device), padded_frames(device)[:2])


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("sensitivity", ["inverse", Sines])
def test_layers_wide_enough_for_the_banded_sums(device, network, sensitivity):
    given, outputs = nodes_of(network, sensitivity_type=sensitivity, n_features=64, n_sensitivities=12)
    assert_unchanged(GraphModule(given, outputs).to(device), padded_frames(device)[:2])


def test_an_unknown_layer_is_named_and_left_alone():
    class Doubled(hiplayers.InteractLayer):
        pass

    network = hippynn.networks.hipnn.Hipnn(**SIZES)
    network.interaction_layers[1].__class__ = Doubled
    with pytest.warns(UserWarning, match=r"blocks\.1\.0\.base_layer \(Doubled\)"):
        accelerate(network)
    assert type(network.interaction_layers[1]) is Doubled
    with pytest.raises(ValueError, match="got a Linear with none"):
        accelerate(torch.nn.Linear(1, 1))


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("n_pairs", [0, 25])
def test_as_lammps_calls_the_layers(device, network, n_pairs):
    """Atoms 4 to 7 are ghosts of 0 to 3, whose features and gradients pass through hooks."""
    module = nodes_of(network)[1][0].parents[0].parents[0].torch_module.to(device)
    first, second = torch.randint(4, (n_pairs,)).to(device), torch.randint(8, (n_pairs,)).to(device)
    one_hot, vectors = torch.eye(2).repeat(4, 1).to(device), (0.6 + torch.rand(n_pairs, 3)).to(device).requires_grad_()

    def to_ghosts(_, arguments):
        arguments[0].data[4:] = arguments[0].data[:4]

    def from_ghosts(_, by_input, __):
        return torch.cat([by_input[0][:4] + by_input[0][4:], 0 * by_input[0][4:]]), *by_input[1:]

    module.interaction_layers[1].register_forward_pre_hook(to_ghosts)
    module.interaction_layers[1].register_full_backward_hook(from_ghosts)

    def results():
        features = module(one_hot, first, second, vectors.norm(dim=1), *[vectors] * (network != "Hipnn"))[-1][:4]
        return features, torch.autograd.grad(features.square().sum(), vectors)[0]

    expected = results()
    accelerate(module)
    for ours, theirs in zip(results(), expected, strict=True):
        assert_close(ours, theirs, 1e-9)


def test_its_training_runs_and_what_it_saves_loads_without_kmlip(device):
    _, (energy, forces) = nodes_of("HipnnQuad")
    energy.db_name, forces.db_name = "E", "F"
    error = loss.MSELoss.of_node(energy) + loss.MSELoss.of_node(forces)
    modules, database_arguments = hippynn.experiment.assemble_for_training(error, {"error": error})
    species, positions, _ = padded_frames("cpu", 12)
    arrays = {"Z": species.numpy(), "R": positions.numpy(), "E": np.ones((12, 1)), "F": np.zeros((12, 5, 3))}
    database = hippynn.databases.Database(arrays, **database_arguments, seed=0, test_size=0.25, valid_size=0.25)
    start = copy.deepcopy(accelerate(modules.model))
    assert [type(module) for module in start.modules()] == [type(module) for module in modules.model.modules()]
    setup = hippynn.experiment.SetupParams(
        device=device, stopping_key="error", batch_size=3, learning_rate=0.01, max_epochs=3, fraction_train_eval=1
    )
    hippynn.experiment.setup_and_train(modules, database, setup)

    def energies_of(model):
        given = {"Z": species, "R": positions}
        outputs = model.cpu()(*(given[node.db_name] for node in model.input_nodes))
        return next(output for output in outputs if output.shape == (12, 1)).detach()

    assert (energies_of(modules.model) - 1).norm() < (energies_of(start) - 1).norm()
    torch.save({"Z": species, "R": positions}, "given.pt")
    result = run_python("""
import sys, torch
sys.modules["kmlip"] = None
torch.set_default_dtype(torch.float64)
import hippynn
hippynn.custom_kernels.set_custom_kernels("_pytorch_raw")
model = hippynn.experiment.serialization.load_model_from_cwd(model_device="cpu")
given = torch.load("given.pt")
torch.save(model(*(given[node.db_name] for node in model.input_nodes)), "outputs.pt")
""")
    assert result.returncode == 0, result.stderr
    assert_close(next(o for o in torch.load("outputs.pt") if o.shape == (12, 1)), energies_of(modules.model), 1e-9)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_our_layer_and_theirs_exchange_state_dicts(device, order):
    options = {"cusp_reg": 1e-2} if order else {}
    kind = (hiplayers.InteractLayer, hiplayers.InteractLayerVec, hiplayers.InteractLayerQuad)[order]
    theirs = kind(4, 6, 5, 0.75, 3.0, CUTOFF, hiplayers.InverseSensitivityModule, **options).to(device)
    ours = kmlip.nn.HipnnInteraction(4, 6, cutoff=CUTOFF, n_sensitivities=5, tensor_order=order).to(device)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    positions, cell, _ = random_crystals([7], device=device)
    pairs, features = kmlip.neighbor_list(positions, CUTOFF, cell), torch.randn(7, 4).to(device)
    vectors = kmlip.pair_vectors(positions, pairs, cell)
    expected = theirs(features, pairs.first, pairs.second, vectors.norm(dim=1), *[vectors] * (order > 0))
    assert_close(ours(features, vectors, pairs), expected, 1e-11)


@pytest.mark.parametrize("edit", [lambda ids: ids, lambda ids: ids.data], ids=["in place", "through data"])
def test_the_layers_follow_an_edit_of_the_finders_indices(device, edit):
    given, outputs = nodes_of("Hipnn")
    model = GraphModule(given, outputs[:1]).to(device)
    finder = next(module for module in model.modules() if type(module).__name__ == "OpenPairIndexer")

    def change_the_senders(_, __, found):
        edit(found[2]).clamp_(max=3)

    finder.register_forward_hook(change_the_senders)
    with torch.no_grad():
        (expected,) = model(*(frames := padded_frames(device)[:2]))
        assert_close(accelerate(model)(*frames)[0], expected, 1e-9)


def test_a_predictor(device):
    given, outputs = nodes_of("HipnnVec")
    predictor = hippynn.graphs.Predictor(given, outputs, model_device=device)
    species, positions, _ = padded_frames(device)
    expected, results = predictor(Z=species, R=positions), []
    assert accelerate(predictor) is predictor
    assert launches_of(lambda: results.append(predictor(Z=species, R=positions)), device) > 0
    for node in outputs:
        assert_close(results[0][node.name], expected[node.name], 1e-9)
    with pytest.raises(TypeError, match="a Predictor or a HippynnCalculator; got str"):
        accelerate("model")


@pytest.mark.parametrize("periodic", [True, False])
def test_its_ase_calculator_needs_no_search_of_ases(device, monkeypatch, periodic):
    from hippynn.interfaces.ase_interface import HippynnCalculator

    parents = [inputs.SpeciesNode(db_name="Z"), inputs.PositionsNode(db_name="R"), inputs.CellNode(db_name="cell")]
    network = networks.HipnnVec("network", parents, periodic=True, module_kwargs=SIZES)
    calculator = HippynnCalculator(targets.HEnergyNode("energy", network), skin=0.3, en_unit=1).to(device)
    frames = [molecule("H2O", cell=[3, 4, 5], pbc=periodic).repeat((size, 1, 1)) for size in (2, 2, 2, 1)]
    frames[1].rattle(0.05)
    frames[2].set_cell(0.8 * frames[2].cell[:], scale_atoms=True)

    def results_of(each):
        return [get(atoms) for atoms in frames for get in (each.get_energy, each.get_forces, each.get_stress)]

    expected = results_of(calculator)
    assert accelerate(calculator) is calculator
    monkeypatch.setattr(ase.neighborlist.NeighborList, "update", None)
    for each in (calculator, copy.deepcopy(calculator)):
        for ours, theirs in zip(results_of(each), expected, strict=True):
            assert_close(torch.as_tensor(ours), theirs, 1e-9)
    assert b"kmlip" not in pickle.dumps(calculator)


@pytest.mark.parametrize(
    ("finder", "dtypes"),
    [
        ("NPNeighbors", (torch.float32, torch.float64)),
        ("NPNeighbors", (torch.float64, torch.float32)),
        ("KDTreeNeighbors", (torch.float64, torch.float64)),
    ],
)
def test_a_finder_with_mixed_dtypes_and_a_pair_at_the_cutoff(finder, dtypes):
    positions, atoms = torch.tensor([[[0, 0, 0], [2, 0, 0], [0, 1, 0]]], dtype=dtypes[0]), torch.arange(3)
    given = (positions, atoms[None] >= 0, atoms, atoms, 6 * torch.eye(3, dtype=dtypes[1])[None], 0 * atoms, 1, 3)
    plain = getattr(hippynn.layers.pairs.dispatch, finder)(2.0)
    ours, theirs = (each(*given)[0].sort().values for each in (accelerate(copy.deepcopy(plain)), plain))
    torch.testing.assert_close(ours, theirs)
    assert ours.tolist() == [1, 1] + [2, 2] * (finder == "KDTreeNeighbors")
