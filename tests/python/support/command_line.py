"""What the tests of the examples share."""

import pytest


def failure_of(capsys, example, arguments):
    """The message of a run that must fail, and with no traceback."""
    with pytest.raises(SystemExit) as stop:
        example.main(arguments)
    assert stop.value.code
    return capsys.readouterr().err
