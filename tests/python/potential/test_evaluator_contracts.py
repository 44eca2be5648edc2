"""The evaluator's bits, errors and memory."""

from concurrent.futures import ThreadPoolExecutor

import ase.build
import ase.units
import pytest
import torch

import kmlip
from harness.measure import host_bytes
from kmlip._base.units import ENERGY_UNITS, LENGTH_UNITS
from support.asserts import assert_same_bits
from support.potentials import ani, hipnn, inputs_of, structures


@pytest.fixture
def model(device, dtype):
    members = [hipnn(n_interactions=3, core=True), hipnn(tensor_order=0, n_features=40), ani(), ani()]
    return kmlip.nn.Ensemble(members).to(device, dtype)


def results_of(potential, inputs):
    return [tensor.nan_to_num() for tensor in potential(*inputs, stress=True)]


def test_chunks_and_threads_change_no_bit(model, device):
    inputs, n_threads = inputs_of(3 * structures(), device), torch.get_num_threads()
    expected = results_of(kmlip.Potential(model), inputs)
    try:
        for chunk_size, threads in [(1, 1), (7, 3), (50, 2), (10**6, 1), (0, 4)]:
            torch.set_num_threads(threads)
            assert_same_bits(results_of(kmlip.Potential(model, chunk_size=chunk_size), inputs), expected)
    finally:
        torch.set_num_threads(n_threads)


def test_earlier_calls_strides_and_modes_change_no_bit(model, device):
    potential, inputs = kmlip.Potential(model), inputs_of(structures(), device)
    expected = results_of(potential, inputs)
    numbers, positions, *rest = inputs_of(4 * structures(), device)
    assert potential(numbers, 0 * positions, *rest).forces.isnan().any()  # This leaves NaN in the workspace.
    strided = [torch.stack([tensor, tensor], -1)[..., 0] for tensor in inputs]
    assert_same_bits(results_of(potential, strided), expected)
    with torch.inference_mode(), torch.autocast(device.type):
        assert_same_bits(results_of(potential, inputs), expected)
        assert_same_bits(results_of(kmlip.Potential(model), inputs), expected)


def test_threads_share_a_potential(model, device):
    potential, each = kmlip.Potential(model), [inputs_of(structures() * count, device) for count in (1, 3, 2, 4)]
    expected = [results_of(kmlip.Potential(model), inputs) for inputs in each]

    def call(inputs):
        stream = torch.cuda.Stream() if device.type == "cuda" else None
        with torch.cuda.stream(stream):
            return [tensor.cpu() for tensor in results_of(potential, inputs)]

    with ThreadPoolExecutor(4) as pool:
        for ours, right in zip(pool.map(call, 3 * each), 3 * expected, strict=True):
            assert_same_bits(ours, [tensor.cpu() for tensor in right])


