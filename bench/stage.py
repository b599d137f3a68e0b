"""Starts the processes that a benchmark needs, and reads their memory."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("TRACEWIRE_BUILD", HERE.parent / "build"))
HANDLERS = HERE / "handlers.py"
PLUGIN = BUILD / "bench" / "native.so"


class Server(NamedTuple):
    pid: int
    address: str


@contextlib.contextmanager
def daemon(*arguments: object) -> Iterator[Server]:
    """`tracewired`, with its log in a file as on a board."""
    command = [BUILD / "daemon" / "tracewired", "--listen", "tcp://127.0.0.1:0", *arguments]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([str(word) for word in command], stderr=log) as process,
    ):
        try:
            while not (found := re.search(r"listening on (.+)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.01)
            yield Server(process.pid, found[1])
        finally:
            process.terminate()


@contextlib.contextmanager
def peer(*arguments: object) -> Iterator[Server]:
    """A server from peers.py; its address is a port."""
    command = [sys.executable, str(HERE / "peers.py"), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Server(process.pid, process.stdout.readline().strip())
        finally:
            process.terminate()


def memory(pid: int, field: str = "Rss") -> int:
    """Bytes of `Rss` or `Pss`."""
    found = re.search(rf"^{field}: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    assert found
    return int(found[1]) * 1024


def parent(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
