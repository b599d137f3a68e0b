"""One rack for all these tests: `a` and `b` are rpi4, and `c` is a jetson."""

import pytest
from racking import Rack


@pytest.fixture(scope="session")
def _rack():
    with Rack(a=["rpi4"], b=["rpi4"], c=["jetson"]) as rack:
        yield rack


@pytest.fixture
def rack(_rack):
    return _rack.mend()
