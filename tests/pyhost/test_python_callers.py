"""What a Python handler learns of its caller, and what it leaves for when that has gone."""

# ruff: noqa: F811
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import HANDLERS, ROOT
from lasting_service import board, daemon, events_until  # noqa: F401

import tracewire


def test_a_handler_learns_who_calls(daemon, board):
    number, _, role, address, uid = board.call("py_lasting.who")
    assert (role, uid) == ("deploy", None)
    assert "127.0.0.1" in address
    with tracewire.connect(daemon.urls[1]) as local:
        other, _, _, _, uid = local.call("py_lasting.who")
    assert uid == os.getuid()
    assert other != number


def test_the_caller_is_the_same_in_threads_generators_and_nested_calls(board):
    me = board.call("py_lasting.who")
    assert board.call("py_lasting.who_in_thread") == me
    assert list(board.stream("py_lasting.who_in_generator")) == [me, me]
    assert board.call("py_lasting.who_nested") == me


def test_coroutines_that_interleave_each_see_their_own_caller(daemon, board):
    with tracewire.connect(daemon.url) as other, ThreadPoolExecutor() as pool:
        expected = [[each.call("py_lasting.who")] * 2 for each in (board, other)]
        found = pool.map(lambda each: each.call("py_lasting.who_after_meeting"), (board, other))
        assert list(found) == expected


def test_clean_ups_run_once_their_client_has_gone_though_one_fails(daemon, board):
    board.call("py_lasting.claim", "stays")
    with tracewire.connect(daemon.url) as other:
        other.call("py_lasting.claim", "leaves")
        assert board.call("py_lasting.take_events") == []
    assert events_until(board, "leaves") == ["leaves async", "leaves"]
    daemon.wait_for_log(r"(?s)clean-up .* failed: KeyError: 'leaves'.*lambda: {}\[label\]")


def test_there_is_no_caller_while_a_service_starts(start_daemon, write):
    early = write(
        "early.py",
        """
        import tracewire
        try:
            tracewire.caller()
        except RuntimeError as error:
            print(error)
        """,
    )
    start_daemon("--python", early).wait_for_log("works only while a client's call runs")


def test_a_handler_file_runs_outside_a_worker():
    program = "import py_lasting as it; print(it.who()); it.tracewire.caller().on_disconnect(print)"
    path = os.pathsep.join([str(HANDLERS), str(ROOT / "client" / "python")])
    printed = subprocess.check_output(
        [sys.executable, "-B", "-c", program], env={**os.environ, "PYTHONPATH": path}, text=True
    )
    assert printed == "[0, None, 'call', 'local', None]\n\n"


@pytest.mark.parametrize(
    ("misuse", "kind", "words"),
    [
        (lambda: tracewire.loader(print), TypeError, "takes a suffix"),
        (lambda: tracewire.loader("onnx"), ValueError, "a suffix is like"),
        (lambda: tracewire.loader(".py"), ValueError, "loads .py files itself"),
        (lambda: tracewire.instrument(print), TypeError, "marks a class"),
        (lambda: tracewire.caller().on_disconnect(None), TypeError, "takes a function"),
    ],
)
def test_a_misused_mark_says_what_it_takes(misuse, kind, words):
    with pytest.raises(kind, match=words):
        misuse()
