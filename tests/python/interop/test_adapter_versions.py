"""Under a release that it was not tested with, an adapter says which it was tested with."""

import importlib
import re
import tomllib
from pathlib import Path

import pytest

import kmlip
from kmlip.interop._versions import TESTED
from support.processes import run_python


def accelerate_hippynn():
    from hippynn.layers.pairs import OpenPairIndexer

    kmlip.interop.hippynn.accelerate(OpenPairIndexer(3.0))


def accelerate_torchani():
    from torchani import AEVComputer

    kmlip.interop.torchani.accelerate(AEVComputer.like_1x())


def enable_deepmd():
    try:
        kmlip.interop.deepmd.enable()
    finally:
        kmlip.interop.deepmd.disable()


def test_the_tested_releases_are_those_that_the_tests_install():
    checkout = Path(__file__).parents[3]
    peers = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["optional-dependencies"]["peers"]
    pins = {re.sub("-kit|-torch", "", word) for word in [*peers, *(checkout / "Makefile").read_text().split()]}
    assert {f"{name}=={version}" for name, version in TESTED.items()} <= pins


@pytest.mark.parametrize(
    ("package", "adapt"),
    [("hippynn", accelerate_hippynn), ("torchani", accelerate_torchani), ("deepmd", enable_deepmd)],
)
def test_another_release_gets_a_warning(monkeypatch, recwarn, package, adapt):
    pytest.importorskip(package)
    adapt()
    assert not [warning for warning in recwarn if "was tested with" in str(warning.message)]
    monkeypatch.setattr(importlib.import_module(package), "__version__", "9.9")
    with pytest.warns(
        UserWarning, match=re.escape(f"tested with {package} {TESTED[package]}, and this is {package} 9.9")
    ):
        adapt()


def test_a_release_that_lacks_a_part_gets_an_error():
    result = run_python("""
import kmlip, torchani
torchani.__version__ = "9.9"
del torchani.neighbors.VerletCellList
kmlip.interop.torchani.accelerate(torchani.AEVComputer.like_1x())
""")
    assert "ImportError: kmlip was tested with torchani 2.9.0, and this is torchani 9.9" in result.stderr


def test_hippynn_may_keep_its_invariants_in_another_file():
    pytest.importorskip("hippynn")
    result = run_python("""
import hippynn, kmlip
from hippynn.layers.hiplayers import tensors
del tensors.HopInvariantLayer
print(type(kmlip.interop.hippynn.accelerate(hippynn.layers.pairs.OpenPairIndexer(3.0))).__module__)
""")
    assert result.stdout.startswith("kmlip."), result.stderr
