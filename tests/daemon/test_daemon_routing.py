"""Nested calls between workers, and hops between daemons."""

import signal
import socket
import threading

import pytest
from harness import HANDLERS, PATIENCE
from raw import Raw

import tracewire

RIG = HANDLERS / "rig.py"
TWO = '[services.a]\npython = "a.py"\n[services.b]\npython = "b.py"\n'


@pytest.fixture
def ring(start_daemon, tmp_path):
    """Two daemons, each the other's upstream `next`."""
    urls = [f"unix://{tmp_path}/{name}" for name in ("one", "two")]
    return [
        start_daemon("--python", RIG, "--upstream", f"next={other}", listen=[own])
        for own, other in (urls, reversed(urls))
    ]


def test_a_calls_b_calls_a(configured):
    _, board = configured(TWO)
    assert board.call("a.relay", "b.relay", "a.pid") == board.call("a.pid")
    assert board.call("a.relay", "b.relay", "a.count", 3) == [0, 1, 2]


def test_two_clients_that_cross_do_not_deadlock(configured, gate, background):
    _, board = configured(TWO)
    gates = gate(), gate()
    calls = [
        background(board.call, f"{first}.wait_then_relay", held.path, f"{second}.echo", first)
        for held, (first, second) in zip(gates, ["ab", "ba"], strict=True)
    ]
    for held in gates:
        held.reached()
    for held in gates:
        held.open()
    assert [call.result(PATIENCE) for call in calls] == ["a", "b"]


def test_a_waiting_handler_is_not_entered_by_unrelated_calls(configured, gate, background):
    _, board = configured(TWO + '[services.c]\npython = "rig.py"')
    held = gate()
    waiting = background(board.call, "a.relay", "b.wait", held.path)
    held.reached()
    for call in (["a.echo"], ["rig.relay", "a.echo"]):
        with pytest.raises(tracewire.DeadlineExceeded, match="busy with a.relay"):
            board.options(timeout=0.2).call(*call)
    held.open()
    assert waiting.result(PATIENCE) == board.call("b.pid")


@pytest.mark.parametrize("there", ["a.recurse", "b.recurse"])
def test_endless_recursion_ends_in_a_clear_error(configured, there):
    _, board = configured(TWO)
    with pytest.raises(tracewire.LimitExceeded, match=r"the limit is 128 \(max_call_depth\)"):
        board.call("a.recurse", "a.recurse", there)
    assert board.call("a.echo", 1) == 1


def test_a_loop_of_upstreams_serves_lists_and_ends(ring):
    with tracewire.connect(ring[0].url) as board:
        assert board.call("rig.relay", "next/rig.relay", "next/rig.pid") == board.call("rig.pid")
        names = {function["name"] for function in board.functions()}
        assert {name for name in names if name.endswith(".echo")} == {"rig.echo", "next/rig.echo"}
        for call in (["next/" * 140 + "rig.echo"], ["rig.recurse", *["next/rig.recurse"] * 2]):
            with pytest.raises(tracewire.LimitExceeded, match="max_call_depth"):
                board.call(*call)


def test_everything_crosses_a_hop(ring, capsys):
    with tracewire.connect(ring[0].url) as board:
        assert board.call("next/rig.echo", (1, bytes(3_000_000))) == (1, bytes(3_000_000))
        assert list(board.stream("next/rig.count", 100)) == list(range(100))
        assert board.call("next/rig.apply", lambda n: board.call("next/rig.echo", n + 1), 1) == 2
        board.options(output=True).call("rig.relay", "next/rig.say", "from two hops away")
        assert capsys.readouterr().out == "from two hops away\n"
        assert board.call("next/tw.status")["pid"] == ring[1].pid
    with Raw(ring[0].url, hello=False) as raw:
        assert raw.call("next/rig.fail", "far off")[0].startswith("ValueError: far off\n")


def test_a_hop_that_is_down_is_named_and_used_again_when_it_is_back(
    start_daemon, tmp_path, gate, background
):
    url = f"unix://{tmp_path}/far"
    near = start_daemon("--upstream", f"far={url}")
    with tracewire.connect(near.url) as board:
        with pytest.raises(tracewire.Unreachable, match="far .* cannot be reached") as caught:
            board.call("far/rig.echo")
        assert (caught.value.upstream, caught.value.may_have_run) == ("far", False)
        assert board.functions() == []
        with pytest.raises(tracewire.NoSuchFunction, match='upstream named "fra"; did you mean'):
            board.call("fra/rig.echo")

        far, held = start_daemon("--python", RIG, listen=[url]), gate()
        waiting = background(board.call, "far/rig.wait", held.path)
        held.reached()
        far.process.kill()
        with pytest.raises(tracewire.Unreachable, match="was lost: .* may have run"):
            waiting.result(PATIENCE)

        far.process.wait()
        start_daemon("--python", RIG, listen=[url])
        assert board.call("far/rig.echo", 1) == 1


def test_a_frozen_hop_does_not_outlast_the_deadline(start_daemon):
    far = start_daemon()
    with tracewire.connect(start_daemon("--upstream", f"far={far.url}").url) as board:
        assert board.call("far/tw.ping") == "pong"
        far.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(tracewire.DeadlineExceeded, match="no word from the upstream far"):
                board.options(timeout=0.05).call("far/tw.ping")
        finally:
            far.process.send_signal(signal.SIGCONT)


def test_an_upstream_that_is_no_daemon_is_unreachable(start_daemon):
    def talk_nonsense():
        with server.accept()[0] as link:
            link.sendall(b"SSH-2.0-OpenSSH\r\n")
            link.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=talk_nonsense).start()
        near = start_daemon("--upstream", f"far=tcp://localhost:{server.getsockname()[1]}")
        with (
            tracewire.connect(near.url) as board,
            pytest.raises(tracewire.Unreachable, match="this starts with 0x53; .* has not run"),
        ):
            board.call("far/tw.ping")


def test_a_call_beyond_an_upstreams_limits_does_not_cut_the_shared_link(
    configured, start_daemon, gate, background
):
    far, _ = configured('[limits]\nmax_nesting = 8\n[services.s]\npython = "rig.py"\nworkers = 2')
    held = gate()
    with tracewire.connect(start_daemon("--upstream", f"far={far.url}").url) as board:
        waiting = background(board.call, "far/rig.wait", held.path)
        held.reached()
        with pytest.raises(tracewire.LimitExceeded, match=r"the limit is 8 \(max_nesting\)"):
            board.call("far/rig.length", [[[[[[[[[[1]]]]]]]]]])
        held.open()
        assert waiting.result(PATIENCE) > 0


def test_a_handler_in_a_callback_is_entered_only_by_that_callbacks_calls(board, background):
    def callback(value):
        unrelated = background(board.options(timeout=0.1).call, "rig.echo")
        assert "busy with rig.apply" in str(unrelated.exception(PATIENCE))
        return board.call("rig.echo", value)

    assert board.call("rig.apply", callback, 7) == 7
