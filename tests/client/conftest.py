"""One daemon for the client's tests, and each client in turn."""

import pytest
from client_support import AsyncAsBlocking, Asyncio, Blocking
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


@pytest.fixture(scope="session")
def bench_daemon(tmp_path_factory):
    """Takes uploads, and has `bench` with three workers, `solo` with one, and the hop `lab`."""
    folder = tmp_path_factory.mktemp("bench")
    (folder / "solo.py").write_text((HANDLERS / "bench.py").read_text())
    with Daemon("--python", HANDLERS / "bench.py", "--allow-upload") as lab:
        (folder / "config.toml").write_text(
            f'''
            services.bench = {{python = ["{HANDLERS / "bench.py"}"], workers = 3}}
            services.solo = {{python = ["{folder / "solo.py"}"]}}
            upstreams.lab = "{lab.url}"
            '''
        )
        with Daemon("--config", folder / "config.toml", "--allow-upload") as daemon:
            yield daemon


@pytest.fixture(params=[Blocking, Asyncio], ids=["blocking", "asyncio"])
def do(request):
    driver = request.param()
    yield driver
    driver.stop()


@pytest.fixture
def bench(do, bench_daemon):
    """A board of each kind, for `do`. Failures that a test leaves unreported fail it."""
    with do.within(do.connect(bench_daemon.url)) as board:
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
