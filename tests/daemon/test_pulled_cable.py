"""A link that dies without a word, between two network namespaces that the test makes."""

import os
import subprocess
import sys

import pytest
from harness import HANDLERS, PATIENCE, ROOT, TRACEWIRED

pytestmark = pytest.mark.namespaces

CLIENT = """
    import sys, threading, tracewire

    def wait(board, gate):
        try:
            board.call("rig.wait", gate)
        except tracewire.TransportError as error:
            sys.stdout.write(f"may have run: {error.may_have_run}\\n")

    boards = [tracewire.connect(sys.argv[1]) for _ in sys.argv[2:]]
    threads = [threading.Thread(target=wait, args=pair) for pair in zip(boards, sys.argv[2:])]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    input()
    print(boards[0].call("rig.echo", "back again"))
"""


@pytest.fixture
def hosts():
    """Two namespaces, joined by a cable whose ends are both called `cable`."""
    names = [f"tracewire-{role}-{os.getpid()}" for role in ("board", "laptop")]
    try:
        for name in names:
            ip("netns", "add", name)
        ip(
            "-n",
            names[0],
            "link",
            "add",
            "cable",
            "type",
            "veth",
            "peer",
            "cable",
            "netns",
            names[1],
        )
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"192.0.2.{number}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def test_both_ends_notice_while_a_long_healthy_call_goes_on(
    hosts, start_daemon, write, gate, board, background
):
    healthy = gate()
    long_call = background(board.call, "rig.wait", healthy.path)

    config = write("board.toml", f"[services.s]\npython = '{HANDLERS}/rig.py'\nworkers = 2")
    arguments = ["netns", "exec", hosts[0], TRACEWIRED, "--insecure", "--config", config]
    daemon = start_daemon(*arguments, program="ip", listen=["tcp://192.0.2.1:0"])
    silent, answering = gate(), gate()
    command = ["ip", "netns", "exec", hosts[1], sys.executable, "-u", write("client.py", CLIENT)]
    with subprocess.Popen(
        [*command, daemon.url, silent.path, answering.path],
        env={**os.environ, "PYTHONPATH": str(ROOT / "client" / "python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as client:
        try:
            silent.reached()
            answering.reached()
            ip("-n", hosts[1], "link", "set", "cable", "down")
            answering.open()  # Its answer is never acknowledged, which keepalive does not cover.

            assert [client.stdout.readline() for _ in "ab"] == ["may have run: True\n"] * 2
            daemon.wait_for_log("lost the connection of tcp://192.0.2.2", count=2)
            daemon.wait_for_log("wait was interrupted")
            ip("-n", hosts[1], "link", "set", "cable", "up")
            assert client.communicate("\n", PATIENCE)[0] == "back again\n"
        finally:
            client.kill()

    healthy.open()
    assert long_call.result(PATIENCE) == board.call("rig.pid")
