"""pdb on a board, from a client that runs in a pseudo-terminal."""

import contextlib
import os
import pty
import select
import subprocess
import sys

import pytest
from harness import HANDLERS, PATIENCE, ROOT, Daemon
from lasting_service import events_until

import tracewire

PROMPT = "(Pdb) "
# Makes the calls that are typed, with `debug`, and examines each failure.
CLIENT = """
import sys, tracewire
with tracewire.connect(sys.argv[1]) as board:
    while True:
        name, *args = input("call? ").split()
        try:
            print("gave", board.options(debug=True).call(f"py_debugged.{name}", *map(int, args)))
        except tracewire.RemoteError as error:
            print("raised", error.kind)
            if error.kind != "bdb.BdbQuit":
                tracewire.post_mortem(error)
"""


class Terminal:
    def __init__(self, *arguments):
        self.fd, theirs = pty.openpty()
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "client" / "python"), "TERM": "dumb"}
        self.process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=environment,
            start_new_session=True,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def read(self, until=PROMPT):
        """What is shown up to that text, or with None, up to the program's end."""
        shown = b""
        while until is None or not shown.endswith(until.encode()):
            assert select.select([self.fd], [], [], PATIENCE)[0], shown.decode()
            try:
                shown += os.read(self.fd, 65536)
            except OSError:
                assert until is None, shown.decode()
                break
        return shown.decode().replace("\r\n", "\n")

    def type(self, line, until=PROMPT):
        """What is shown in answer, without the echo and the next prompt."""
        os.write(self.fd, f"{line}\n".encode())
        return self.read(until).partition("\n")[2].removesuffix(until or "").strip()


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--python", HANDLERS / "py_debugged.py", "--allow-upload") as running:
        yield running


@pytest.fixture
def board(daemon):
    with tracewire.connect(daemon.url) as connected:
        yield connected


@contextlib.contextmanager
def client(daemon):
    with Terminal("-c", CLIENT, daemon.url) as terminal:
        terminal.read("call? ")
        yield terminal


@pytest.fixture(scope="module")
def terminal(daemon):
    with client(daemon) as shared:
        yield shared


def wait_for(board, event):
    return events_until(board, event, "py_debugged.take_events")


def assert_untraced(board, pid=None):
    state = board.call("py_debugged.state")
    assert state == {"pid": pid or state["pid"], "trace": "None", "breaks": 0}


def test_the_frames_of_a_failure_can_be_walked_and_their_objects_are_live(terminal, board):
    shown = terminal.type("read 4")
    assert "raised KeyError" in shown
    assert shown.endswith("scale()\n-> return gains[channel]")
    assert terminal.type("p gains, channel") == "({0: 1.5}, 5)"
    assert "->\t    return gains[channel]" in terminal.type("list")
    assert "read()\n-> return scale(channel + 1)" in terminal.type("up")
    assert terminal.type("device.label = 'renamed'") == ""
    assert terminal.type("p print('µ', device.label)") == "µ renamed\nNone"
    assert terminal.type("up") == "*** Oldest frame"
    assert "scale()" in terminal.type("down")
    assert "NameError" in terminal.type("p device")
    assert "cannot be restarted" in terminal.type("restart")
    assert len(terminal.type("p 'x' * 50000")) == 50002
    terminal.type("debug scale(0)", "((Pdb)) ")
    terminal.type("continue", f"\n{PROMPT}")
    terminal.type("quit", "call? ")
    assert_untraced(board)


def test_a_coroutine_s_frames_are_kept(terminal):
    terminal.type("read_later 3")
    assert terminal.type("where").count("py_debugged.py") == 2
    terminal.type("up")
    assert terminal.type("p awaited") == "300"
    os.write(terminal.fd, b"\x04")
    terminal.read("call? ")


def test_a_nested_call_s_frames_follow_its_caller_s(terminal):
    assert "scale()" in terminal.type("relay 3")
    assert "relay()" in terminal.type("up 2")
    assert terminal.type("p relayed") == "6"
    terminal.type("continue", "call? ")


def test_the_chain_s_frames_are_kept_too(terminal):
    assert "`exceptions` lists them" in terminal.type("calibrate 7")
    assert terminal.type("exceptions") == ">  0 ValueError: not calibrated\n   1 KeyError: 8"
    assert "from 0 to 1" in terminal.type("exceptions 2")
    assert "scale()" in terminal.type("exceptions 1")
    terminal.type("up")
    assert terminal.type("p device.label") == "'adc 7'"
    terminal.type("q", "call? ")


def test_a_breakpoint_stops_and_steps_in_the_caller_s_terminal(terminal, board):
    assert terminal.type("total 2").endswith("total()\n-> sums.append(scale(0))")
    assert terminal.type("where").count(".py") == 1
    assert "--Call--" in terminal.type("step")
    assert "->1.5" in terminal.type("return")
    assert terminal.type("next").endswith("-> sums.append(len(device.label))")
    terminal.type("sums = [*sums, 100]")
    assert "->110.5" in terminal.type("return")
    assert terminal.type("step", "call? ") == "gave 110.5"
    assert_untraced(board)


def test_a_breakpoint_that_is_set_in_pdb_ends_with_its_call(terminal, board):
    terminal.type("total 2")
    assert "Breakpoint" in terminal.type("break scale")
    assert "scale()" in terminal.type("continue")
    assert terminal.type("continue", "call? ") == "gave 10.5"
    assert_untraced(board)


