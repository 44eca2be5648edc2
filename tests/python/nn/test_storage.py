"""A saved model is whole or refused, and a save harms nothing that was there."""

import errno
import os
import stat

import pytest
import torch

import kmlip
from support.processes import limited_file_size


def make_model():
    return kmlip.nn.Hipnn([1], cutoff=3.0, n_features=2, n_sensitivities=2, n_interactions=1, n_atom_layers=0)


def holds(path, model):
    loaded = kmlip.nn.Hipnn.load(path)
    tensors = (each.state_dict().values() for each in (loaded, model))
    return loaded.cutoff == model.cutoff and all(map(torch.equal, *tensors))


def test_damage_to_any_byte_is_refused_by_name_or_harmless(tmp_path):
    model, path = make_model(), tmp_path / "model.pt"
    model.save(path)
    whole, n_refused = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :])
        try:
            assert holds(path, model), place
        except ValueError as error:
            assert str(path) in str(error) and "damaged" in str(error)
            n_refused += 1
    assert n_refused > len(whole) / 3


def test_checksums_are_written_although_torch_is_told_not_to(tmp_path):
    model, paths = make_model(), (tmp_path / "ours.pt", tmp_path / "unchecked.pt")
    torch.serialization.set_crc32_options(False)
    try:
        model.save(paths[0])
        torch.save(torch.load(paths[0]), paths[1])
    finally:
        torch.serialization.set_crc32_options(True)
    assert holds(paths[1], model)
    weights = model.heads[1].weight.detach().numpy().tobytes()
    paths[0].write_bytes(paths[0].read_bytes().replace(weights, bytes(len(weights))))
    with pytest.raises(ValueError, match=r"ours\.pt is damaged: its part .* does not match its checksum"):
        kmlip.nn.Hipnn.load(paths[0])


def test_a_save_keeps_the_mode_and_follows_a_link(tmp_path):
    (tmp_path / "store").mkdir()
    target, link, model = tmp_path / "store/model.pt", tmp_path / "latest.pt", make_model()
    link.symlink_to("store/model.pt")
    make_model().save(link)
    target.chmod(0o640)
    model.save(link)
    assert link.is_symlink() and holds(target, model)
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["latest.pt", "model.pt", "store"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader, model = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), make_model()
    model.save(tmp_path / "pipe")
    (tmp_path / "model.pt").write_bytes(os.read(reader, 2**16))
    os.close(reader)
    assert (tmp_path / "pipe").is_fifo() and holds(tmp_path / "model.pt", model)


def test_a_full_disk_names_the_file_and_leaves_the_older_one(tmp_path):
    model, path = make_model(), tmp_path / "model.pt"
    model.save(path)
    with limited_file_size(1000), pytest.raises(OSError) as raised:
        make_model().save(path)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(path))
    assert list(tmp_path.iterdir()) == [path] and holds(path, model)
