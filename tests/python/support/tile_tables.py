"""Runs the build's reader of a table of tile sizes."""

import shutil
import subprocess
from pathlib import Path

import pytest

MODULES = Path(__file__).parents[3] / "cmake"


def header_from(table, library="host"):
    if not shutil.which("cmake"):
        pytest.skip("needs CMake")
    script, header = table.with_name("script.cmake"), table.with_name("header.hpp")
    script.write_text(f"""cmake_minimum_required(VERSION 3.25)
include("{MODULES}/KmlipTiles.cmake")
kmlip_write_tile_table("{header}" {library} {"host" if library == "host" else "device"} "{table}")
""")
    result = subprocess.run(["cmake", "-P", script], capture_output=True, text=True)
    return " ".join(result.stderr.split()) if result.returncode else header.read_text()
