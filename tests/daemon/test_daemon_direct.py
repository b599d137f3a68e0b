"""The direct line: a client can tell from nothing but `tw.status` that its socket was lent."""

import contextlib
import os
import random
import re
import signal
import subprocess
import threading

import msgpack
import pytest
from harness import HANDLERS, KERNELS, TRACEWIRED
from raw import Raw
from watching import service, until, wait_until_gone, wait_until_running

import tracewire

RIG = '[services.default]\npython = "rig.py"\ngrace = 0.2\n'


def counts(board):
    return board.call("tw.status")["direct"]


def burst(client, count=40):
    numbers = [client.request("rig.echo", n) for n in range(count)]
    assert [client.answer(number) for number in numbers] == [(None, n) for n in range(count)]


@pytest.fixture
def lent(configured):
    """Gives a daemon, a board to watch it, and `directly`, which sends a request that the worker
    reads from the client's own socket, and gives that client and the request's id.

    A loan ends after 5 ms without a call, which a busy machine can make any client miss. So it
    tries until the daemon says that it took the running call over; `retry` ends a try that missed.
    """
    daemon, board = configured(RIG, "--allow-upload")
    clients = []

    def directly(name, *args, hello=True, retry=Raw.answer, **options):
        def attempt():
            before = counts(board)["taken_over"]
            clients.append(client := Raw(daemon.url, hello))
            for number in range(60):
                client.call("rig.echo", number)
            number = client.request(name, *args, **options)
            client.call("tw.ping")
            if counts(board)["taken_over"] > before:
                return client, number
            retry(client, number)
            return None

        return until(attempt)

    yield daemon, board, directly
    for client in clients:
        client.socket.close()


def cancel(client, number):
    client.send(2, "tw.cancel", [number])
    return client.answer(number)


@pytest.mark.parametrize("hello", [True, False])
def test_quick_calls_go_direct_and_are_counted(lent, hello):
    daemon, board, _ = lent
    sent = 0
    pair = [msgpack.ExtType(1, b"\0"), 1]
    while counts(board)["calls"] < 100:
        with Raw(daemon.url, hello) as client:
            burst(client)
            burst(client)
            assert client.call("rig.echo", pair)[1] == (pair if hello else [1])
        sent += 81
    assert service(board)["calls"] == sent
    assert 0 < service(board)["latency"]["p50"] < 30


def test_errors_go_direct_and_each_is_counted_and_logged_once(lent):
    daemon, board, _ = lent
    errors = []

    def some_went_direct():
        before = counts(board)["calls"]
        with Raw(daemon.url) as client:
            for number in range(60):
                client.call("rig.echo", number)
            numbers = [client.request("rig.fail", f"number {len(errors) + n}") for n in range(300)]
            errors.extend(client.answer(number)[0] for number in numbers)
            return counts(board)["calls"] > before + 60 - 16  # The first 16 never do.

    until(some_went_direct)
    (kept,) = board.call("tw.errors", errors[-1]["id"])
    assert (kept["call"], kept["error"]) == ("rig.fail", errors[-1])
    assert service(board)["errors"] == {"ValueError": len(errors)}
    assert board.call("tw.status")["errors"] == {"ValueError": len(errors)}
    assert service(board)["calls"] == len(errors) // 300 * 360

    daemon.wait_for_log(f"Error id: {errors[-1]['id']}")
    entries = re.findall(
        r"^error (\w+) in rig.fail: ValueError: (.*)\n((?:  .*\n)+)", daemon.log, re.M
    )
    assert [entry[:2] for entry in entries] == [
        (error["id"], f"number {n}") for n, error in enumerate(errors)
    ]
    assert all("raise ValueError(text" in entry[2] for entry in entries)


def test_error_detail_holds_on_the_direct_line(lent, tmp_path):
    daemon, board, directly = lent
    old = board.call("rig.pid")
    (tmp_path / "board.toml").write_text('error_detail = "message"\n' + RIG)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until_gone(old)

    def check(client, number):
        error, _ = client.answer(number)
        assert error["message"] == "briefly" and "traceback" not in error

    check(*directly("rig.fail", "briefly", retry=check))


