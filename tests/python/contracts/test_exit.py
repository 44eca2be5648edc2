"""A process that has run every operator ends with no message and its own exit code."""

import pytest

from support.processes import run_python

ENDINGS = {
    "plain": ("", 0),
    "exit_code": ("sys.exit(3)", 3),
    "from_a_thread": ("threading.Thread(target=lambda: time.sleep(0.3) or run()).start()", 0),
    "from_an_exit_handler": ("atexit.register(run)", 0),
    "with_a_forked_child": ("sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) if os.fork() else 4)", 4),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_clean_exit(device, ending):
    if ending == "with_a_forked_child" and device.type != "cpu":
        pytest.skip("the GPU's runtime does not survive a fork")
    code, expected = ENDINGS[ending]
    result = run_python(
        f"""
import atexit, os, sys, threading, time
from cases import CASES, Scene, results_of

def run():
    results = [results_of(kind().to("{device}"), Scene.random("{device}")) for kind in CASES]
    time.sleep(0.3)  # torch aborts if Python ends while its autograd thread for the GPU is still freeing a graph.
    return results

kept = run()
{code}
""",
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    assert (result.returncode, result.stdout, result.stderr) == (expected, "", "")
