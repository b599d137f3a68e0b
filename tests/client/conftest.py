"""One daemon for the client's tests, and each client in turn."""

import pytest
from client_support import AsyncAsBlocking
from harness import HANDLERS, ROOT, Daemon

import tracewire


@pytest.fixture(scope="session")
def rig_daemon():
    files = [HANDLERS / "rig.py", ROOT / "examples" / "sensor.py"]
    with Daemon(*(word for file in files for word in ("--python", file))) as daemon:
        yield daemon


@pytest.fixture
def url(rig_daemon):
    return rig_daemon.url


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    return tracewire.connect if request.param == "blocking" else AsyncAsBlocking.connect


@pytest.fixture
def board(connect, url):
    with connect(url) as board:
        yield board


@pytest.fixture
def blocking(url):
    with tracewire.connect(url) as board:
        yield board
