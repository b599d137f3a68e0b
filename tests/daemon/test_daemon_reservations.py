"""Who may use the board when, seen on the wire."""

import signal

import pytest
from harness import HANDLERS, Daemon
from raw import Raw
from watching import until, wait_until_running


@pytest.fixture
def connect(daemon):
    """Makes raw clients, and leaves the board free afterwards."""
    clients = []

    def make(url=daemon.url):
        clients.append(Raw(url))
        return clients[-1]

    yield make
    for client in clients:
        client.socket.close()


def state(client):
    return client.call("tw.reservation")[1]


def test_reservations_and_calls_take_their_turns_in_the_order_they_came(connect):
    first, second, passer, third = (connect() for _ in range(4))
    assert first.call("tw.reserve", {"label": "first"})[0] is None
    second_turn = second.request("tw.reserve", {"label": "second"})
    state(second)
    passing = passer.request("rig.mark", "passer")
    state(passer)
    third_turn = third.request("tw.reserve", {"label": "third", "limit": 60})
    early = third.request("rig.mark", "third")

    now = state(third)
    assert now["holder"]["label"] == "first" and now["holder"]["left"] is None
    assert [one["label"] for one in now["queue"]] == ["second", "third"]
    assert now["calls_waiting"] == 2

    first.call("rig.mark", "first")
    first.call("tw.release")
    assert second.answer(second_turn)[0] is None
    second.call("rig.mark", "second")
    second.socket.close()
    assert passer.answer(passing) == (None, None)
    assert third.answer(third_turn)[0] is None and third.answer(early) == (None, None)
    assert third.call("rig.marked")[1][-4:] == ["first", "second", "passer", "third"]
    assert 0 < state(third)["holder"]["left"] <= 60


def test_a_reservation_begins_only_when_running_calls_have_ended(connect, board, gate):
    busy, waiter, held = connect(), connect(), gate()
    running = busy.request("rig.wait", held.path)
    held.reached()
    error, _ = waiter.call("tw.reserve", timeout=0.05)
    assert error["kind"] == "tracewire.DeadlineExceeded"
    assert "a reservation was waiting for 1 calls to end" in error["message"]
    turn = waiter.request("tw.reserve")
    assert state(waiter)["holder"] is None
    held.open()
    assert busy.answer(running)[0] is None and waiter.answer(turn)[0] is None


def test_a_call_that_runs_out_of_time_says_who_holds_the_board(connect):
    holder, other = connect(), connect()
    holder.call("tw.reserve", {"label": "ada's tuning"})
    error, _ = other.call("rig.echo", 1, timeout=0.05)
    assert error["kind"] == "tracewire.DeadlineExceeded"
    assert "before it had started; ada's tuning had held the board for" in error["message"]
    assert other.call("tw.ping") == (None, "pong")
    assert holder.call("rig.relay", "kernels.add", 1, 2) == (None, 3)


@pytest.mark.parametrize(
    ("terms", "reason", "words"),
    [
        ({"ttl": 0.3}, "expired", "the client did not renew it for 0.3 s"),
        ({"limit": 0.3}, "limit", "its limit of 0.3 s was reached"),
        ({}, "released", "it was released by tcp://127.0.0.1"),
    ],
)
def test_the_former_holder_is_told_why_until_it_lets_go(connect, terms, reason, words):
    holder, other = connect(), connect()
    holder.call("tw.reserve", {"label": "old", **terms})
    sleeping = holder.request("rig.sleep")
    if not terms:
        state(holder)
        assert other.call("tw.release", {"force": True})[1]["label"] == "old"
    names = ["rig.pid", "tw.renew", "tw.release"]
    for error, _ in [holder.answer(sleeping), *map(holder.call, names)]:
        assert error["kind"] == "tracewire.Cancelled" and words in error["message"]
        assert error["attributes"] == {"reservation": reason}
    assert holder.call("rig.echo", 1) == (None, 1)


def test_another_clients_stream_pauses_and_loses_no_item(connect):
    reader, holder = connect(), connect()
    stream = reader.request("rig.count", 40, stream=True)
    items = [reader.expect(lambda message: message[0] == 0) for _ in range(16)]
    holder.call("tw.reserve")
    for item in items:
        reader.send(1, item[1], None, None)
    state(reader)
    holder.call("rig.pid")
    state(reader)
    assert not reader.backlog

    holder.call("tw.release")
    while len(items) < 40:
        items.append(reader.expect(lambda message: message[0] == 0))
        reader.send(1, items[-1][1], None, None)
    assert [item[3][0] for item in items] == list(range(40))
    assert reader.answer(stream) == (None, None)


def test_a_handler_that_nobody_waits_for_cannot_block_a_reservation(configured, connect):
    daemon, board = configured('[services.one]\npython = "rig.py"\ngrace = 0.1')
    leaver, waiter = connect(daemon.url), connect(daemon.url)
    leaver.request("rig.stubborn")
    wait_until_running(board, "rig.stubborn")
    leaver.socket.close()
    assert waiter.call("tw.reserve")[0] is None
    daemon.wait_for_log("rig.stubborn was given up and did not stop within 0.1 s")
    assert waiter.call("rig.echo", 1) == (None, 1)


@pytest.mark.parametrize("terms", [{"ttl": 0}, {"limit": -1.5}, {"limit": "soon"}, {"ttl": 1e6}])
def test_bad_terms_are_refused(connect, terms):
    error, _ = connect().call("tw.reserve", terms)
    assert error["kind"] == "tracewire.ArgumentError"
    assert f"{next(iter(terms))} is a number of seconds above 0" in error["message"]


def test_leaving_the_queue_is_not_kept_as_an_error(connect):
    holder, waiter = connect(), connect()
    holder.call("tw.reserve")
    turn = waiter.request("tw.reserve")
    waiter.send(2, "tw.cancel", [turn])
    error, _ = waiter.answer(turn)
    assert error["kind"] == "tracewire.Cancelled" and not state(waiter)["queue"]
    assert waiter.call("tw.errors", error["id"]) == (None, [])


def test_a_connection_cannot_queue_behind_itself(connect):
    client = connect()
    client.call("tw.reserve")
    assert "holds or awaits a reservation already" in client.call("tw.reserve")[0]["message"]


def test_clients_behind_one_hop_do_not_share_a_reservation(daemon, start_daemon, connect):
    near = start_daemon("--upstream", f"far={daemon.url}")
    holder, other, watcher = connect(near.url), connect(near.url), connect()
    assert holder.call("far/tw.reserve")[0] is None
    waiting = other.request("far/rig.echo", 1)
    until(lambda: state(watcher)["calls_waiting"] == 1)
    assert holder.call("far/rig.echo", 2) == (None, 2)
    holder.socket.close()
    assert other.answer(waiting) == (None, 1)


def test_a_reservation_does_not_hold_up_a_stop(connect):
    with Daemon("--python", HANDLERS / "rig.py") as daemon:
        holder, waiter = connect(daemon.url), connect(daemon.url)
        holder.call("tw.reserve", {"ttl": 3600})
        turn, call = waiter.request("tw.reserve"), waiter.request("rig.echo", 1)
        state(waiter)
        daemon.process.send_signal(signal.SIGTERM)
        assert "the daemon is shutting down" in waiter.answer(turn)[0]["message"]
        assert waiter.answer(call) == (None, 1)
