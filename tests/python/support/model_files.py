"""Files that both readers of the evaluator's format, in Python and in C++, must refuse."""

import json
import zlib

import safetensors.torch
import torch

import kmlip
from support.potentials import hipnn

FOREIGN = "is not a model from `kmlip export`"


def small_file(folder):
    kmlip.Potential(hipnn(n_features=2, n_sensitivities=2, n_interactions=1, n_atom_layers=0)).save(folder / "good")
    return (folder / "good").read_bytes()


def damaged_copies(folder, step):
    """Yields one path again and again: with a bit flipped, cut short, or with more at its end."""
    good, path = small_file(folder), folder / "damaged.safetensors"
    flipped = (good[:k] + bytes([good[k] ^ 1 << k % 8]) + good[k + 1 :] for k in range(0, len(good), step))
    for contents in [*flipped, *(good[:k] for k in range(0, len(good), 7 * step)), good + b"\n", good + bytes(4)]:
        path.write_bytes(contents)
        yield path


def refused_files(folder):
    """Yields each path with words of its message. The checksums are right, so the other checks must catch these."""
    good = small_file(folder)
    size = int.from_bytes(good[:8], "little")
    header, data, mu = json.loads(good[8 : 8 + size]), good[8 + size : -4], "0.block.0.mu"

    def with_header(text):
        checked = len(text).to_bytes(8, "little") + text + data
        return checked + zlib.crc32(checked).to_bytes(4, "little")

    def changed(name, **entries):
        return with_header(json.dumps(header | {name: header.get(name, header[mu]) | entries}).encode())

    def with_text(key, text):
        return changed("__metadata__", **{key: text})

    whole = {"dtype": "F32", "shape": [len(data) // 4], "data_offsets": [0, len(data)]}
    cases = [
        (b"", FOREIGN),
        (b"<!DOCTYPE html><html>Not found</html>", FOREIGN),
        (b"\xff" * 64, FOREIGN),
        (safetensors.torch.save({"weight": torch.ones(3)}), FOREIGN),
        (safetensors.torch.save({"weight": torch.ones(3)}, {"format": "pt"}), FOREIGN),
        (with_header(b"[]"), FOREIGN),
        (with_header(b"[" * 100_000 + b"]" * 100_000), FOREIGN),
        (with_header(json.dumps(header | {f"copy {k}": whole for k in range(99)}).encode()), FOREIGN),
        (with_text("version", "2"), "has format 2, and this kmlip reads up to format 1. Upgrade"),
        (with_text("version", 1), FOREIGN),
        (with_text("0.kind", "\ud800"), FOREIGN),
        (with_text("energy_unit", "J"), "energy_unit .*must be one of eV"),
        (changed(mu, shape=[2**40]), FOREIGN),
        (changed(mu, shape=[-2, -1]), FOREIGN),
        (changed(mu, shape=[2.0]), FOREIGN),
        (changed(mu, shape=[64] * 11, data_offsets=[0, 0]), FOREIGN),
        (changed(mu, data_offsets=[2**63, 2**63 + 16]), FOREIGN),
        (changed(mu, data_offsets=[16, 0]), FOREIGN),
        (changed(mu, data_offsets=[0]), FOREIGN),
        (changed(mu, dtype="I64"), FOREIGN),
        (changed(mu, shape=[1, 2]), r"0.block.0.mu must have shape \(2\); got \(1, 2\)"),
        (with_header(json.dumps(header).replace(mu, "0.block.0.nu").encode()), "it lacks 0.block.0.mu"),
        (with_text("0.charges", "yes"), "does not know its part 0.charges"),
        (with_text("0.kind", "mace"), "0.kind must be one of hipnn, ani; got mace"),
        (with_text("0.activation", "relu"), "got relu"),
        (with_text("0.tensor_order", "1"), "does not know its part 0.block.0.quad_scales"),
        (with_text("0.tensor_order", "3"), "0.tensor_order must be from 0 to 2"),
        (with_text("0.n_interactions", "60000"), "it lacks 0.block.1"),
        (with_text("n_members", "60000"), "it lacks 1.kind"),
        (with_text("n_members", "99999999999999999999"), "n_members must be from 1"),
        (with_text("0.cutoff", "nan"), "0.cutoff must be from"),
        (with_text("0.cutoff", "4,0"), "0.cutoff must be from"),
        (with_text("elements", "1,1,8"), "elements must be distinct"),
        (with_text("elements", "1,8"), "reference_energies must have shape"),
        (with_text("elements", ""), "elements must be from"),
    ]
    for index, (contents, words) in enumerate(cases):
        (path := folder / f"refused-{index}.safetensors").write_bytes(contents)
        yield path, words
