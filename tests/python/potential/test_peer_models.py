"""The evaluator against the models of hippynn and TorchANI, as those packages run them."""

import copy

import ase.build
import ase.units
import numpy as np
import pytest
import torch
from torch import nn

import kmlip
from support.asserts import assert_close
from support.potentials import inputs_of, shaken, structures

hippynn, torchani = pytest.importorskip("hippynn"), pytest.importorskip("torchani")
from hippynn.graphs import GraphModule, Predictor, inputs, networks, physics, targets  # noqa: E402
from hippynn.graphs.nodes import indexers, pairs  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"n_features": 10, "n_sensitivities": 5, "n_atom_layers": 1, "n_interaction_layers": 2}
SIZES |= {"dist_soft_min": 0.75, "dist_soft_max": 3.0, "dist_hard_max": 3.5, "possible_species": [0, 8, 1, 29]}
SYMBOLS = ("H", "C", "O", "Cl")


@pytest.fixture(autouse=True)
def _plain_torch_in_float64(tmp_path, monkeypatch):
    hippynn.custom_kernels.set_custom_kernels("_pytorch_raw")
    monkeypatch.chdir(tmp_path)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def hippynn_nodes(kind="HipnnQuad", periodic=True, first_is_interacting=False, **options):
    """The inputs, the network and the energy."""
    given = [inputs.SpeciesNode(db_name="Z"), inputs.PositionsNode(db_name="R")]
    given += [inputs.CellNode(db_name="cell")] * periodic
    network = getattr(networks, kind)("network", given, periodic=periodic, module_kwargs=SIZES | options)
    return given, network, targets.HEnergyNode("energy", network, first_is_interacting=first_is_interacting)


def hippynn_graph(*arguments, **options):
    given, _, energy = hippynn_nodes(*arguments, **options)
    forces = physics.GradientNode("forces", (energy.mol_energy, given[1]), sign=-1)
    return shaken(GraphModule(given, [energy.mol_energy, forces]))


def boxed(atoms):
    """hippynn has no open axes in a periodic system, so they get a vacuum."""
    atoms.center(vacuum=6, axis=np.flatnonzero(~atoms.pbc))
    atoms.wrap()
    return atoms


def assert_hippynn_agrees(graph, potential, device, periodic=True):
    for atoms in structures() if periodic else structures()[:2]:
        numbers, positions, cell, pbc, _ = inputs_of([boxed(atoms)], device)
        energy, forces = graph(numbers[None], positions[None].clone().requires_grad_(), *[cell] * periodic)
        ours = potential(numbers, positions, cell, pbc)
        assert_close(ours.energy, energy[0], 1e-11)
        torch.testing.assert_close(ours.forces, forces[0], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "Hipnn"},
        {"kind": "HipnnVec", "periodic": False},
        {"kind": "HipnnQuad", "cusp_reg": 1e-3},
        {"kind": "Hipnn", "n_features": [20, 7, 7, 18], "n_interaction_layers": 4},
        {"kind": "HipnnVec", "resnet": 19, "activation": nn.SiLU},
        {"kind": "HipnnQuad", "resnet": False, "activation": nn.Tanh},
        {"kind": "Hipnn", "n_features": 3, "sensitivity_type": "linear"},
        {"kind": "Hipnn", "first_is_interacting": True},
    ],
    ids=str,
)
def test_hippynn_graphs(device, options):
    graph = hippynn_graph(**options).to(device)
    assert_hippynn_agrees(graph, kmlip.Potential(graph), device, options.get("periodic", True))


def test_a_predictor_a_node_and_an_accelerated_graph(device):
    graph = hippynn_graph().to(device)
    energy = graph.nodes_to_compute[0]
    for source in (Predictor.from_graph(graph, model_device=device), energy, energy.parents[0]):
        assert_hippynn_agrees(graph, kmlip.Potential(source), device)
    assert_hippynn_agrees(graph, kmlip.Potential(kmlip.interop.hippynn.accelerate(graph)), device)


def test_hippynn_needs_its_units_to_be_saved_or_converted():
    graph = hippynn_graph()
    for use in (lambda potential: potential.save("model.safetensors"), kmlip.interop.ase.calculator):
        with pytest.raises(ValueError, match="give Potential energy_unit and length_unit"):
            use(kmlip.Potential(graph, energy_unit="eV"))
    kmlip.Potential(graph, energy_unit="kcal/mol", length_unit="bohr").save("model.safetensors")
    potential, atoms = kmlip.Potential("model.safetensors"), structures()[-1]
    assert_hippynn_agrees(graph, potential, "cpu")
    numbers, positions, cell, *_ = inputs_of([atoms])
    own = potential(numbers, positions / ase.units.Bohr, cell / ase.units.Bohr, stress=True)
    atoms.calc, unit = kmlip.interop.ase.calculator(potential), ase.units.kcal / ase.units.mol
    assert atoms.get_potential_energy() == pytest.approx(unit * own.energy.item(), rel=1e-13)
    assert_close(own.forces * unit / ase.units.Bohr, atoms.get_forces(), 1e-12)
    assert_close(own.stress[0] * unit / ase.units.Bohr**3, atoms.get_stress(voigt=False), 1e-12)


