"""Modules pickle, copy and store whole, also after they have run."""

import copy
import io
import pickle

import pytest
import torch

import kmlip
from cases import results_of
from support.asserts import assert_same_bits, rows_of


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda value: pickle.loads(pickle.dumps(value)), "file": through_a_file}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_gives_the_same_bits_and_shares_nothing(case, scene, how):
    expected = results_of(case, scene)
    twin = COPIES[how](case)
    for tensor in (*case.parameters(), *case.buffers()):
        tensor.detach().zero_()
    assert_same_bits(results_of(twin, scene), expected)


def test_a_state_dict_holds_everything(kind, scene, device):
    case, twin = kind().to(device), kind().to(device)
    twin.load_state_dict(through_a_file(case.state_dict()))
    assert_same_bits(results_of(twin, scene), results_of(case, scene))


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("max_pairs", [None, 2000])
def test_a_copied_verlet_list_goes_its_own_way(scene, how, max_pairs):
    verlet = kmlip.VerletList(2.0, 0.5, max_pairs=max_pairs)
    before = rows_of(verlet(scene.positions, scene.cell))
    twin, fresh = COPIES[how](verlet), kmlip.VerletList(2.0, 0.5, max_pairs=max_pairs)
    assert rows_of(twin(0.9 * scene.positions, scene.cell)) == rows_of(fresh(0.9 * scene.positions, scene.cell))
    assert rows_of(verlet(scene.positions, scene.cell)) == before


class LabelledPairs(kmlip.Pairs):
    pass


@pytest.mark.parametrize("how", COPIES)
def test_a_users_subclass_of_pairs_keeps_its_class(how):
    twin = COPIES[how](LabelledPairs(torch.tensor([0, 1]), torch.tensor([1, 0]), 2))
    assert type(twin) is LabelledPairs
    assert twin.second.tolist() == [1, 0]
