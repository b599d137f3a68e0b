"""The pytest plugin, in runs of pytest that find it as they would an installed one."""

import os
import subprocess
import sys
import tomllib

import pytest
from harness import HANDLERS, ROOT, TRACEWIRED
from racking import ENVIRONMENT, example


@pytest.fixture
def run_pytest(tmp_path, write):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plugin = project["entry-points"]["pytest11"]["tracewire"]
    write("pytest.ini", f"[pytest]\ntracewire_daemon = --python {HANDLERS / 'racked.py'}\n")

    def run(tests, *arguments, path=TRACEWIRED.parent):
        write("test_it.py", tests)
        environment = {**ENVIRONMENT, "PATH": f"{path}:{os.defpath}", "PYTEST_PLUGINS": plugin}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        command = [sys.executable, "-m", "pytest", *arguments]
        ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        return (ended.stdout + ended.stderr).decode()

    return run


def test_a_local_daemon_serves_by_default_and_a_failure_shows_frames_and_output(run_pytest):
    printed = run_pytest("""
        def test_good(board):
            assert board.racked.square(3) == 9
        def test_bad(board):
            board.racked.wrapped(7)
    """)
    assert "1 failed, 1 passed" in printed
    for words in ("return {}[key]", "racked.py@local", "racked.BusFault: the bus is silent"):
        assert words in printed
    assert "probing the bus" in printed.partition("Captured stdout call")[2]


def test_xdist_workers_share_the_boards_of_a_label(run_pytest, rack, write):
    write("boards.toml", rack.inventory.read_text())
    tests = """
        import os, pytest
        @pytest.mark.parametrize("n", range(6))
        def test_it(board, n):
            assert board.call("tw.status")["host"] in ("a", "b")
            assert board.reservation()["holder"]["label"].endswith(f"pid {os.getpid()}")
    """
    assert "6 passed" in run_pytest(tests, "-p", "xdist.plugin", "-n", "2", "--board", "rpi4")


def test_a_url_names_the_board_and_a_bad_label_is_explained(run_pytest, rack):
    tests = "def test_it(board): assert board.call('tw.status')['host'] == 'c'\n"
    tests += example("test_sensor.py")
    assert "2 passed" in run_pytest(tests, f"--board={rack.urls['c']}")
    printed = run_pytest(tests, "--board", "rpi5", f"--tracewire-inventory={rack.inventory}")
    assert "tracewire: no board has the label or name 'rpi5'; the labels are jetson" in printed


def test_a_daemon_that_cannot_start_says_why(run_pytest):
    printed = run_pytest("def test_it(board): pass", "-o", "tracewire_daemon=--python gone.py")
    assert "the local tracewired did not start" in printed and "gone.py" in printed


def test_a_project_keeps_its_own_option_and_fixture_and_pays_for_no_import(run_pytest, write):
    conftest = """
        import pytest
        def pytest_addoption(parser):
            parser.addoption("--board")
        @pytest.fixture
        def board(request):
            return request.config.getoption("board")
    """
    write("conftest.py", conftest)
    tests = """
        import sys
        def test_it(board):
            assert board == "chess"
            loaded = {name for name in sys.modules if name.startswith(("tracewire", "msgpack"))}
            assert loaded == {"tracewire", "tracewire._pytest_plugin"}
    """
    assert "1 passed" in run_pytest(tests, "--board", "chess")
