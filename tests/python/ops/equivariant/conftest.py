import pytest

pytest.importorskip("e3nn")
