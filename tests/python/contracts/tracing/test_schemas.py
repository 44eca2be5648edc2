"""Exported programs contain the operators' schemas, so schemas.txt pins them all.

Add a line for a new operator. An existing one may only gain trailing arguments that have defaults.
"""

from pathlib import Path

import pytest
import torch

import kmlip
from support.env_mat_reference import plain_table, random_frames


def test_the_schemas_are_the_pinned_ones():
    # Parsed and printed again, since torch's way of printing them may change.
    lines = Path(__file__).with_name("schemas.txt").read_text().splitlines()
    registered = [str(schema) for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("kmlip::")]
    assert sorted(registered) == sorted(str(torch._C.parse_schema(line)) for line in lines)


@pytest.mark.parametrize("deriv", [False, True])
@pytest.mark.parametrize("extra", [False, True])
def test_the_places_of_env_mat_results(device, deriv, extra):
    """An exported program picks them from a list by number, which no schema pins."""
    positions, types, cell = random_frames(2, 9, 2, device=device)
    env = kmlip.env_mat(positions, types, cell, rcut=3, rcut_smth=1, sel=[1, 2], deriv=True, check=False)
    rows = (types, None, None, 3.0, 1.0, 0.0)
    _, shifts, _ = plain_table(positions, types, cell, 3.0, [1, 2])
    first, last = [env.em, env.rij, env.status], [env.em_deriv] * deriv

    searched = torch.ops.kmlip.env_mat(positions, cell, None, [True] * 3, [1, 2], False, extra, 2, deriv, *rows)
    truncated = env.status.new_ones(())
    torch.testing.assert_close(searched, [*first, env.nlist, env.dropped, truncated, *[shifts] * extra, *last])

    given = torch.ops.kmlip.env_mat_of_table(positions, cell, shifts, extra, 2, deriv, env.nlist, *rows)
    switches = env.em[..., 0] * env.rij.norm(dim=3)
    torch.testing.assert_close(given, [*first, *[switches] * extra, *last])
