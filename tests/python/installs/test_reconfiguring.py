"""A build folder and the cache of dependencies follow changed settings. These projects compile nothing."""

import shutil
import sys

import pytest

from building import CHECKOUT, attempt, run, setting_of


def write_project(folder, body):
    folder.mkdir(exist_ok=True)
    head = f'cmake_minimum_required(VERSION 3.25)\nproject(toy NONE)\nset(CMAKE_MODULE_PATH "{CHECKOUT}/cmake")\n'
    (folder / "CMakeLists.txt").write_text(head + body)


def configure(folder, **settings):
    run("cmake", "-S", folder, "-B", folder / "build", *(f"-D{name}={value}" for name, value in settings.items()))
    return folder / "build"


def test_a_named_source_folder_is_built_again_when_it_changes(tmp_path):
    write_project(tmp_path / "source", "install(FILES version.hpp DESTINATION .)")
    body = f'kmlip_build_once(prefix toy "{tmp_path}/source")\nset(PREFIX "${{prefix}}" CACHE PATH "" FORCE)'
    write_project(tmp_path, "include(KmlipFetch)\n" + body)
    for version in ("1", "2", "1"):
        (tmp_path / "source/version.hpp").write_text(version)
        folder = configure(tmp_path, KMLIP_CACHE_DIR=tmp_path / "cache", CMAKE_CXX_COMPILER=shutil.which("c++"))
        assert (tmp_path / setting_of(folder, "PREFIX") / "version.hpp").read_text() == version
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_another_root_gives_another_package(tmp_path):
    write_project(tmp_path, "include(KmlipOptions)\ninclude(KmlipDependencies)\nkmlip_find(Toy 1 none)")
    for root in (tmp_path / "one", tmp_path / "other"):
        root.mkdir()
        (root / "ToyConfig.cmake").write_text("set(Toy_VERSION 1)")
        assert setting_of(configure(tmp_path, Toy_ROOT=root), "Toy_DIR") == str(root)


def test_the_device_build_follows_the_kokkos_settings(tmp_path, monkeypatch):
    monkeypatch.delenv("KMLIP_KOKKOS_VERSION", raising=False)
    body = f"""
include(KmlipOptions)
include(KmlipDependencies)
if(KMLIP_BACKEND STREQUAL "cuda")
  file(WRITE "${{PROJECT_BINARY_DIR}}/lib/libkmlip_cuda.so" "${{KMLIP_KOKKOS_VERSION}} ${{Kokkos_ROOT}}")
else()
  set(KMLIP_DEVICE_LIBRARY cuda)
  set(device_arch sm_90)
  set(device_compiler "{sys.executable}")
  add_custom_target(kmlip_torch)
  include(KmlipDeviceLibrary)
endif()
"""
    write_project(tmp_path, body)
    for version, root in [("4.5.01", "/opt/kokkos"), ("5.0.2", "")]:
        folder = configure(tmp_path, KMLIP_KOKKOS_VERSION=version, KMLIP_DEVICE_KOKKOS_ROOT=root)
        run("cmake", "--build", folder)
        assert (folder / "lib/libkmlip_cuda.so").read_text() == f"{version} {root}"


@pytest.mark.parametrize(
    ("backend", "arch", "outcome"),
    [
        ("cuda", "sm_90", "-DKokkos_ARCH_HOPPER90=ON"),
        ("cuda", "sm_103", "-DKokkos_ARCH_BLACKWELL100=ON"),
        ("cuda", "sm_121", "-DKokkos_ARCH_BLACKWELL120=ON"),
        ("cuda", "sm_88", "-DKokkos_ARCH_AMPERE86=ON"),
        ("cuda", "sm_110", "knows: sm_80, sm_86, sm_89, sm_90, sm_100, sm_120; got 'sm_110'"),
        ("cuda", "", "It must be set where no GPU is visible"),
        ("hip", "gfx90a", "-DKokkos_ARCH_AMD_GFX90A=ON"),
        ("hip", "gfx950", "knows: gfx942, gfx90a; got 'gfx950'"),
        ("hip", "gfx90", "got 'gfx90'"),
    ],
)
def test_an_architecture_is_one_that_kokkos_knows(tmp_path, backend, arch, outcome):
    names = {"AMPERE": (80, 86), "ADA": (89,), "HOPPER": (90,), "BLACKWELL": (100, 120)}
    table = "".join(f"check_cuda_arch({name}{n} sm_{n})\n" for name, numbers in names.items() for n in numbers)
    (tmp_path / "cmake").mkdir()
    (tmp_path / "cmake/kokkos_arch.cmake").write_text(table + "list(APPEND ARCHS AMD_GFX942 AMD_GFX942_APU AMD_GFX90A)")
    call = f'kmlip_kokkos_arch_option(option {backend} "{arch}" "{tmp_path}")'
    write_project(tmp_path, f'include(KmlipGpu)\n{call}\nmessage("${{option}}")')
    result = attempt("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    assert outcome in " ".join(result.stderr.split())
    assert (result.returncode == 0) == outcome.startswith("-D")


@pytest.mark.parametrize(("release", "kokkos"), [("12.1", "4.5.01"), ("12.2", "5.0.2")])
def test_an_older_nvcc_gets_the_kokkos_that_it_can_compile(tmp_path, monkeypatch, release, kokkos):
    monkeypatch.delenv("KMLIP_KOKKOS_VERSION", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "nvcc").write_text(f"#!/bin/sh\necho Cuda compilation tools, release {release}, V{release}.1")
    (tmp_path / "nvcc").chmod(0o755)
    write_project(tmp_path, "include(KmlipOptions)\ninclude(KmlipDependencies)")
    assert setting_of(configure(tmp_path, KMLIP_BACKEND="cuda"), "KMLIP_KOKKOS_VERSION") == kokkos
