"""What a connection can do before it has shown a token, and what showing one changes."""

import contextlib
import os
import re
import resource
import socket

import msgpack
import pytest
from guarded import (
    DOOR,
    TCP,
    Visitor,
    add_token,
    denial,
    forged,
    member,
    plain,
    refusal_of,
    tracewired,
)
from harness import PATIENCE


def connect_from(source, url):
    port = int(url.rpartition(":")[2])
    return socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))


def test_a_stranger_learns_nothing_and_may_try_again(site):
    with Visitor(site.tcp) as visitor:
        visitor.send(2, "door.fail", ["from a stranger"])
        assert visitor.call("door.echo", 1)[0].startswith("tracewire.AccessDenied: this daemon")
        assert denial(visitor.greet()[0]) == "missing"
        errors = [visitor.call(name)[0] for name in ("door.echo", "door.ecko", "tw.functions")]
        assert {denial(error) for error in errors} == {"missing"}
        assert len({error["message"] for error in errors}) == 1 and "door" not in str(errors)
        assert visitor.greet(site.deploy)[1]["role"] == "deploy"
        assert visitor.call("door.echo", 1) == (None, 1)
        assert visitor.call("tw.errors") == (None, [])


@pytest.mark.parametrize("listener", ["tls", "tcp"])
def test_a_stock_client_shows_its_token_and_stays_plain(site, listener):
    with Visitor(getattr(site, listener)) as stock:
        assert stock.call("tw.auth", site.call) == (None, None)
        assert stock.call("door.fail", "no")[0].startswith("ValueError: no")


def test_what_follows_a_valid_token_is_not_held_to_the_budget(site):
    value = bytes(200_000)
    with Visitor(site.tls) as visitor:
        hello = msgpack.packb([0, 1, "tw.hello", [{"version": 1, "token": site.call}]])
        visitor.socket.sendall(hello + msgpack.packb([0, 2, "door.echo", [value]]))
        assert visitor.answer(2) == (None, value)


@pytest.mark.parametrize(
    "sent",
    [
        msgpack.packb([0, 1, "door.echo", [bytes(1 << 20)]])[:64],
        msgpack.packb([2, "door.echo", []]) * 400,
    ],
    ids=["one large message", "many small ones"],
)
def test_a_stranger_has_a_few_kilobytes(site, sent):
    with Visitor(site.tls) as visitor:
        visitor.socket.sendall(sent)
        kind, message = visitor.rest()[-1][2]
    assert kind == "tracewire.AccessDenied" and "within the first 4096 bytes" in message


def test_an_endless_handshake_is_cut(site):
    with Visitor(plain(site.tls)) as visitor:
        client_hello = b"\x01" + (100_000).to_bytes(3, "big") + bytes(16_000 - 4)
        visitor.socket.sendall(b"\x16\x03\x01" + (16_000).to_bytes(2, "big") + client_hello)
        site.daemon.wait_for_log("refused tls://.*: the TLS handshake has more than 8192 bytes")


def test_only_a_stranger_has_a_deadline(site, start_daemon):
    with (
        Visitor(start_daemon(*DOOR).url) as on_an_open_daemon,
        member(site.tls, site.call) as known,
        Visitor(site.tcp) as silent,
        Visitor(plain(site.tls)) as before_its_handshake,
    ):
        assert "needs a token within 5 s" in silent.rest()[-1][2][1]
        assert before_its_handshake.rest() == []
        for client in (known, on_an_open_daemon):
            assert client.call("door.echo", bytes(100_000)) == (None, bytes(100_000))


