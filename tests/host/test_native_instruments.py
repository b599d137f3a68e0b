"""A plugin's instruments on a service. chain_test.cpp has each rule of their order."""

import re
import signal

import pytest
from harness import Daemon, plugin
from host_support import failure, sources

import tracewire


def config(folder, *instruments):
    path = folder / "board.toml"
    path.write_text(
        f"[services.lab]\nplugins = ['{plugin('tooling')}']\ninstruments = {list(instruments)}\n"
    )
    return path


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    path = config(tmp_path_factory.mktemp("lab"), "tooling.First", "tooling.Second")
    with Daemon("--config", path) as running:
        yield running


@pytest.fixture
def lab(daemon):
    with tracewire.connect(daemon.url) as board:
        board.call("tooling.events")
        yield board["tooling"]


def both(*events):
    return [f"{name} {event}" for event in events for name in ("first", "second")]


def test_hooks_see_name_arguments_and_result_and_run_around_nested_calls(lab):
    assert lab.relay("tooling.echo", "hi") == "hi"
    assert lab.events() == both(
        "should_run tooling.relay",
        "before tooling.relay tooling.echo",
        "should_run tooling.echo",
        "before tooling.echo hi",
        "after tooling.echo hi",
        "after tooling.relay hi",
    )


def test_a_stream_a_timing_and_a_bad_argument_are_each_one_call(lab, daemon):
    assert lab.two() == [1, 2]
    assert lab.events()[2:] == both("before tooling.two", "after tooling.two")
    with tracewire.connect(daemon.url) as board:
        board.time("tooling.nothing", number=5)
    assert lab.events()[2:] == both("before tooling.nothing", "after tooling.nothing")
    with pytest.raises(tracewire.ArgumentError, match="expected str, got callable"):
        lab.echo(print)
    assert lab.events()[2:] == both(
        "before tooling.echo <callback>", "failed tooling.echo tracewire.ArgumentError"
    )


def test_a_veto_names_who_unless_the_function_is_required(lab):
    with pytest.raises(tracewire.Skipped, match="tooling.echo: vetoed by first") as caught:
        lab.echo("hi", first="veto")
    assert caught.value.vetoed_by == ["first"]
    assert lab.events() == both("should_run tooling.echo")
    assert lab.vital("hi", first="veto") == "hi"


@pytest.mark.parametrize("hook", ["should_run", "before", "after"])
def test_a_hooks_error_arrives_whole(lab, hook):
    error, frame = failure(lab.echo, "hi", second=hook)
    assert (error.kind, str(error)) == ("std::runtime_error", "second broke")
    assert f"in the instrument second, hook {hook}" in frame["notes"]
    assert 'throw std::runtime_error(name + " broke");' in sources(frame)[-1]


def test_an_error_in_failed_comes_beside_the_handlers_own(lab):
    error, frame = failure(lab.echo, "throw", first="failed")
    assert (error.kind, str(error)) == ("std::out_of_range", "the handler's own")
    for words in (
        "std::runtime_error: first broke",
        "tooling.cpp",
        "instrument first, hook failed",
    ):
        assert words in frame["notes"][0]


def test_a_reload_exits_the_old_before_the_new_enter_and_the_end_exits_those(
    start_daemon, tmp_path
):
    daemon = start_daemon("--config", config(tmp_path, "tooling.First"))
    config(tmp_path, "tooling.Second")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log("second enters")
    daemon.stop()
    said = re.findall(r"\w+ (?:enters|exits)", daemon.log)
    assert said == ["first enters", "first exits", "second enters", "second exits"]


def test_the_call_log_goes_to_the_log_and_a_hook_may_call(start_daemon, tmp_path):
    daemon = start_daemon("--config", config(tmp_path, "tracewire.CallLog", "tooling.Asking"))
    with tracewire.connect(daemon.url) as board:
        assert board.options(output=True).call("tooling.echo", "hi") == "hi"
        _, frame = failure(board.call, "tooling.echo", "throw")
        with pytest.raises(tracewire.Skipped, match="vetoed by Asking"):
            board.call("tooling.nothing")
    daemon.wait_for_log(rf"call tooling.echo .*: std::out_of_range \(error {frame['id']}\) in")
    daemon.wait_for_log(r"call tooling.echo from \S*127.0.0.1\S*: ok in [\d.]+ ms")
    assert daemon.log.count("call tooling.echo from") == 2


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tooling.Frist", ['no instrument is called "tooling.Frist"', "tooling.First, "]),
        ("tooling.Stubborn", ["no probe is attached", "Stubborn, hook enter", "first exits"]),
    ],
)
def test_instruments_that_cannot_start_fail_their_service(start_daemon, tmp_path, name, words):
    daemon = start_daemon("--config", config(tmp_path, "tooling.First", name, "tooling.Second"))
    for word in words:
        daemon.wait_for_log(word)
    with tracewire.connect(daemon.url) as board:
        [service] = board.call("tw.status")["services"]
    assert words[0] in service["problem"]
    assert "second enters" not in daemon.log
