"""Each way to install the Python package, into an environment of its own outside the checkout."""

import importlib.metadata
import json
import os
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import torch

import kmlip
from building import CHECKOUT, attempt, run, setting_of

OWN_TORCH = f"torch=={importlib.metadata.version('torch')}"
BUILD_TOOLS = ["pip", "scikit-build-core", "cmake", "ninja"]
PIP_INSTALL = ["-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-cache-dir"]

pytestmark = pytest.mark.skipif(not shutil.which("uv"), reason="needs uv, which `make test` installs")


class Environment:
    def __init__(self, folder, *packages, python=sys.executable):
        self.folder, self.python = folder, folder / "venv/bin/python"
        run("uv", "venv", "--python", python, folder / "venv")
        self.add(*packages, "-r", CHECKOUT / "pyproject.toml", "--extra", "examples")
        (folder / "temporary").mkdir()
        # Where ccache is in use, builds in different temporary folders then share their objects.
        self.settings = dict.fromkeys(["TMPDIR", "CCACHE_BASEDIR"], str(folder / "temporary"))

    def add(self, *packages):
        run("uv", "pip", "install", "--python", self.python, *packages)

    def run(self, *arguments, **settings):
        return run(self.python, *arguments, cwd=self.folder, **(self.settings | settings))

    def attempt(self, *arguments):
        return attempt(self.python, *arguments, cwd=self.folder)

    def install(self, source, **settings):
        self.run("-m", "pip", "uninstall", "--yes", "kmlip")
        self.run(*PIP_INSTALL, source, **settings)

    def assert_it_trains(self, examples=CHECKOUT / "examples"):
        assert "environment matrix are right" in self.run("-m", "kmlip")
        assert "Test RMSE" in self.run(self.python.with_name("kmlip"), "train", "--steps=3", "--features=8")
        copy = shutil.copytree(examples, self.folder / "examples", dirs_exist_ok=True)
        assert "Test RMSE" in self.run(copy / "train_hipnn.py", "--steps=3", "--features=8")


