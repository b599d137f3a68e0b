"""Limits are refused quickly and by name, and a bad client costs bounded memory."""

import contextlib
import os
import resource
import select

import msgpack
import pytest
from harness import HANDLERS, PATIENCE
from raw import Raw
from watching import peak_memory, until

import tracewire

ONE = '[services.s]\npython = "rig.py"\n'


def limit_of(error):
    return error["kind"], error["attributes"]["setting"], error["attributes"]["limit"]


def test_calls_in_flight_are_limited_for_each_connection(configured, gate):
    (daemon, board), held = configured(ONE + "[limits]\nmax_calls_in_flight = 3"), gate()
    with Raw(daemon.url) as raw:
        numbers = [raw.request("rig.wait", held.path), *(raw.request("rig.echo") for _ in "ab")]
        refused = raw.call("rig.echo")[0]
        assert limit_of(refused) == ("tracewire.Overloaded", "max_calls_in_flight", 3)
        assert board.call("tw.ping") == "pong"
        held.open()
        assert [raw.answer(number)[0] for number in numbers] == [None] * 3
        assert raw.call("rig.echo", 1) == (None, 1)


def test_queued_bytes_are_limited(configured, gate):
    (daemon, _), held = configured(ONE + '[limits]\nmax_queued_bytes = "100kB"'), gate()
    with Raw(daemon.url) as raw:
        raw.request("rig.wait", held.path)
        accepted = raw.request("rig.length", bytes(60_000))
        refused = raw.call("rig.length", bytes(60_000))[0]
        assert limit_of(refused) == ("tracewire.Overloaded", "max_queued_bytes", 100_000)
        held.open()
        assert raw.answer(accepted) == (None, 60_000)


def test_sizes_are_limited_in_both_directions(configured):
    limits = '[limits]\nmax_body_bytes = "1MiB"\nmax_decoded_bytes = "16KiB"\nmax_nesting = 10'
    daemon, board = configured(ONE + limits)
    with Raw(daemon.url) as raw:
        for refused in (raw.call("rig.echo", size=2_000_000), raw.call("rig.blob", 2_000_000)):
            assert limit_of(refused[0]) == ("tracewire.LimitExceeded", "max_body_bytes", 1 << 20)
    deep = []
    for _ in range(12):
        deep = [deep]
    for value, setting in ((deep, "max_nesting"), ([0] * 2000, "max_decoded_bytes")):
        with pytest.raises(tracewire.LimitExceeded, match=setting):
            board.call("rig.echo", value)
    assert board.call("rig.echo", 1) == 1


def test_connections_are_limited(configured):
    daemon, board = configured(ONE + "[limits]\nmax_connections = 2")
    with Raw(daemon.url), pytest.raises(tracewire.Overloaded, match=r"is 2 \(max_connections\)"):
        tracewire.connect(daemon.url)
    until(lambda: board.call("tw.status")["connections"] == 1)
    with Raw(daemon.url) as raw:
        assert raw.call("rig.echo", 1) == (None, 1)


def test_with_few_descriptors_clients_are_refused_and_workers_still_restart(start_daemon):
    daemon = start_daemon("--python", HANDLERS / "rig.py")
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (100, 100))
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(Raw(daemon.url, hello=False)) for _ in range(150)]
        assert "(RLIMIT_NOFILE)" in crowd[-1].notification("tw.goodbye")[1]
        assert "exited with status 1" in crowd[0].call("rig.leave", 1)[0]
        assert crowd[0].call("rig.echo", 1) == (None, 1)


@pytest.mark.unsanitized(reason="UBSan needs a pipe to check a virtual call")
def test_running_out_of_descriptors_is_survived(start_daemon):
    daemon = start_daemon("--python", HANDLERS / "rig.py")
    with tracewire.connect(daemon.url) as board:
        before = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
        used = {int(name) for name in os.listdir(f"/proc/{daemon.pid}/fd")}
        lowest_free = min(set(range(len(used) + 1)) - used)
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (lowest_free, before[1]))
        with pytest.raises(tracewire.Overloaded, match="Too many open files"):
            tracewire.connect(daemon.url)
        assert board.call("rig.echo", 1) == 1
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, before)
    with Raw(daemon.url) as raw:
        assert raw.call("rig.echo", 1) == (None, 1)


def flood(raw, message, most):
    """Sends without reading, until the daemon stops taking it. Gives how many went whole."""
    pending, count = b"", 0
    while count < most and select.select([], [raw.socket], [], 0.3)[1]:
        if not pending:
            pending, count = msgpack.packb(message), count + 1
        pending = pending[raw.socket.send(pending) :]
    return count - bool(pending)


@pytest.mark.unsanitized(reason="AddressSanitizer keeps freed memory")
@pytest.mark.parametrize("call", [["rig.blob", [1_000_000]], ["rig.echo", [bytes(100_000)]]])
def test_a_client_that_never_reads_costs_bounded_memory_and_loses_nothing(start_daemon, call):
    daemon = start_daemon("--python", HANDLERS / "rig.py")
    with tracewire.connect(daemon.url) as board, Raw(daemon.url, hello=False) as raw:
        sent = flood(raw, [0, 1, *call], 300 if call[0] == "rig.blob" else 5000)
        for n in range(200):
            assert board.call("rig.echo", n) == n
        assert peak_memory(daemon.pid) < 100_000_000
        assert [raw.answer(1)[0] for _ in range(sent)] == [None] * sent


def test_a_client_with_many_calls_takes_turns_with_the_others(daemon, gate):
    held = gate()
    with Raw(daemon.url) as greedy, Raw(daemon.url) as modest:
        greedy.request("rig.wait", held.path)
        last = [greedy.request("rig.mark", "greedy") for _ in range(500)][-1]
        greedy.call("tw.ping")
        modest.request("rig.mark", "modest")
        modest.call("tw.ping")
        held.open()
        greedy.answer(last)
        assert greedy.call("rig.marked")[1].index("modest") < 20


def test_a_stream_that_nobody_reads_holds_up_no_one(daemon, board, background):
    with Raw(daemon.url) as raw:
        raw.request("rig.count", 10**9, stream=True)
        for n in range(16):
            assert raw.expect(lambda message: message[2] == "tw.item")[3] == [n]
        assert background(board.call, "rig.echo", 1).result(PATIENCE) == 1
        raw.call("rig.echo")
        assert not raw.backlog


def test_one_client_cannot_take_all_of_a_workers_room(daemon, board):
    with Raw(daemon.url) as raw:
        for _ in range(2100):
            raw.request("rig.echo", size=10)
        raw.call("tw.ping")
        assert list(board.stream("rig.count", 2)) == [0, 1]
        assert board.call("tw.status")["services"][0]["queued"] == 2100 - 2048


def test_unread_items_and_results_count_as_queued_bytes(configured):
    daemon, board = configured(ONE + '[limits]\nmax_queued_bytes = "5MiB"')
    with Raw(daemon.url) as raw:
        raw.socket.sendall(
            b"".join(
                msgpack.packb([0, n, "rig.blobs", [200_000], {"stream": True}]) for n in range(99)
            )
        )
        daemon.wait_for_log(r"in rig.blobs: tracewire.Overloaded: .* bytes unread")
    with pytest.raises(ValueError, match="xxx"):
        board.call("rig.fail", "x" * 200_000)
    with Raw(daemon.url) as raw:
        last = [raw.request("tw.errors") for _ in range(40)][-1]
        assert limit_of(raw.answer(last)[0])[:2] == ("tracewire.Overloaded", "max_queued_bytes")
