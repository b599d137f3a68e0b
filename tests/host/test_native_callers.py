"""Who calls a plugin, its clean-ups, and the rights and terminal of its nested calls."""

import os
import signal
import subprocess

import pytest
from harness import TRACEWIRED, Daemon, plugin
from raw import Raw

import tracewire


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callers")
    listen = ("tcp://127.0.0.1:0", f"unix://{folder}/socket")
    with Daemon("--plugin", plugin("tooling"), listen=listen) as running:
        yield running


def test_a_handlers_thread_learns_who_calls(daemon):
    with tracewire.connect(daemon.urls[0]) as far, tracewire.connect(daemon.urls[1]) as near:
        number, name, role, address, uid = far.call("tooling.who")
        assert (name, role, uid) == ("", "deploy", None)
        assert "127.0.0.1" in address
        assert far.call("tooling.relay", "tooling.who")[0] == number
        assert near.call("tooling.who")[0] != number
        assert near.call("tooling.who")[4] == os.getuid()


def test_clean_ups_run_when_their_client_leaves_the_latest_first(daemon):
    with tracewire.connect(daemon.url) as staying:
        staying.call("tooling.at_leaving", "last")
        with tracewire.connect(daemon.url) as leaving:
            for text in ("one", "again", "throw", "two"):
                leaving.call("tooling.at_leaving", text)
        daemon.wait_for_log(
            r"(?s)cleaned up two.*std::runtime_error: the motor is stuck.*tooling.cpp\", line \d+"
            r".*cleaned up again.*cleaned up one.*cleaned up late"
        )
        assert "cleaned up last" not in daemon.log
    daemon.wait_for_log("cleaned up last")


def test_clean_ups_run_when_the_worker_ends_in_good_order(start_daemon):
    daemon = start_daemon("--plugin", plugin("tooling"))
    with tracewire.connect(daemon.url) as board:
        board.call("tooling.at_leaving", "at the reload")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("cleaned up at the reload")


def test_a_nested_call_on_the_same_stack_has_only_its_callers_rights(start_daemon, tmp_path):
    command = [TRACEWIRED, "token", "add", "guest", "--role", "call", "--state-dir", tmp_path]
    command += ["--allow", "tooling.relay", "--allow", "tooling.who"]
    token = subprocess.check_output(command, text=True).strip()
    daemon = start_daemon("--plugin", plugin("tooling"), "--state-dir", tmp_path)
    with tracewire.connect(daemon.url, token=token) as board:
        assert board.call("tooling.relay", "tooling.who")[1:3] == ("guest", "call")
        for call in (["tooling.nothing"], ["tooling.relay", "tooling.nothing"]):
            with pytest.raises(tracewire.AccessDenied, match="tooling.nothing: .* only names that"):
                board.call("tooling.relay", *call)


def test_a_handler_cannot_call_its_workers_own_functions(daemon):
    with (
        tracewire.connect(daemon.url) as board,
        pytest.raises(tracewire.NoSuchFunction, match="tw.exit"),
    ):
        board.call("tooling.relay", "tw.exit")


def test_the_terminal_is_relayed_from_a_nested_call_in_another_worker(start_daemon, write):
    write(
        "stopping.py",
        """
        import tracewire

        @tracewire.function
        def look(secret):
            breakpoint()
            return "went on"
        """,
    )
    config = write(
        "board.toml",
        f"""
        [services.native]
        plugins = ["{plugin("tooling")}"]
        [services.python]
        python = ["stopping.py"]
        """,
    )
    with Raw(start_daemon("--config", config, "--allow-upload").url) as raw:
        number = raw.request("tooling.relay", "tooling.relay", "stopping.look", 21, debug=True)
        typed, shown = ["p secret * 2", "continue"], ""
        while (message := raw.expect(lambda message: message[0] != 2))[0] == 0:
            index, text, prompt = message[3]
            assert (index, message[4]["parent"]) == (2**32 - 1, number)
            shown += text
            raw.send(1, message[1], None, prompt and typed.pop(0))
    assert message == [1, number, None, "went on"]
    assert "42\n" in shown
