"""The example that builds a new model from the public operators."""

import re

import torch

import train_painn
from kmlip.data import from_atoms
from support.asserts import assert_close
from support.frames import crystals


def test_it_learns(capsys):
    train_painn.main(["--steps=60"])
    before, after = map(float, re.search(r"from (\S+) to (\S+) eV", capsys.readouterr().out).groups())
    assert after < 0.6 * before


def test_its_forces_turn_with_the_atoms():
    numbers, positions, cell, *rest = from_atoms(crystals(2)).batch(torch.float64)[:5]
    model, turn = train_painn.Painn(0.0).double(), torch.linalg.qr(torch.randn(3, 3).double()).Q
    before, after = model(numbers, positions, cell, *rest), model(numbers, positions @ turn, cell @ turn, *rest)
    assert_close(after.energy, before.energy, 1e-12)
    assert_close(after.forces, before.forces @ turn, 1e-11)
