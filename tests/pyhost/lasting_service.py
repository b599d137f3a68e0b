"""The daemon that the tests of callers, objects, timings and modules share."""

import time

import pytest
from harness import HANDLERS, PATIENCE, Daemon

import tracewire


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    listen = ("tcp://127.0.0.1:0", f"unix://{tmp_path_factory.mktemp('lasting')}/s")
    with Daemon("--python", HANDLERS / "py_lasting.py", "--allow-upload", listen=listen) as running:
        yield running


@pytest.fixture
def board(daemon):
    with tracewire.connect(daemon.url) as connected:
        connected.call("py_lasting.take_events")
        yield connected


def events_until(board, last, name="py_lasting.take_events"):
    """What the handlers note, up to the moment at which `last` is among it."""
    events = []
    deadline = time.monotonic() + PATIENCE
    while last not in events:
        assert time.monotonic() < deadline, events
        time.sleep(0.002)
        events += board.call(name)
    return events