@pytest.mark.parametrize("descriptors", [1024, 128])
def test_a_flood_pushes_out_only_itself(start_daemon, tmp_path, write, descriptors):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

    token = add_token(tmp_path / "state", "a")
    config = write("c.toml", "state_dir = 'state'\nlimits.max_connections = 3")
    daemon = start_daemon("--config", config, preexec_fn=limit)
    with contextlib.ExitStack() as stack:
        inside = stack.enter_context(member(daemon.url, token))
        slow = stack.enter_context(Visitor(daemon.url))
        flood = [stack.enter_context(connect_from("127.0.0.2", daemon.url)) for _ in range(300)]
        assert b"have yet to show their token" in flood[0].recv(1000)
        late = stack.enter_context(member(daemon.url, token))
        assert slow.greet(token)[0] is None
        for client in (inside, slow, late):
            assert client.call("tw.ping") == (None, "pong")
        assert "(max_connections)" in refusal_of(daemon.url, token)["message"]
    assert "cannot take a connection" not in daemon.log


def test_hundreds_may_connect_before_the_first_shows_its_token(site):
    with contextlib.ExitStack() as stack:
        visitors = [stack.enter_context(Visitor(site.tcp)) for _ in range(400)]
        for visitor in visitors:
            visitor.request("tw.auth", site.call)
        assert [visitor.answer(1) for visitor in visitors] == [(None, None)] * 400


def test_bad_tokens_are_throttled_and_a_valid_one_still_gets_in(start_daemon, tmp_path):
    token = add_token(tmp_path, "a")
    daemon = start_daemon("--state-dir", tmp_path)
    visitors = [Visitor(daemon.url) for _ in range(100)]
    for visitor in visitors:
        visitor.request("tw.hello", {"version": 1, "token": forged(token)})
    reasons = []
    for visitor in visitors:
        with visitor:
            reasons.append(denial(visitor.answer(1)[0]))
    assert set(reasons) == {"wrong", "throttled"} and 10 <= reasons.count("wrong") < 50
    assert refusal_of(daemon.url, token) is None

    with connect_from("127.0.0.2", daemon.url) as elsewhere:
        elsewhere.sendall(msgpack.packb([0, 1, "tw.auth", [forged(token)]]))
        assert b"AccessDenied: the token is wrong" in elsewhere.recv(1000)
    daemon.wait_for_log("refused tcp://127.0.0.2")
    daemon.wait_for_log(r"refused \d+ more connections, too many to log")
    assert len(re.findall("refused tcp://127.0.0.1", daemon.log)) < 70


def test_a_unix_socket_needs_no_token_and_logs_the_uid(site):
    assert os.stat(site.unix.removeprefix("unix://")).st_mode & 0o777 == 0o660
    with member(site.unix) as client:
        who = client.call("door.who")[1]
        assert (who["role"], who["uid"]) == ("deploy", os.getuid())
        site.daemon.wait_for_log(rf"connection from pid {os.getpid()} \(uid {os.getuid()}\)")
        assert client.greet(site.call)[1]["role"] == "call"
        assert client.greet()[1]["role"] == "call"
        assert denial(client.call("tw.restart", "default")[0]) == "role"
        assert "another token" in client.greet(site.deploy)[0]["message"]
    assert denial(refusal_of(site.unix, forged(site.call))) == "wrong"


def test_an_open_daemon_ignores_a_token_that_is_for_another(site, start_daemon):
    with member(start_daemon(listen=(TCP,)).url, site.call) as client:
        assert client.hello["role"] == "deploy"
        assert {"max_calls_in_flight", "max_queued_bytes"} <= client.hello["limits"].keys()


def test_a_bad_workspace_name_is_refused_in_the_hello(site):
    with Visitor(site.tls) as visitor:
        assert "cannot name a workspace" in visitor.greet(site.deploy, workspace="..")[0]["message"]
        assert "needs a token" in str(visitor.call("tw.ping")[0])


def test_plain_text_beyond_loopback_is_refused_with_the_proper_way(tmp_path):
    said = tracewired("--check", "--listen", "tcp://0.0.0.0:7411", status=1)
    for way in ("--listen tls://0.0.0.0:7411 --state-dir", "token add", "ssh://", "--insecure"):
        assert way in said
    tracewired("--check", "--listen", "tls://0.0.0.0:7411", "--state-dir", tmp_path)
    assert list(tmp_path.iterdir()) == []
