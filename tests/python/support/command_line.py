"""What the tests of the command and of the examples share."""

import pytest

SMALL = {
    "hipnn": ["--features=8", "--sensitivities=4", "--interactions=2", "--tensor-order=1", "--cutoff=4.5"],
    "ani": ["--model=ani", "--width=8", "--layers=1", "--cutoff=4.5"],
    "deep-pot": ["--model=deep-pot", "--width=8", "--layers=1", "--cutoff=4.5"],
}


def failure_of(capsys, program, arguments):
    """The message of a run that must fail, and with no traceback."""
    with pytest.raises(SystemExit) as stop:
        program.main(arguments)
    assert stop.value.code
    return capsys.readouterr().err