def test_a_graph_cannot_capture_it(gpu):
    potential, inputs = kmlip.Potential(hipnn(), device=gpu), inputs_of(structures(), gpu)
    potential(*inputs)
    with pytest.raises(RuntimeError, match="a graph cannot capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        potential(*inputs)


def with_entry(tensor, index, value):
    changed = tensor.clone()
    changed[index] = value
    return changed


BAD = {
    r"the model's elements, \[8, 1, 29\]; got 6 for atom 5": lambda x: {"numbers": with_entry(x["numbers"], 5, 6)},
    "numbers must be int32 or int64": lambda x: {"numbers": x["numbers"].double()},
    r"numbers must have shape \(atoms,\)": lambda x: {"numbers": x["numbers"][1:]},
    "numbers must be a Tensor": lambda x: {"numbers": x["numbers"].tolist()},
    "positions must be finite; .* atom 7": lambda x: {"positions": with_entry(x["positions"], 7, torch.inf)},
    "positions must lie within": lambda x: {"positions": with_entry(x["positions"], 7, 1e20)},
    r"positions must have shape \(atoms, 3\)": lambda x: {"positions": x["positions"][None]},
    "positions must be float32 or float64": lambda x: {"positions": x["positions"].half()},
    "positions must be on the device of the potential": lambda x: {"positions": x["positions"].to("meta")},
    "cell must have the dtype of positions": lambda x: {"cell": x["cell"].float()},
    "cell must be finite; .* system 2": lambda x: {"cell": with_entry(x["cell"], 2, torch.nan)},
    "cell must have independent.* system 3": lambda x: {"cell": with_entry(x["cell"], 3, 1)},
    "cell must be given where pbc is true": lambda x: {"cell": None, "pbc": True, "stress": False},
    "in the model's unit": lambda x: {"cell": 1e-4 * x["cell"]},
    "stress needs a cell": lambda x: {"cell": None, "pbc": None},
    "batch must be ascending": lambda x: {"batch": x["batch"].flip(0)},
    r"batch must be ascending, with values in \[0, 5\)": lambda x: {"batch": x["batch"] + 1},
    "batch must be ascending, with": lambda x: {"batch": x["batch"] - 2**40, "cell": x["cell"][4], "pbc": None},
    "batch must give the system of each atom": lambda x: {"batch": None},
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_is_named_and_leaves_it_usable(device, words):
    potential = kmlip.Potential(kmlip.nn.Ensemble([hipnn(), ani()]).to(device))
    good = dict(zip(("numbers", "positions", "cell", "pbc", "batch"), inputs_of(structures(), device), strict=True))
    expected = potential(**good)
    with pytest.raises((ValueError, TypeError), match=words):
        potential(**good | {"stress": True} | BAD[words](good))
    assert torch.equal(potential(**good).forces, expected.forces)


@pytest.mark.parametrize("make", [hipnn, ani, lambda: hipnn(tensor_order=0, core=True)])
def test_atoms_in_one_place_spoil_only_their_system(device, dtype, make):
    potential = kmlip.Potential(make().to(device, dtype))
    numbers, positions, *rest = inputs_of(structures(), device)
    expected, found = (
        potential(numbers, positions, *rest),
        potential(numbers, with_entry(positions, 1, positions[0]), *rest),
    )
    expected.check()
    with pytest.raises(ValueError, match="two atoms in the same place"):
        found.check()
    assert found.energy[0].isnan()
    assert found.forces[:2].isnan().all()
    assert_same_bits([found.energy[1:], found.forces[4:]], [expected.energy[1:], expected.forces[4:]])


def test_the_units_are_ases():
    units = ase.units
    assert list(ENERGY_UNITS.values())[2:] == [units.Ha, units.Ry, units.kcal / units.mol, units.kJ / units.mol]
    assert LENGTH_UNITS["bohr"] == units.Bohr


@pytest.mark.parametrize("make", [hipnn, ani])
@pytest.mark.parametrize("n_steps", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_dynamics_conserves_energy_in_flat_memory(device, make, n_steps):
    potential = kmlip.Potential(make(core=True).to(device))
    atoms = ase.build.bulk("Cu", a=4.2, cubic=True).repeat((2, 1, 1))
    atoms.numbers[::3] = 1
    numbers, positions, cell, *_ = inputs_of([atoms], device)
    velocities, step, samples = 0.3 * torch.randn_like(positions), 0.002, []
    found = potential(numbers, positions, cell)
    for index in range(n_steps):
        velocities += step / 2 * found.forces
        positions += step * velocities
        found = potential(numbers, positions, cell)
        velocities += step / 2 * found.forces
        if index % (n_steps // 100) == 0:
            kinetic = velocities.square().sum().item() / 2
            samples.append((found.energy.item() + kinetic, kinetic, potential.workspace_bytes, host_bytes("VmRSS")))
    total, kinetic, workspace, resident = torch.tensor(samples, dtype=torch.float64).T
    assert total.max() - total.min() < 1e-3 * (kinetic.max() - kinetic.min())
    assert workspace.max() == workspace.min()
    assert resident[-1] - resident[20] < 2**22
