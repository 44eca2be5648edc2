"""Exported programs contain the operators' schemas, so schemas.txt pins them all.

Add a line for a new operator. An existing one may only gain trailing arguments that have defaults.
"""

from pathlib import Path

import torch

import kmlip  # noqa: F401


def test_the_schemas_are_the_pinned_ones():
    # Parsed and printed again, since torch's way of printing them may change.
    lines = Path(__file__).with_name("schemas.txt").read_text().splitlines()
    registered = [str(schema) for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("kmlip::")]
    assert sorted(registered) == sorted(str(torch._C.parse_schema(line)) for line in lines)
