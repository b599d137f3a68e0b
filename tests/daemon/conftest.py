import contextlib
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import HANDLERS, KERNELS, Daemon
from raw import Raw
from watching import Gate

import tracewire


@pytest.fixture(scope="module")
def daemon():
    """One daemon for a module's tests that leave it as they found it."""
    with Daemon("--python", HANDLERS / "rig.py", "--plugin", KERNELS) as running:
        yield running


@pytest.fixture
def board(daemon):
    with tracewire.connect(daemon.url) as connected:
        yield connected


@pytest.fixture
def gate(tmp_path):
    numbers = itertools.count()
    return lambda: Gate(tmp_path / f"gate{next(numbers)}")


@pytest.fixture
def background():
    """Runs a function on another thread, and gives its future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def configured(start_daemon, write):
    """Starts a daemon from config text, beside copies of rig.py as rig.py, a.py and b.py."""
    boards = []

    def start(text, *arguments, **options):
        for name in ("rig.py", "a.py", "b.py"):
            write(name, (HANDLERS / "rig.py").read_text())
        started = start_daemon("--config", write("board.toml", text), *arguments, **options)
        boards.append(tracewire.connect(started.url))
        return started, boards[-1]

    yield start
    for board in boards:
        board.close()


@pytest.fixture(params=["routed", "direct"])
def either_path(request, monkeypatch):
    """Runs a test twice. The second time, a call that finds its daemon idle comes at the end of a
    run of quick ones, so that it starts on the direct line."""
    if request.param == "routed":
        return
    plain_call, plain_request = tracewire.Board.call, Raw.request

    def warm_up(name, call):
        if not re.fullmatch(r"(rig|a|b)\.\w+", name):
            return
        workers = [one for each in call("tw.status")["services"] for one in each["workers"]]
        if workers and all(worker["state"] == "idle" for worker in workers):
            with contextlib.suppress(tracewire.RemoteError):
                for _ in range(48):
                    call(name.partition(".")[0] + ".echo")

    def call(board, name, /, *args, **kwargs):
        warm_up(name, lambda other: plain_call(board.options(timeout=None), other))
        return plain_call(board, name, *args, **kwargs)

    def send_request(raw, name, /, *args, **options):
        warm_up(name, lambda other: raw.answer(plain_request(raw, other))[1])
        return plain_request(raw, name, *args, **options)

    monkeypatch.setattr(tracewire.Board, "call", call)
    monkeypatch.setattr(Raw, "request", send_request)