def test_the_parts_of_hippynn_that_the_evaluator_lacks_are_named():
    def assert_refused(source, words):
        with pytest.raises(ValueError, match=f"the evaluator lacks .*{words}"):
            kmlip.Potential(source)

    assert_refused(hippynn_graph("HipHopnn"), "HipHopNNModule")
    assert_refused(hippynn_graph(activation=nn.ReLU), r"activation \(ReLU\)")
    assert_refused(hippynn_graph(activation=nn.Softplus(beta=2)), "beta=2")
    given, network, energy = hippynn_nodes()
    assert_refused(2 * energy.mol_energy, "of the node")
    assert_refused(GraphModule(given, [energy.mol_energy, targets.HChargeNode("q", network).atom_charges]), "HCharge")
    assert_refused(GraphModule(given, [energy.mol_energy, targets.HEnergyNode("e", network).mol_energy]), "2 energies")
    assert_refused(targets.HEnergyNode("two", network, module_kwargs={"n_target": 2}), "several targets")
    encoder, padding = indexers.acquire_encoding_padding(given[0], SIZES["possible_species"])
    where = (given[1], encoder.nonblank, padding.real_atoms, padding.inv_real_atoms)
    short = networks.Hipnn("short", (padding, pairs.OpenPairIndexer("pairs", where, 3.0)), module_kwargs=SIZES)
    assert_refused(targets.HEnergyNode("e", short), "a search to 3.0")
    potential, original = kmlip.Potential(energy), energy.torch_module
    energy.torch_module = copy.deepcopy(original)
    with pytest.raises(ValueError, match="not the module that the node energy now has"):
        potential(*inputs_of(structures()))
    energy.torch_module.summer.register_forward_hook(lambda *_: None)
    assert_refused(energy, r"summer \(MolSummer with a hook")
    energy.torch_module = original
    network.torch_module.blocks[1][0].base_layer.sensitivity.register_forward_hook(lambda *_: None)
    assert_refused(energy, r"blocks\.1\.0\.base_layer\.sensitivity \(InverseSensitivityModule with a hook")


def torchani_model(n_members=1, **options):
    sizes = {"repulsion": False, "strategy": "pyaev"}
    return shaken(torchani.arch.simple_ani(SYMBOLS, "wb97x-631gd", n_members, **sizes | options).double())


def assert_torchani_agrees(model, potential, device):
    for atoms in [*structures(), ase.build.molecule("CH3COCl")]:
        atoms.numbers[atoms.numbers == 29] = 6
        atoms.wrap()
        numbers, positions, cell, pbc, _ = inputs_of([atoms], device)
        box = (cell[0], pbc[0]) if atoms.pbc.any() else ()
        energies = model((numbers[None], positions.requires_grad_()[None]), *box, atomic=True).energies[0]
        ours = potential(numbers, positions, *box)
        torch.testing.assert_close(ours.atom_energies, energies, rtol=0, atol=1e-11)
        gradient = torch.autograd.grad(energies.sum(), positions, materialize_grads=True)[0]
        torch.testing.assert_close(ours.forces, -gradient, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"n_members": 3, "activation": "celu", "bias": True, "cutoff_fn": "cosine"}, {"radial_shifts": 5}],
    ids=str,
)
def test_torchani_models(device, options, monkeypatch):
    # The gradient of torch's celu rounds alpha to float32, which puts it off by 1.5e-8. That of elu is exact.
    monkeypatch.setattr(torchani.nn._core.TightCELU, "forward", lambda _, x: nn.functional.elu(10 * x) / 10)
    model = torchani_model(**options).to(device)
    potential = kmlip.Potential(model)
    assert (potential.energy_unit, potential.length_unit, potential.elements) == ("hartree", "Å", [1, 6, 8, 17])
    assert_torchani_agrees(model, potential, device)


def test_it_follows_torchanis_switches(device):
    model = torchani_model(3).to(device)
    potential = kmlip.Potential(model)
    model.set_active_members([2, 0])
    assert potential.n_members == 2
    model.set_enabled("energy_shifter", False)
    assert_torchani_agrees(model, potential, device)
    assert_torchani_agrees(kmlip.interop.torchani.accelerate(model), potential, device)


def test_the_calculator_converts_hartrees():
    model, ours, theirs = torchani_model(), ase.build.molecule("CH3COCl"), ase.build.molecule("CH3COCl")
    ours.calc, theirs.calc = kmlip.interop.ase.calculator(kmlip.Potential(model)), model.ase()
    assert ours.get_potential_energy() == pytest.approx(theirs.get_potential_energy(), rel=1e-13)
    np.testing.assert_allclose(ours.get_forces(), theirs.get_forces(), atol=1e-10)


def test_the_parts_of_torchani_that_the_evaluator_lacks_are_named():
    for model, words in [
        (torchani_model(repulsion=True), r"potentials\.repulsion_xtb \(RepulsionXTB\)"),
        (torchani_model(activation=nn.ReLU()), r"activation \(ReLU\)"),
        (torchani_model(activation=nn.GELU("tanh")), "approximate='tanh'"),
        (torchani_model(cutoff_fn="biweight"), r"radial\.cutoff_fn"),
        (torchani_model(container="SingleNN"), "SingleNN"),
        (torchani_model().neural_networks, "ANINetworks"),
    ]:
        with pytest.raises(ValueError, match=f"the evaluator lacks .*{words}"):
            kmlip.Potential(model)
