"""With the default smoothing, HIP-NN-TS has no cusp where symmetry makes its norms zero."""

import numpy as np
import pytest
from ase.calculators.emt import EMT

import kmlip
from check_vibrations import STRUCTURES, frequencies, frequency_error, rattled_frames


@pytest.mark.parametrize(("name", "order"), [("Cu", 1), ("Al", 2), ("Cu13", 2)])
def test_a_trained_model_has_the_frequencies_of_its_labels(name, order):
    structure = STRUCTURES[name]()
    assert frequency_error(structure, rattled_frames(structure), [f"--tensor-order={order}", "--steps=600"]) < 8


def test_the_check_sees_the_cusp_of_a_small_smoothing():
    structure = STRUCTURES["Cu"]()
    options = ["--tensor-order=2", "--steps=300", "--smoothing=1e-6"]
    assert frequency_error(structure, rattled_frames(structure), options) > 30


@pytest.mark.parametrize("name", ["Cu3Au", "Cu13", "CO2"])
@pytest.mark.parametrize("order", [1, 2])
def test_the_frequencies_do_not_depend_on_the_displacement(name, order):
    structure = STRUCTURES[name]()
    model = kmlip.nn.Hipnn(set(structure.numbers), cutoff=4.5, n_features=8, n_sensitivities=6, tensor_order=order)
    small, large = (frequencies(structure, kmlip.interop.ase.calculator(model.double()), size) for size in (1e-4, 1e-2))
    assert np.linalg.norm(small - large) < 0.01 * np.linalg.norm(small)


def test_the_reference_has_coppers_phonon_at_x():
    terahertz = 15.633 * frequencies(STRUCTURES["Cu"](), EMT(), 1e-3)
    assert terahertz[-1] == pytest.approx(8.14, abs=0.01)