def test_a_long_error_takes_the_usual_way_and_is_logged(lent):
    daemon, _, directly = lent
    client, number = directly("rig.fail", "long " * 1000)
    error, _ = client.answer(number)
    assert (error["message"], error["traceback"][-1]["function"]) == ("long " * 1000, "fail")
    daemon.wait_for_log(f"error {error['id']} in rig.fail: ValueError: long long")


def test_every_error_that_was_sent_is_logged_wherever_the_worker_is_killed(lent):
    daemon, board, _ = lent
    chance, ids = random.Random(3), []
    for _ in range(8):
        pid = board.call("rig.pid")
        killer = threading.Timer(chance.uniform(0.005, 0.03), os.kill, (pid, signal.SIGKILL))
        with Raw(daemon.url) as client:
            for number in range(60):
                client.call("rig.echo", number)
            killer.start()
            while killer.is_alive():
                ids.append(client.call("rig.fail", "until the kill")[0]["id"])
        wait_until_gone(pid)
    with pytest.raises(ValueError, match="the last"):
        board.call("rig.fail", "the last")
    daemon.wait_for_log("ValueError: the last")
    assert re.findall(r"^error (\w+) in rig.fail", daemon.log, re.M)[:-1] == ids


def test_a_stock_client_gets_its_error_as_text(lent):
    client, number = lent[2]("rig.fail", "plainly", hello=False)
    assert client.answer(number)[0].startswith("ValueError: plainly\n")


@pytest.mark.parametrize(
    ("name", "words"), [("rig.segfault", "SIGSEGV"), ("rig.killed", "SIGKILL")]
)
def test_a_crash_is_answered_and_the_connection_goes_on(lent, name, words):
    client, number = lent[2](name)
    error, _ = client.answer(number)
    assert error["kind"] == "tracewire.Crashed" and words in error["message"]
    assert (error["attributes"]["call"], error["attributes"]["started"]) == (name, True)
    burst(client)


def test_a_deadline_gives_the_stack(lent):
    client, number = lent[2]("rig.sleep", timeout=0.3)
    error, _ = client.answer(number)
    assert error["kind"] == "tracewire.DeadlineExceeded"
    assert error["traceback"][-1]["function"] == "sleep"


def test_a_running_call_is_seen_and_can_be_cancelled(lent):
    _, board, directly = lent
    client, number = directly("rig.sleep", retry=cancel)
    wait_until_running(board, "rig.sleep")
    assert board.call("tw.stack")[0]["calls"][0]["traceback"][-1]["function"] == "sleep"
    assert cancel(client, number)[0]["kind"] == "tracewire.Cancelled"
    burst(client)


def test_a_nested_call_and_a_callback_find_their_way(lent):
    _, _, directly = lent
    client, number = directly("rig.relay", "tw.ping")
    assert client.answer(number) == (None, "pong")

    client, number = directly("rig.apply", msgpack.ExtType(4, bytes(4)), 20, retry=cancel)
    request = client.expect(lambda message: message[0] == 0)
    assert (request[3], request[4]["parent"]) == ([0, 20], number)
    client.send(1, request[1], None, 21)
    assert client.answer(number) == (None, 21)


def test_a_large_result_takes_the_usual_way(lent):
    client, number = lent[2]("rig.blob", 100_000)
    assert client.answer(number) == (None, bytes(100_000))


def test_a_stop_waits_for_the_running_call(lent):
    daemon, _, directly = lent
    client, number = directly("rig.sleep", timeout=1, retry=cancel)
    daemon.process.send_signal(signal.SIGTERM)
    assert client.answer(number)[0]["kind"] == "tracewire.DeadlineExceeded"


def test_the_end_of_the_daemon_is_seen_while_the_worker_still_runs(lent, gate):
    (daemon, _, directly), held = lent, gate()

    def finish(client, number):
        open(held.path, "w").close()
        client.answer(number)

    client, _ = directly("rig.flash", held.path, retry=finish)
    daemon.process.kill()
    assert client.rest() == []
    held.open()


