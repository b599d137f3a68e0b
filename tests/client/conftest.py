"""One daemon for the client's tests, and each client in turn."""

import pytest
from client_support import AsyncAsBlocking
from harness import HANDLERS, ROOT, Daemon

import tracewire
from tracewire._cli import main


@pytest.fixture(scope="session")
def desk_daemon():
    files = [HANDLERS / "desk.py", ROOT / "examples" / "sensor.py"]
    with Daemon(*(word for file in files for word in ("--python", file))) as daemon:
        yield daemon


@pytest.fixture
def url(desk_daemon):
    return desk_daemon.url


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


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command in this process; gives its status, standard output and standard error."""

    def run_command(*words):
        monkeypatch.setattr("sys.argv", ["tracewire", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code, *capsys.readouterr())

    return run_command