def git_url():
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("builder"), OWN_TORCH, *BUILD_TOOLS)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`make test` has left its objects in build/python, so this is quick."""
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("kmlip-*.whl"))


def test_a_wheel(wheel, tmp_path):
    Environment(tmp_path, OWN_TORCH, wheel).assert_it_trains()


def test_a_wheel_asks_for_the_torch_that_it_was_built_for(wheel):
    (metadata,) = (folder / "METADATA" for folder in zipfile.Path(wheel).iterdir() if folder.name.endswith("dist-info"))
    major, minor, *_ = torch.__version__.split(".")
    assert f"Requires-Dist: torch=={major}.{minor}.*\n" in metadata.read_text()


def test_a_variable_of_an_earlier_install_does_not_linger(tmp_path):
    options = CHECKOUT / "cmake/KmlipOptions.cmake"
    (tmp_path / "CMakeLists.txt").write_text(
        f'cmake_minimum_required(VERSION 3.25)\nproject(a NONE)\ninclude("{options}")'
    )

    def tiles_after(*defines, **variables):
        run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DSKBUILD=2", *defines, **variables)
        return setting_of(tmp_path / "build", "KMLIP_TILES")

    assert [tiles_after(KMLIP_TILES="a"), tiles_after()] == ["a", ""]
    assert [tiles_after(KMLIP_TILES="a"), tiles_after("-DKMLIP_TILES=b")] == ["a", "b"]


@pytest.mark.slow
def test_an_sdist(builder, tmp_path):
    code = f"from scikit_build_core.build import build_sdist; build_sdist('{tmp_path}')"
    run(builder.python, "-c", code, cwd=CHECKOUT)
    (sdist,) = tmp_path.glob("kmlip-*.tar.gz")
    assert sdist.stat().st_size < 2**21
    builder.install(sdist, KMLIP_DEVICE="none")
    shutil.unpack_archive(sdist, tmp_path)
    builder.assert_it_trains(next(tmp_path.glob("kmlip-*/examples")))

    result = builder.attempt("-c", "import torch, kmlip; torch.ops.kmlip._launch_count(torch.device('cuda'))")
    assert "built for the CPU alone" in result.stderr
    assert "pip install --no-build-isolation" in result.stderr


@pytest.mark.slow
def test_a_git_url_with_a_table_of_tile_sizes(builder, tmp_path):
    table = {"format": "kmlip-tiles", "version": 1, "libraries": {"host": {"sizes": {"envsum_vectors": 2}}}}
    (tmp_path / "tiles.json").write_text(json.dumps(table))
    builder.install(git_url(), KMLIP_DEVICE="none", KMLIP_TILES=str(tmp_path / "tiles.json"))
    builder.assert_it_trains()
    size = "torch.ops.kmlip._exchange_tile_size(torch.device('cpu'), 'envsum_vectors', None)"
    assert builder.run("-c", f"import torch, kmlip; print({size})") == "2\n"


@pytest.mark.slow
def test_torchsim_in_the_python_that_it_needs(wheel, tmp_path):
    run("micromamba", "create", "-y", "-p", tmp_path / "python", "-c", "conda-forge", "python=3.12")
    packages = [OWN_TORCH, "pip", "pytest", "hypothesis", "torch-sim-atomistic==0.6.2"]
    other = Environment(tmp_path, *packages, python=tmp_path / "python/bin/python")
    other.install(wheel)
    outcome = other.run("-m", "pytest", CHECKOUT / "tests/python/potential/test_torchsim.py", PYTEST_ADDOPTS="")
    assert "skipped" not in outcome


@pytest.mark.slow
def test_the_newest_torch(wheel, tmp_path):
    newest = Environment(tmp_path, "torch", *BUILD_TOOLS, "pytest", "hypothesis")
    version = newest.run("-c", "import torch; print(torch.__version__)").strip()
    if version.split(".")[:2] == torch.__version__.split(".")[:2]:
        pytest.skip("this torch is the newest")
    newest.install(wheel)
    assert f"but this is torch {version}. Build it again: pip install" in newest.attempt("-c", "import kmlip").stderr
    newest.install(git_url())
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    # DeePMD-kit's wheel is compiled for one torch, and hippynn needs TorchScript, which torch has dropped.
    peers = [peer for peer in project["optional-dependencies"]["peers"] if not peer.startswith(("deepmd", "hippynn"))]
    (tmp_path / "override.txt").write_text(f"torch=={version.split('+')[0]}")  # TorchANI asks for an older one.
    newest.add(*peers, "--override", tmp_path / "override.txt")
    newest.assert_it_trains()
    left_out = [
        f"--ignore={path}" for path in (Path(__file__).parent, CHECKOUT / "tests/python/interop/test_deepmd.py")
    ]
    newest.run("-m", "pytest", CHECKOUT / "tests/python", *left_out, PYTEST_ADDOPTS="")


@pytest.mark.slow
def test_another_architecture_is_refused_with_the_cure(gpu, builder):
    if kmlip.build_info()["device_backend"] != "cuda":
        pytest.skip("needs an NVIDIA card")
    major, minor = torch.cuda.get_device_capability()
    builder.install(git_url(), KMLIP_GPU_ARCH="sm_90" if major == 8 else "sm_80")
    result = builder.attempt("-m", "kmlip")
    assert result.returncode == 1
    assert f"Build it again: KMLIP_GPU_ARCH=sm_{major}{minor} pip install" in result.stdout
    assert "environment matrix are right" in result.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("hipcc"), reason="needs hipcc")
def test_a_torch_that_says_it_is_for_rocm_gets_the_hip_library(builder, tmp_path):
    says_rocm = "import sys\nif sys.argv == ['-c']:\n    import torch\n    torch.version.hip = '6.4'\n"
    (tmp_path / "sitecustomize.py").write_text(says_rocm)
    builder.install(git_url(), KMLIP_GPU_ARCH="gfx90a", PYTHONPATH=os.fspath(tmp_path))
    opened = builder.run(
        "-c",
        """
import torch, kmlip
torch.ops.kmlip._launch_count(torch.device("cuda"))
print(kmlip.build_info()["device_backend"], open("/proc/self/maps").read())
""",
    )
    assert opened.startswith("hip ")
    assert "libkmlip_hip.so" in opened