@contextlib.contextmanager
def busy(board, url, **options):
    """A client that calls without pause until it fails or the block ends, on the direct line."""
    outcome, done = [], threading.Event()

    def keep_calling():
        with tracewire.connect(url, **options) as own:
            try:
                while not done.is_set():
                    outcome[:] = [own.call("rig.pid")]
            except Exception as error:
                outcome[:] = [error]

    before = counts(board)["calls"]
    thread = threading.Thread(target=keep_calling)
    thread.start()
    try:
        until(lambda: counts(board)["calls"] > before + 100)
        yield outcome
    finally:
        done.set()
        thread.join()


def test_a_busy_client_yields_to_others_to_a_reservation_and_to_a_reload(lent):
    daemon, board, _ = lent
    with busy(board, daemon.url) as outcome:
        old = board.call("rig.pid")
        with board.reserve():
            until(lambda: board.call("tw.reservation")["calls_waiting"] == 1)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until_gone(old)
        assert until(lambda: outcome[0] != old and outcome[0]) == board.call("rig.pid")


def test_a_revoked_token_ends_a_busy_clients_calls(start_daemon, tmp_path):
    def token(*words):
        command = [TRACEWIRED, "token", *words, "--state-dir", tmp_path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    keep, lose = token("add", "keep", "--role", "deploy"), token("add", "lose", "--role", "call")
    daemon = start_daemon("--python", HANDLERS / "rig.py", "--state-dir", tmp_path)
    with tracewire.connect(daemon.url, token=keep) as board:  # noqa: SIM117
        with busy(board, daemon.url, token=lose) as outcome:
            token("revoke", "lose")
            until(lambda: isinstance(outcome[0], Exception))
    assert isinstance(outcome[0], tracewire.AccessDenied) and "revoked" in str(outcome[0])


def test_no_call_is_lost_or_answered_twice_wherever_the_worker_is_killed(start_daemon):
    daemon = start_daemon("--plugin", KERNELS)
    chance = random.Random(10)
    with tracewire.connect(daemon.url) as board:
        while counts(board)["loans"] < 20 or service(board)["restarts"] < 20:
            board.call("kernels.add", 0, 0)
            pid = service(board)["workers"][0]["pid"]
            killer = threading.Timer(chance.uniform(0.002, 0.02), os.kill, (pid, signal.SIGKILL))
            with Raw(daemon.url) as client:
                killer.start()
                while killer.is_alive():
                    terms = range(chance.randint(1, 30))
                    numbers = [client.request("kernels.add", term, 1) for term in terms]
                    for term, number in enumerate(numbers):
                        error, result = client.answer(number)
                        assert result == term + 1 or error["kind"] == "tracewire.Crashed"
                wait_until_gone(pid)
                assert client.call("tw.ping") == (None, "pong") and not client.backlog


def test_a_message_cut_anywhere_is_put_together_on_either_side(lent):
    daemon, board, _ = lent
    chance = random.Random(7)
    while counts(board)["loans"] < 20:
        sizes = [1] * 40 + [chance.choice([1, 1, 3000, 3000, 20_000, 40_000]) for _ in range(20)]
        stream = b"".join(
            msgpack.packb([0, 1000 + n, "rig.length", [bytes(size)]])
            for n, size in enumerate(sizes)
        )
        with Raw(daemon.url) as client:
            burst(client)
            while stream:
                cut = chance.randint(1, 300 if chance.random() < 0.7 else 30_000)
                client.socket.sendall(stream[:cut])
                stream = stream[cut:]
            assert [client.answer(1000 + n)[1] for n in range(len(sizes))] == sizes


def test_it_can_be_turned_off(configured):
    daemon, board = configured(RIG + "direct = false")
    with Raw(daemon.url) as client:
        for _ in range(10):
            burst(client)
    assert counts(board) == {"loans": 0, "calls": 0, "taken_over": 0}