def test_a_coroutine_is_stepped_over_its_awaits(terminal, board):
    assert terminal.type("total_later 4").endswith("-> await asyncio.sleep(0.001)")
    assert "-> return int(doubled)" in terminal.type(f"until {line_of('return int(doubled)')}")
    assert terminal.type("p doubled") == "8"
    assert terminal.type("continue", "call? ") == "gave 8"
    assert_untraced(board)


def line_of(text):
    lines = [line.strip() for line in (HANDLERS / "py_debugged.py").read_text().splitlines()]
    return lines.index(text) + 1


def test_a_generator_is_stepped_over_its_yields(terminal, board):
    assert terminal.type("total_in_stream 4").endswith("-> yield count")
    assert terminal.type("next").endswith("-> yield count + 1")
    assert terminal.type("continue", "call? ") == "gave [4, 5]"
    assert_untraced(board)


def test_a_nested_call_stops_on_its_own_and_its_caller_steps_on(terminal, board):
    terminal.type("total_nested 1")
    assert "total()" in terminal.type("next")
    assert terminal.type("continue").endswith("-> return inner + 1")
    assert terminal.type("continue", "call? ") == "gave 10.5"
    assert_untraced(board)


def test_a_handler_s_thread_stops_too(terminal):
    assert "add()" in terminal.type("total_in_thread 6")
    assert terminal.type("continue", "call? ") == "gave [6]"


def test_quit_fails_the_call_unless_that_must_not_be_interrupted(terminal, board):
    terminal.type("total 2")
    assert terminal.type("quit", "call? ") == "raised bdb.BdbQuit"
    terminal.type("flash")
    assert terminal.type("quit", "call? ") == "gave None"
    assert "flashed" in board.call("py_debugged.take_events")


@pytest.mark.parametrize(
    ("call", "busy", "event"),
    [
        ("read 20", False, "closed adc 20"),
        ("read 21", True, "closed adc 21"),
        ("total 1", False, "closed stopped"),
        ("hold_later", False, "closed awaited"),
        ("flash", False, "flashed"),
    ],
)
def test_a_client_that_goes_away_releases_the_frames_and_the_worker(
    daemon, board, call, busy, event
):
    pid = board.call("py_debugged.state")["pid"]
    board.call("py_debugged.take_events")
    with client(daemon) as leaving:
        leaving.type(call)
        leaving.type("break scale")
        if busy:
            os.write(leaving.fd, b"p os.write(1, b'asleep!'), threading.Event().wait()\n")
            leaving.read("asleep!")
    wait_for(board, event)
    assert_untraced(board, pid)


def test_without_debug_a_breakpoint_says_once_why_it_goes_on(daemon, board):
    assert board.call("py_debugged.hurry") == "done"
    assert board.call("py_debugged.total", 1) == 9.5
    daemon.wait_for_log(r"breakpoint\(\) at .*py_debugged.py:\d+ does not stop.*--pdb", count=2)
    assert daemon.log.count("does not stop") == 2


def fail(board, channel, debug=True):
    with pytest.raises(KeyError, match=str(channel + 1)) as caught:
        board.options(debug=debug).call("py_debugged.read", channel)
    return caught.value


def test_without_debug_no_frames_are_kept(board):
    fail(board, 30, debug=False)
    assert "closed adc 30" in board.call("py_debugged.take_events")


def test_frames_are_kept_for_a_time(board):
    seconds = board.call("py_debugged.keep_for", 0.01)
    error = fail(board, 31)
    board.call("py_debugged.keep_for", seconds)
    wait_for(board, "closed adc 31")
    with pytest.raises(LookupError, match="no frames are kept .* for 10 minutes"):
        tracewire.post_mortem(error)


def test_the_oldest_frames_make_room(board):
    errors = [fail(board, 100 + n) for n in range(33)]
    events = wait_for(board, "closed adc 100")
    assert "closed adc 101" not in events
    with pytest.raises(LookupError, match="the latest 32 errors"):
        tracewire.post_mortem(errors[0])


def test_the_command_opens_the_debugger_on_a_call(daemon):
    with Terminal("-m", "tracewire", "call", "--pdb", daemon.url, "py_debugged.read", 8) as command:
        assert "KeyError: 9" in command.read()
        assert command.type("p channel") == "9"
        command.type("quit", None)
        assert command.process.wait(PATIENCE) == 1


def test_the_command_stops_in_a_file_that_it_runs(daemon, write):
    job = write("job.py", "def run(n):\n    breakpoint()\n    return 1 / n\n")
    with Terminal("-m", "tracewire", "run", "--pdb", daemon.url, job, "run", 0) as command:
        assert "-> return 1 / n" in command.read()
        job.write_text("")
        assert "ZeroDivisionError" in command.type("continue")
        assert "->\t    return 1 / n" in command.type("list")
        command.type("quit", None)
        assert command.process.wait(PATIENCE) == 1


def test_a_module_is_debugged_while_it_loads(daemon, write):
    job = write("job.py", "size = 0\nbreakpoint()\nrate = 1 / size\n")
    program = write(
        "program.py",
        """
        import sys, tracewire
        with tracewire.connect(sys.argv[1]) as board:
            try:
                board.options(debug=True).load_module(board.upload(sys.argv[2]))
            except ZeroDivisionError as error:
                tracewire.post_mortem(error)
        """,
    )
    with Terminal(program, daemon.url, job) as terminal:
        assert "-> rate = 1 / size" in terminal.read()
        assert "-> rate = 1 / size" in terminal.type("continue")
        assert terminal.type("p size") == "0"
        assert "->\trate = 1 / size" in terminal.type("list")
        assert terminal.type("quit", None) == ""
        assert terminal.process.wait(PATIENCE) == 0
