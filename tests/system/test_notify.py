"""What the daemon tells a service manager."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import HANDLERS, KERNELS, PATIENCE, ROOT, TRACEWIRED
from service_manager import Notices
from watching import until

import tracewire

TRIAL = HANDLERS / "system_trial.py"


@pytest.fixture
def notices(tmp_path):
    heard = Notices(tmp_path / "notify")
    yield heard
    heard.socket.close()


def test_ready_comes_only_once_calls_can_be_served(start_daemon, notices, write, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    handler = write(
        "slow.py",
        f"""
        import tracewire
        open({str(gate)!r}).read()

        @tracewire.function
        def one(): return 1
        """,
    )
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(start_daemon, "--python", handler, env=notices.environment())
        with open(gate, "w"):
            assert notices.waiting() == []
        daemon = starting.result()
    assert notices.wait_for("READY") == {
        "READY": "1",
        "STATUS": f"Serving 1 function on {daemon.url}",
    }


def test_a_daemon_that_cannot_start_is_never_ready(notices, write):
    command = [TRACEWIRED, "--listen", "tcp://127.0.0.1:0", "--python", write("bad.py", "1 / 0")]
    ended = subprocess.run(command, env=notices.environment(), capture_output=True, text=True)
    assert ended.returncode == 1
    assert "ZeroDivisionError" in ended.stderr
    assert [next(iter(notice)) for notice in notices.waiting()] == ["STOPPING"]


def test_an_abstract_address_works_and_stopping_is_told(start_daemon):
    notices = Notices(f"@tracewire-test-{os.getpid()}")
    with notices.socket:
        daemon = start_daemon("--plugin", KERNELS, env=notices.environment())
        notices.wait_for("READY")
        daemon.stop()
        assert notices.wait_for("STOPPING")["STATUS"].startswith("Stopping")


def test_the_status_names_a_service_until_it_can_start(start_daemon, notices, write, tmp_path):
    config = write("board.toml", '[services.late]\nplugins = "late.so"')
    write("late.so", "not yet")
    start_daemon("--config", config, env=notices.environment())
    notices.wait_for("STATUS", "; late cannot start")
    os.replace(shutil.copy(KERNELS, tmp_path), tmp_path / "late.so")
    while "late" in (status := notices.wait_for("STATUS")["STATUS"]):
        pass
    assert not status.startswith("Serving 0")


def test_the_units_reload_waits_and_fails_if_the_reload_does(
    start_daemon, notices, write, tmp_path
):
    good = f'[services.kernels]\nplugins = "{KERNELS}"\n'
    config = write("board.toml", good)
    environment = notices.environment(RUNTIME_DIRECTORY=str(tmp_path))
    daemon = start_daemon("--config", config, env=environment)
    notices.wait_for("READY")

    def reload(text):
        config.write_text(text)
        before = time.monotonic()
        command = [ROOT / "systemd" / "tracewire-reload", str(daemon.pid)]
        ended = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )
        began = int(notices.wait_for("RELOADING")["MONOTONIC_USEC"]) / 1e6
        assert before <= began <= time.monotonic()
        return ended, notices.wait_for("READY")["STATUS"]

    # The key's line feed must not end the status, and pass for a notice of its own.
    ended, status = reload(good + '"x\\nMAINPID=1" = 1')
    assert ended.returncode == 1
    assert "board.toml:3" in ended.stderr
    assert "the last reload failed" in status
    assert "x\\x0aMAINPID=1: unknown key" in status

    ended, status = reload(good + '[services.absent]\nplugins = "absent.so"')
    assert ended.returncode == 1
    assert "a service did not load" in ended.stderr

    ended, status = reload(good + f'[services.more]\npython = "{TRIAL}"')
    assert (ended.returncode, ended.stderr) == (0, "")
    assert status.endswith(daemon.url)
    with tracewire.connect(daemon.url) as board:
        assert board.call("system_trial.add", 1, 2) == 3


def test_the_loop_feeds_the_watchdog_and_workers_inherit_nothing(start_daemon, notices):
    daemon = start_daemon("--python", TRIAL, env=notices.environment(WATCHDOG_USEC="40000"))
    notices.wait_for("READY")
    with tracewire.connect(daemon.url) as board:
        variables = board.call("system_trial.inherited")["variables"]
    assert not {"NOTIFY_SOCKET", "WATCHDOG_USEC"} & set(variables)
    for _ in range(3):
        assert notices.wait_for("WATCHDOG") == {"WATCHDOG": "1"}


def test_a_stuck_loop_starves_the_watchdog(start_daemon, notices, write, tmp_path):
    os.mkfifo(config := tmp_path / "board.toml")
    text = f'[services.kernels]\nplugins = "{KERNELS}"\n'
    with ThreadPoolExecutor() as pool:
        pool.submit(config.write_text, text)
        daemon = start_daemon("--config", config, env=notices.environment(WATCHDOG_USEC="40000"))
    notices.wait_for("READY")
    daemon.process.send_signal(signal.SIGHUP)
    with open(config, "w") as unfinished:  # The loop is reading this, as from a hung mount.
        notices.waiting()
        time.sleep(0.2)
        assert notices.waiting() == []
        unfinished.write(text)
    notices.wait_for("WATCHDOG")


def test_a_manager_that_is_behind_holds_nothing_up_and_misses_nothing(start_daemon, notices):
    notices.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        while True:
            notices.socket.sendto(b"FILLER=1", notices.address)
    daemon = start_daemon("--plugin", KERNELS, env=notices.environment())
    with tracewire.connect(daemon.url) as board:
        assert board.call("kernels.add", 1, 2) == 3
    notices.wait_for("READY")


def test_an_idle_daemon_never_wakes_for_a_watchdog_that_is_not_its_own(start_daemon, notices):
    environment = notices.environment(WATCHDOG_USEC="20000", WATCHDOG_PID="1")
    daemon = start_daemon("--plugin", KERNELS, env=environment)

    def switches():
        statuses = Path(f"/proc/{daemon.pid}/task").glob("*/status")
        return [line for s in statuses for line in s.read_text().splitlines() if "ctxt" in line]

    def stays_asleep():
        before = switches()
        time.sleep(1.2)
        return before and switches() == before

    until(stays_asleep)
    assert [next(iter(notice)) for notice in notices.waiting()] == ["READY"]
