"""Sockets that a service manager holds, and hands to the daemon."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import EMULATION, HANDLERS, KERNELS, PATIENCE, TRACEWIRED
from service_manager import activated

import tracewire


@pytest.fixture
def tcp():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


def port_of(listening):
    return listening.getsockname()[1]


def add(url, **options):
    with tracewire.connect(url, timeout=PATIENCE, **options) as board:
        return board.call("kernels.add", 1, 2)


def test_systemds_own_activator_starts_it_for_the_first_caller(start_daemon, tmp_path):
    path = tmp_path / "board.sock"
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(add, f"unix://{path}", wait=PATIENCE)
        arguments = [f"--setenv={variable}" for variable in EMULATION]
        arguments += ["--listen", path, TRACEWIRED, "--plugin", KERNELS]
        daemon = start_daemon(*arguments, program="systemd-socket-activate", listen=())
        assert answer.result() == 3
    daemon.stop()
    assert daemon.log.count("listening on ") == 1, "the default address is not taken as well"
    assert daemon.url == f"unix://{path}"
    assert path.is_socket(), "the file is the manager's"


def test_a_caller_who_comes_between_two_daemons_is_served(start_daemon, tcp):
    arguments, options = activated(tcp)
    first = start_daemon(*arguments, "--plugin", KERNELS, **options)
    assert add(first.url) == 3
    first.stop()
    with socket.create_connection(tcp.getsockname(), PATIENCE) as early:
        early.sendall(b"\x94\x00\x07\xabkernels.add\x92\x01\x02")
        start_daemon(*arguments, "--plugin", KERNELS, **options)
        assert early.recv(100) == b"\x94\x01\x07\xc0\x03"


def test_it_stands_in_for_its_url_beside_others_and_no_worker_has_it(start_daemon, tcp, tmp_path):
    arguments, options = activated(tcp)
    options["listen"] = [f"tcp://localhost:{port_of(tcp)}", f"unix://{tmp_path}/own.sock"]
    daemon = start_daemon(*arguments, "--python", HANDLERS / "system_trial.py", **options)
    assert daemon.urls == [f"tcp://127.0.0.1:{port_of(tcp)}", options["listen"][1]]
    for url in daemon.urls:
        with tracewire.connect(url) as board:
            inherited = board.call("system_trial.inherited")
        assert not [name for name in inherited["variables"] if name.startswith("LISTEN_")]
        assert f"socket:[{os.fstat(tcp.fileno()).st_ino}]" not in inherited["files"]


@pytest.mark.parametrize("asked_by", ["name", "url"])
def test_it_speaks_tls_when_asked(start_daemon, tcp, tmp_path, asked_by):
    url = f"tls://127.0.0.1:{port_of(tcp)}"
    arguments, options = activated(tcp, names="tls" if asked_by == "name" else "other")
    options["listen"] = [url] if asked_by == "url" else []
    state = ["--state-dir", tmp_path / "state"]
    assert start_daemon(*arguments, "--plugin", KERNELS, *state, **options).url == url
    command = [TRACEWIRED, "token", "add", "laptop", "--role", "call", *state]
    assert add(url, token=subprocess.check_output(command, text=True).strip()) == 3


def test_sockets_meant_for_another_process_are_left_alone(start_daemon):
    environment = {**os.environ, "LISTEN_PID": "1", "LISTEN_FDS": "1"}
    assert add(start_daemon("--plugin", KERNELS, env=environment).url) == 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: socket.socket(type=socket.SOCK_DGRAM), "use ListenStream="),
        (socket.socket, "with Accept=no"),
        (lambda: socket.create_server(("0.0.0.0", 0)), "--insecure"),
        (lambda: socket.create_server("", family=socket.AF_UNIX), "abstract socket"),
    ],
    ids=["datagrams", "not listening", "plain text for all", "abstract"],
)
def test_an_unfit_socket_is_refused(make, words):
    with make() as unfit:
        arguments, options = activated(unfit)
        ended = subprocess.run(
            [options["program"], *arguments, "--plugin", KERNELS],
            pass_fds=options["pass_fds"],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    assert ended.returncode == 1
    assert words in ended.stderr
