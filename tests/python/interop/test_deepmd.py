"""DeePMD-kit's own functions as an oracle, and its models with and without `enable`."""

import json

import ase.io
import numpy as np
import pytest
import torch
from deepmd.pt.model.descriptor.env_mat import prod_env_mat
from deepmd.pt.model.model import get_model
from deepmd.pt.utils.env import DEVICE
from deepmd.pt.utils.nlist import extend_input_and_build_neighbor_list

import kmlip
from support.asserts import assert_close, launches_of, with_derivatives
from support.env_mat_reference import random_frames, random_statistics
from support.processes import DEVICES, run_python

pytestmark = [
    pytest.mark.skipif(DEVICE.type not in DEVICES, reason="DeePMD-kit uses a GPU that kmlip was not built for"),
    pytest.mark.filterwarnings("ignore:Some atoms have more neighbours", "ignore::DeprecationWarning"),
]
DESCRIPTORS = {
    "se_e2_a": {"type": "se_e2_a", "sel": [9, 12]},
    "protected": {"type": "se_e2_a", "sel": [30, 30], "env_protection": 0.01, "exclude_types": [[0, 0]]},
    "attention": {"type": "se_atten", "sel": 20, "attn": 8, "attn_layer": 1, "smooth_type_embedding": True},
}


def model_config(kind):
    descriptor = {"rcut": 4.0, "rcut_smth": 0.5, "neuron": [4, 8], "axis_neuron": 3, "seed": 1, **DESCRIPTORS[kind]}
    return {"type_map": ["O", "H"], "descriptor": descriptor, "fitting_net": {"neuron": [8, 8], "seed": 1}}


@pytest.fixture(autouse=True)
def _disabled_afterwards():
    yield
    kmlip.interop.deepmd.disable()


def assert_matches_deepmd(positions, types, cell, rcut, sel):
    statistics = random_statistics(2, int(np.sum(sel)), positions)
    radii = {"rcut": rcut, "rcut_smth": 0.5}

    def search(x):
        return extend_input_and_build_neighbor_list(x, types, rcut, np.ravel(sel).tolist(), isinstance(sel, int), cell)

    def theirs(x):
        extended, _, _, nlist = search(x)
        return prod_env_mat(extended, nlist, types, *statistics.values(), **radii)[0] * (types >= 0)[..., None, None]

    def ours(x):
        return kmlip.env_mat(x, types, cell, sel=sel, truncation="nearest", **radii, **statistics)

    _, _, owners, nlist = search(positions)
    expected = owners.gather(1, nlist.clamp(min=0).flatten(1)).view_as(nlist).where(nlist >= 0, -1)
    assert torch.equal(ours(positions).nlist, expected)
    results = (with_derivatives(function, positions) for function in (lambda x: ours(x).em, theirs))
    for mine, other in zip(*results, strict=True):
        assert_close(mine, other, 1e-10)


@pytest.mark.parametrize("sel", [[30, 30], [3, 5], 7], ids=str)
@pytest.mark.parametrize("periodic", [True, False])
def test_its_search_and_matrix(sel, periodic):
    positions, types, cell = random_frames(3, 20, 2, device=DEVICE)
    assert_matches_deepmd(*((positions, types, cell) if periodic else (positions / 3, types, None)), 4.0, sel)


def test_its_search_and_matrix_on_water(data):
    frames = ase.io.read(data / "water.xyz", ":2")
    arrays = zip(*((atoms.positions, (atoms.numbers == 1).astype(int), atoms.cell[:]) for atoms in frames), strict=True)
    assert_matches_deepmd(*(torch.tensor(np.stack(array), device=DEVICE) for array in arrays), 6.0, [46, 92])


@pytest.mark.parametrize("width", [None, 3.0, 6.0])
@pytest.mark.parametrize("kind", DESCRIPTORS)
def test_its_models_predict_and_train_alike(kind, width):
    positions, types, cell = random_frames(2, 3 if width == 3 else 16, 2, width or 2.0, device=DEVICE)
    sel = {"sel": 60 if kind == "attention" else [40, 40]} if width == 3 else {}  # An atom's own images tie.

    def run():
        config = model_config(kind)
        config["descriptor"] |= sel
        model = get_model(config)
        optimizer, results = torch.optim.Adam(model.parameters(), 0.01), []
        for _ in range(4):
            predicted = model(positions, types, cell if width else None, do_atomic_virial=True)
            loss = sum((predicted[name] - 0.1).square().mean() for name in ("energy", "force", "virial"))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            results += [loss, *(predicted[name] for name in ("energy", "force", "virial", "atom_virial"))]
        return results

    expected, results = run(), []
    kmlip.interop.deepmd.enable()
    assert launches_of(lambda: results.extend(run()), DEVICE) > 4 * 15
    for ours, theirs in zip(results, expected, strict=True):
        assert_close(ours, theirs, 1e-9)
    kmlip.interop.deepmd.disable()
    assert launches_of(run, DEVICE) == 0


