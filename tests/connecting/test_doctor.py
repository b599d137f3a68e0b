"""`tracewire doctor`: each step passes, and each can fail with its own advice."""

import os
import re
import signal

import pytest
from client_support import Scripted
from connecting_support import eventually, free_port, secret_of, with_wrong_secret

import tracewire


def marks(out):
    return " ".join(f"{step}:{mark}" for mark, step in re.findall(r"(?m)^(\S+) +(\w+)", out))


@pytest.fixture
def failure(run):
    """Checks that doctor stops at this step, with these words and this advice."""

    def check(url, status, step, words, fix):
        ended, out, err = run("doctor", url)
        assert (ended, err) == (status, ""), out
        assert marks(out).endswith(f"{step}:FAIL"), out
        assert re.search(rf"(?s)FAIL {step} .*{words}.*\n +fix: .*{fix}", out), out
        return out

    return check


def test_every_step_passes_for_a_login(guarded, boards, run):
    url = guarded.tls.replace("127.0.0.1", "localhost")
    run("login", "pi", url, input=guarded.token)
    status, out, _ = run("doctor", "pi")
    assert (status, marks(out)) == (0, "name:ok port:ok TLS:ok token:ok version:ok services:ok")
    for words in (f"login pi is {url}", "the role is call", tracewire.__version__, "4 functions"):
        assert words in out
    assert secret_of(guarded.token) not in out


def test_steps_of_a_socket_and_of_ssh(guarded, sshd, run):
    rest = "TLS:- token:ok version:ok services:ok"
    for url, first in (guarded.unix, "port"), (sshd.url(guarded.socket), "ssh"):
        status, out, _ = run("doctor", url, "--timeout", 30)
        assert (status, marks(out)) == (0, f"name:ok {first}:ok {rest}")


def test_an_upstream_that_was_not_needed_yet_passes(guarded, start_daemon, run):
    status, out, _ = run("doctor", start_daemon("--upstream", f"lab={guarded.unix}").url)
    assert (status, marks(out).split()[-1]) == (0, "services:ok")


def test_name_and_port(failure, tmp_path):
    failure("pi", 2, "name", "is no login", "tracewire logins")
    failure("tls://a..b", 3, "name", "no host name", "check the spelling")
    failure(f"tls://127.0.0.1:{free_port()}", 3, "port", "Connection refused", "start the daemon")
    failure(f"unix://{tmp_path}/s", 3, "port", "No such file", "check the path")


def test_tls_and_token(failure, start_guarded, guarded, monkeypatch):
    daemon = start_guarded()
    failure(daemon.tls.replace("tls", "tcp"), 3, "TLS", "speaks TLS", f"use {daemon.tls}")
    failure(daemon.tcp.replace("tcp", "tls"), 3, "TLS", "plain text", f"use {daemon.tcp}")
    assert "TLS:-" in marks(failure(daemon.tls, 7, "token", "none was given", "token add"))
    for token, *outcome in [
        (guarded.token, 3, "TLS", "certificate has changed", "make sure that this is your board"),
        (with_wrong_secret(daemon.token), 7, "token", "is wrong", "token add"),
        ("tw1_", 7, "token", "is malformed", "token add"),
    ]:
        monkeypatch.setenv("TRACEWIRE_TOKEN", token)
        failure(daemon.tls, *outcome)


def test_ssh(failure, guarded, sshd, monkeypatch):
    failure(sshd.url(sshd.folder / "none"), 3, "ssh", "No such file", "start the daemon")
    monkeypatch.setenv("TRACEWIRE_SSH", sshd.ssh(key="stranger"))
    failure(sshd.url(guarded.socket), 3, "ssh", "Permission denied", "ssh-copy-id")


@pytest.mark.parametrize(
    ("reply", "words", "fix"),
    [
        ([1, 1, None, {"version": 7}], "version 1", "install the same release"),
        (b"HTTP/1.1 400\x1b[2J", "HTTP/1.1", "check that this port is tracewired's"),
    ],
)
def test_version(failure, reply, words, fix):
    with Scripted(lambda peer: (peer.receive(), peer.send(reply))) as server:
        assert "\x1b" not in failure(server.url, 3, "version", words, fix)


def test_services(failure, start_daemon, write, tmp_path):
    handler = write("fragile.py", "import tracewire\n@tracewire.function\ndef f(): pass")
    daemon = start_daemon("--python", handler, "--upstream", f"lab=unix://{tmp_path}/s")
    failure(daemon.url, 7, "services", "the upstream lab .*No such file", "tracewire doctor")
    handler.write_text("raise OSError('no sensor on the bus')")
    with tracewire.connect(daemon.url) as board:

        def service():
            return board.call("tw.status")["services"][0]

        os.kill(service()["workers"][0]["pid"], signal.SIGKILL)
        eventually(lambda: service()["state"] == "failed")
    failure(
        daemon.url, 7, "services", "default: failed.*no sensor", "tracewire restart URL default"
    )
