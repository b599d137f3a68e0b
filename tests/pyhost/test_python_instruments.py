"""The order in which a service runs instruments that are written in Python."""

import os
import signal
import traceback

import pytest
from harness import HANDLERS, KERNELS, Daemon

import tracewire


class Bench:
    """A folder with a config, through which the instruments are steered and heard."""

    def __init__(self, folder, *names):
        self.folder = folder
        self.config = folder / "board.toml"
        self.environment = {**os.environ, "PROBE_FOLDER": str(folder)}
        self.configure(*names)

    def configure(self, *names):
        self.config.write_text(
            f"[services.s]\npython = '{HANDLERS / 'py_probes.py'}'\nplugins = '{KERNELS}'\n"
            f"instruments = {[f'py_probes.{name}' for name in names]}\n"
        )

    def start(self):
        return Daemon("--config", self.config, env=self.environment)

    def set(self, *switches):
        for old in self.folder.glob("[ABC].*"):
            old.unlink()
        for switch in switches:
            (self.folder / switch).touch()

    def events(self):
        file = self.folder / "events"
        lines = file.read_text().splitlines() if file.exists() else []
        file.write_text("")
        return lines


def each(hook, names="ABC"):
    return [f"{name}.{hook}" for name in names]


def printed(error):
    return "".join(traceback.format_exception(error))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("probes"), *"ABC")
    with bench.start() as daemon, tracewire.connect(daemon.url) as board:
        board.call("py_probes.work")  # A slow service is still loading when the daemon listens.
        yield bench, board


@pytest.fixture
def service(running):
    running[0].set()
    running[0].events()
    return running


def test_hooks_run_in_the_order_given(service):
    bench, board = service
    assert board.call("py_probes.work") == 0
    assert bench.events() == [*each("should_run"), *each("before"), "work", *each("after")]
    with pytest.raises(KeyError, match="the handler's own"):
        board.call("py_probes.fail")
    assert bench.events() == [*each("should_run"), *each("before"), *each("failed")]


def test_everyone_votes_and_a_veto_names_who_cast_it(service):
    bench, board = service
    bench.set("A.veto", "B.veto")
    with pytest.raises(tracewire.Skipped, match="A.*the second") as caught:
        board.call("py_probes.work")
    assert caught.value.vetoed_by == ["A", "the second"]
    assert bench.events() == each("should_run")


def test_a_required_function_is_not_put_to_the_vote(service):
    bench, board = service
    bench.set("A.veto")
    board.call("py_probes.halt")
    assert bench.events() == [*each("before"), "halt", *each("after")]


@pytest.mark.parametrize("hook", ["should_run", "before", "after"])
def test_an_error_in_a_hook_arrives_whole_and_names_its_place(service, hook):
    bench, board = service
    bench.set(f"B.{hook}")
    with pytest.raises(OSError, match=f"B broke in {hook}") as caught:
        board.call("py_probes.work")
    assert [frame["function"] for frame in caught.value.traceback] == [hook, "reach"]
    assert f"in the instrument the second, hook {hook}" in printed(caught.value)
    events = bench.events()
    assert ("work" in events) == (hook == "after")
    if hook == "before":
        assert events[3:] == ["A.before", "B.before", "A.failed"]


def test_an_error_in_failed_does_not_hide_the_handler_s(service):
    bench, board = service
    bench.set("A.failed")
    with pytest.raises(KeyError, match="the handler's own") as caught:
        board.call("py_probes.fail")
    assert "A broke in failed" in printed(caught.value)
    assert "in the instrument A, hook failed" in printed(caught.value)
    assert bench.events()[-3:] == each("failed")


def test_hooks_see_the_call_its_result_and_the_real_exception(tmp_path):
    bench = Bench(tmp_path, "Witness")
    with bench.start() as daemon, tracewire.connect(daemon.url) as board:
        board.call("py_probes.work", 1, [2], gain=0.5)
        board.call("py_probes.relay", "kernels.add", 1, 2)
        assert bench.events() == [
            "work",
            "deploy: py_probes.work (1, [2]) {'gain': 0.5} -> 2",
            "deploy: kernels.add (1, 2) {} -> 3",
            "deploy: py_probes.relay ('kernels.add', 1, 2) {} -> 3",
        ]
        for name in ("py_probes.fail", "py_probes.fail_later", "py_probes.fail_in_stream"):
            with pytest.raises(KeyError, match="the handler's own"):
                board.call(name)
            assert bench.events() == [f"{name}: real KeyError {{1}}"]
        with pytest.raises(tracewire.RemoteError) as caught:
            board.call("kernels.tap", 9)
        assert bench.events() == [f"kernels.tap: rebuilt {type(caught.value).__name__} None"]


def test_a_failed_enter_exits_those_before_it_and_enters_no_more(tmp_path):
    bench = Bench(tmp_path, *"ABC")
    bench.set("B.enter", "A.exit")
    with bench.start() as daemon, tracewire.connect(daemon.url) as board:
        daemon.wait_for_log("OSError: B broke in enter")
        daemon.wait_for_log("in the instrument the second, hook enter")
        assert "B broke in enter" in board.call("tw.status")["services"][0]["problem"]
    events = bench.events()
    assert events[:3] == ["A.enter", "B.enter", "A.exit"]
    assert set(events[3:]) <= set(events[:3])  # The daemon may have tried again.


def test_a_failed_enter_in_a_reload_lets_no_call_run_unguarded(tmp_path):
    bench = Bench(tmp_path, "A")
    with bench.start() as daemon, tracewire.connect(daemon.url) as board:
        bench.configure(*"CBA")
        bench.set("B.enter")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("OSError: B broke in enter")
        with pytest.raises(OSError, match="B broke in enter"):
            board.call("py_probes.work")
    events = bench.events()
    assert events[:5] == ["A.enter", "A.exit", "C.enter", "B.enter", "C.exit"]
    assert set(events[5:]) <= set(events[2:5])


def test_a_reload_exits_the_old_and_then_enters_the_new(tmp_path):
    bench = Bench(tmp_path, *"AB")
    with bench.start() as daemon, tracewire.connect(daemon.url) as board:
        assert bench.events() == each("enter", "AB")
        bench.configure(*"CA")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("reloaded")
        board.call("py_probes.halt")
        assert bench.events()[:6] == [
            *each("exit", "AB"),
            *each("enter", "CA"),
            *each("before", "CA"),
        ]
        bench.set("C.exit")
    assert bench.events() == each("exit", "CA")
    assert "OSError: C broke in exit" in daemon.log
    assert "in the instrument C, hook exit" in daemon.log
