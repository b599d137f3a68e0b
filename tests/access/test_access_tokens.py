"""`tracewired token`, what it stores, and how a running daemon follows it."""

import os
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
from guarded import (
    DOOR,
    TCP,
    TLS,
    Visitor,
    add_token,
    denial,
    forged,
    member,
    refusal_of,
    revoke,
    tracewired,
)


def listed(state):
    return [line.split() for line in tracewired("token", "list", "--state-dir", state).splitlines()]


def start_staying(client):
    """The id of a call that is running, and will not end by itself."""
    number = client.request("door.stay", msgpack.ExtType(4, bytes(4)))
    callback = client.expect(lambda message: message[0] == 0)
    client.send(1, callback[1], None, None)
    return number


def test_a_token_is_printed_once_and_stored_hashed(tmp_path):
    state = tmp_path / "new" / "state"
    token = add_token(state, "ci", "call", "--allow", "sensor.*", "--allow", "lab/*")
    assert re.fullmatch(r"tw1_[0-9a-f]{64}_[0-9a-f]{64}", token)
    assert not any(token.split("_")[1] in file.read_text() for file in state.iterdir())
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in state.iterdir()}
    assert modes["tokens"] == modes["key.pem"] == 0o600
    [row] = listed(state)
    assert row[:2] + row[4:] == ["ci", "call", "allows", "sensor.*", "lab/*"]
    revoke(state, "ci")
    assert listed(state) == []
    assert add_token(state, "ci") != token


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["add", "user", "--role", "call"], 'a token named "user" exists already'),
        (["add", "../up", "--role", "call"], "cannot name a token"),
        (["add", "new", "--role", "root"], 'expected call or deploy, got "root"'),
        (["add", "new", "--role", "deploy", "--allow", "a.*"], "--allow is for --role call"),
        (["add", "new", "--role", "call", "--allow", "a.*\nend"], "expected one pattern"),
        (["revoke", "nobody"], 'there is no token named "nobody"'),
    ],
)
def test_a_bad_command_says_why_and_changes_nothing(site, words, expected):
    before = (site.state / "tokens").read_bytes()
    assert expected in tracewired("token", *words, "--state-dir", site.state, status=1)
    assert (site.state / "tokens").read_bytes() == before


def test_a_token_in_the_wrong_place_is_not_repeated(site):
    for words in (
        ["token", "revoke", site.call, "--state-dir", site.state],
        ["--check", "--upstream", f"lab={site.tls}", "--upstream-token", f"lab={site.call}"],
    ):
        said = tracewired(*words, status=1)
        assert "token" in said and "tw1_" not in said
    said = tracewired("--token", site.call, status=2)
    assert "<token>" in said and "tw1_" not in said


