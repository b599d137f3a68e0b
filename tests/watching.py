"""Waits for what a test cannot be told of: a worker's state, a process's end."""

import os
import select
import time
from pathlib import Path

from harness import PATIENCE


def until(condition):
    """Polls until `condition` gives something true, and gives that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return found


def service(board, name="default"):
    return next(one for one in board.call("tw.status")["services"] if one["name"] == name)


def wait_until_running(board, function, count=1):
    def running():
        services = board.call("tw.status")["services"]
        names = [n for one in services for worker in one["workers"] for n in worker["running"]]
        return names.count(function) >= count

    until(running)


def wait_until_gone(pid):
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    with open(handle, "rb") as process:
        assert select.select([process], [], [], PATIENCE)[0], f"process {pid} is still there"


def peak_memory(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


class Gate:
    """A FIFO at which a handler waits until the test lets it go on."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path = str(path)
        self._writer = None

    def reached(self):
        if self._writer is None:
            self._writer = os.open(self.path, os.O_WRONLY)

    def open(self):
        self.reached()
        os.close(self._writer)
