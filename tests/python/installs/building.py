"""Runs the commands of a user who builds outside the checkout."""

import os
import re
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]


def attempt(*command, cwd=None, stdin=None, **environment):
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    return subprocess.run(command, cwd=cwd, input=stdin, env=clean | environment, capture_output=True, text=True)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def build(source, folder, *options):
    run("cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *options)
    run("cmake", "--build", folder, "--parallel")
    return folder


def setting_of(folder, name):
    return re.search(rf"^{name}:\w+=(.*)$", (folder / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