def test_commands_at_once_lose_nothing_and_make_one_certificate(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        tokens = list(pool.map(lambda n: add_token(tmp_path / "state", f"t{n}"), range(8)))
    assert sorted(row[0] for row in listed(tmp_path / "state")) == [f"t{n}" for n in range(8)]
    assert len({token.split("_")[2] for token in tokens}) == 1


def test_the_first_token_closes_plain_tcp_for_good(start_daemon, tmp_path):
    state = tmp_path / "state"
    daemon = start_daemon(*DOOR, "--state-dir", state, listen=(TCP, f"unix://{tmp_path}/s"))
    with member(daemon.url) as early, member(daemon.urls[1]) as local:
        number = start_staying(early)
        token = add_token(state, "first")
        assert denial(early.answer(number)[0]) == "missing"
        assert early.rest()[-1][1] == "tw.goodbye"
        assert local.call("tw.ping") == (None, "pong")
    with member(daemon.url, token) as late:
        assert late.hello["role"] == "call"
    revoke(state, "first")
    assert denial(refusal_of(daemon.url, None)) == "missing"
    assert denial(refusal_of(start_daemon("--state-dir", state).url, None)) == "missing"


def test_revoking_ends_that_tokens_connections_and_no_others(site):
    token = add_token(site.state, "guest")
    with (
        member(site.tls, token) as busy,
        member(site.unix, token) as idle,
        member(site.tls, site.call) as other,
    ):
        number = start_staying(busy)
        revoke(site.state, "guest")
        assert denial(busy.answer(number)[0]) == "revoked"
        goodbye = ["tracewire.AccessDenied", 'the token "guest" has been revoked']
        assert idle.rest() == [[2, "tw.goodbye", goodbye]]
        assert other.call("door.echo", 1) == (None, 1)
    assert denial(refusal_of(site.tls, token)) == "revoked"


@pytest.mark.parametrize("shown", [forged, lambda token: token[:-1], lambda token: 7])
def test_a_wrong_token_is_refused_and_logged(site, shown):
    with Visitor(site.tls) as visitor:
        error, _ = visitor.greet(shown(site.deploy))
        assert denial(error) == "wrong" and "tw1_" not in str(error)
        assert [message[1] for message in visitor.rest()] == ["tw.goodbye"]
    site.daemon.wait_for_log(r"refused tls://127.0.0.1:\d+: the token is wrong")


def test_a_damaged_token_file_fails_closed(start_daemon, tmp_path):
    state = tmp_path / "state"
    token = add_token(state, "a", "call", "--allow", "door.echo")
    whole = (state / "tokens").read_text()
    daemon = start_daemon("--state-dir", state, listen=(TCP, f"unix://{tmp_path}/s"))
    cut_before_its_pattern = whole[: whole.index(" door")]
    for damaged in ("", cut_before_its_pattern, whole.replace("tokens 1", "tokens 2")):
        with member(daemon.url, token) as client:
            (state / "draft").write_text(damaged)
            (state / "draft").replace(state / "tokens")
            assert "cannot read its token file" in client.notification("tw.goodbye")[1]
        assert denial(refusal_of(daemon.url, token)) == "wrong"
        assert denial(refusal_of(daemon.url, None)) == "missing"
        assert refusal_of(daemon.urls[1], None) is None
        assert f"{state}/tokens is " in tracewired("--check", "--state-dir", state, status=1)
        assert f"{state}/tokens is " in add_token(state, "b", status=1)
        (state / "tokens").write_text(whole)
    daemon.wait_for_log("no token is accepted: .*tokens is damaged at line 1")


def test_a_state_folder_that_is_replaced_is_followed(start_daemon, tmp_path):
    state = tmp_path / "state"
    old = add_token(state, "a")
    daemon = start_daemon("--state-dir", state)
    with member(daemon.url, old) as client:
        shutil.rmtree(state)
        assert "revoked" in client.notification("tw.goodbye")[1]
    assert denial(refusal_of(daemon.url, None)) == "missing"
    with member(daemon.url, add_token(state, "b")) as client:
        revoke(state, "b")
        assert "revoked" in client.notification("tw.goodbye")[1]


def test_the_first_stored_format_still_opens(start_daemon, tmp_path):
    (tmp_path / "format").write_text("1\n")
    (tmp_path / "tokens").write_text(
        "tracewire tokens 1\n"
        "active old call "
        "63b34ca0fffcfbafde5dab5160f9c5544acd94f8b1e38b484f059cfb91efe5b2"
        " 0 door.e*\n"
        "revoked gone deploy "
        "8437886874c0de7e9fd37ea8fda648bea4748d5e5c455409abf5b6a67e844292"
        " 1700000000\n"
        "end\n"
    )
    daemon = start_daemon(*DOOR, "--state-dir", tmp_path)
    with member(daemon.url, f"tw1_{'a' * 64}_{'0' * 64}") as client:
        assert client.call("door.echo", 1) == (None, 1)
        assert denial(client.call("door.secret")[0]) == "pattern"
    assert denial(refusal_of(daemon.url, f"tw1_{'b' * 64}_{'0' * 64}")) == "revoked"


def test_a_state_folder_of_a_later_version_is_refused(tmp_path):
    (tmp_path / "format").write_text("2\n")
    for words in (["--listen", TLS], ["--check"], ["token", "add", "a", "--role", "call"]):
        said = tracewired(*words, "--state-dir", tmp_path, status=1)
        assert "has format 2, from a later tracewire" in said
    assert [file.name for file in tmp_path.iterdir()] == ["format"]


def test_workers_inherit_nothing_that_is_meant_for_the_daemon(start_daemon, tmp_path):
    private = {"TRACEWIRE_TOKEN": "x", "LISTEN_FDNAMES": "x", "WATCHDOG_PID": "1"}
    private["NOTIFY_SOCKET"] = str(tmp_path / "nobody-listens")
    daemon = start_daemon(*DOOR, env={**os.environ, **private, "A": "b"})
    with member(daemon.url) as client:
        environment = client.call("door.process")[1]["environment"]
    assert environment["A"] == "b" and not private.keys() & environment.keys()