@pytest.mark.parametrize("side", [4.0, 4.0002, 4 / 3])
@pytest.mark.parametrize("periodic", [True, False])
def test_a_neighbour_at_the_cutoff_counts_as_it_does_there(side, periodic):
    positions = torch.tensor(
        [[[0.5, 0.5, 0.5], [1.5, 1.25, 0.75], [0.5, 0.5, 0.5]]], dtype=torch.float64, device=DEVICE
    )
    positions[0, 2, 0] += 0.3 if periodic else side
    types, cell = (
        torch.tensor([[0, 1, 1]], device=DEVICE),
        side * torch.eye(3).to(positions)[None] if periodic else None,
    )
    config = model_config("attention")
    config["descriptor"] |= {"sel": 400, "smooth_type_embedding": False}
    model = get_model(config)
    expected = model(positions, types, cell)["energy"]
    kmlip.interop.deepmd.enable()
    # Attention normalises a row that is zero but for rounding, which magnifies the rounding.
    assert_close(model(positions, types, cell)["energy"], expected, 1e-9)


def test_another_default_device():
    model, inputs = get_model(model_config("se_e2_a")), random_frames(1, 8, 2, device=DEVICE)
    expected = model(*inputs)["force"]
    kmlip.interop.deepmd.enable()
    with torch.device("meta"):
        actual = model(*inputs)["force"]
    assert_close(actual, expected, 1e-10)


def test_protection_keeps_atoms_in_one_place_finite():
    positions, types, cell = random_frames(1, 8, 2, device=DEVICE)
    positions[0, 1] = positions[0, 0]
    config = model_config("protected")
    del config["descriptor"]["exclude_types"]
    model = get_model(config)
    expected = model(positions, types.abs(), cell)["force"]
    kmlip.interop.deepmd.enable()
    assert_close(model(positions, types.abs(), cell)["force"], expected, 1e-9)


def test_a_scripted_model_is_free_of_kmlip():
    kmlip.interop.deepmd.enable()
    model, inputs = get_model(model_config("se_e2_a")), random_frames(1, 8, 2, device=DEVICE)
    scripted = torch.jit.script(model)
    assert launches_of(lambda: scripted(*inputs), DEVICE) == 0
    assert_close(scripted(*inputs)["force"], model(*inputs)["force"], 1e-10)


def test_a_bad_position_is_named():
    kmlip.interop.deepmd.enable()
    positions, types, _ = random_frames(1, 8, 2, device=DEVICE)
    positions[0, 3, 0] = torch.nan
    with pytest.raises(ValueError, match="positions must be finite"):
        get_model(model_config("se_e2_a"))(positions, types.abs())


def test_dp_train_gives_the_same_curve_and_freezes_without_kmlip(tmp_path):
    positions, _, cell = random_frames(4, 12, 2)
    (tmp_path / "set/set.000").mkdir(parents=True)
    np.savetxt(tmp_path / "set/type.raw", np.arange(12) % 2, fmt="%d")
    for name, values in {"coord": positions, "box": cell, "energy": torch.rand(4, 1), "force": positions.sin()}.items():
        np.save(tmp_path / f"set/set.000/{name}.npy", values.flatten(1).numpy())
    training = {"training_data": {"systems": ["../set"], "batch_size": 2}, "numb_steps": 5, "disp_freq": 1, "seed": 1}
    config = {"model": model_config("se_e2_a"), "learning_rate": {"start_lr": 0.01, "stop_lr": 0.001}, "loss": {}}
    (tmp_path / "input.json").write_text(json.dumps(config | {"training": training}))

    def dp(folder, prelude, *commands):
        (tmp_path / folder).mkdir(exist_ok=True)
        calls = "".join(f"\nmain({['--pt', *command.split()]})" for command in commands)
        code = f"import os, sys, torch\nos.chdir({str(tmp_path / folder)!r})\n{prelude}\nfrom deepmd.main import main"
        result = run_python(code + calls, NUM_WORKERS="0")
        assert result.returncode == 0, result.stderr

    train = "train ../input.json --skip-neighbor-stat"
    dp("ours", "import kmlip; kmlip.interop.deepmd.enable()", train)
    dp("theirs", "sys.modules['kmlip'] = None", train, "freeze -c ../ours/model.ckpt.pt -o ours.pth", "freeze")
    curves = [np.loadtxt(tmp_path / side / "lcurve.out") for side in ("ours", "theirs")]
    np.testing.assert_allclose(*curves)
    ours, theirs = (torch.jit.load(tmp_path / "theirs" / name) for name in ("ours.pth", "frozen_model.pth"))
    inputs = [part.to(DEVICE) for part in (positions, (torch.arange(12) % 2).expand(4, 12), cell)]
    assert_close(ours(*inputs)["force"], theirs(*inputs)["force"], 1e-9)
