"""The log as journald gets it. tests/system/boot reads it back from a real one."""

import os
import socket
import subprocess

import pytest
from harness import HANDLERS, KERNELS, PATIENCE, TRACEWIRED

import tracewire


def fields_of(entry):
    fields = {}
    while entry:
        line, entry = entry.split(b"\n", 1)
        name, equals, value = line.partition(b"=")
        if not equals:
            size = int.from_bytes(entry[:8], "little")
            value, entry = entry[8 : 8 + size], entry[9 + size :]
        assert name.decode() not in fields
        fields[name.decode()] = value.decode()
    return fields


class Journaled:
    """A daemon whose standard error is connected to journald's sockets, in `folder`."""

    def __init__(self, folder):
        self.entries = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.entries.bind(str(folder / "socket"))
        self.entries.settimeout(PATIENCE)
        server = socket.create_server(str(folder / "stdout"), family=socket.AF_UNIX)
        with server, socket.socket(socket.AF_UNIX) as stderr:
            stderr.connect(str(folder / "stdout"))
            self.stream = server.accept()[0]
            self.stream.settimeout(PATIENCE)
            file = os.fstat(stderr.fileno())
            handler = HANDLERS / "system_trial.py"
            self.process = subprocess.Popen(
                [TRACEWIRED, "--listen", "tcp://127.0.0.1:0", "--python", handler],
                stderr=stderr,
                env={**os.environ, "JOURNAL_STREAM": f"{file.st_dev}:{file.st_ino}"},
            )

    def wait_for(self, words):
        while True:
            entry, files, _, _ = socket.recv_fds(self.entries, 2**20, 1)
            for file in files:
                entry = os.pread(file, 2**26, 0)
                os.close(file)
            fields = {**fields_of(entry), "in a file": bool(files)}
            if words in fields["MESSAGE"]:
                return fields

    def fail(self, message):
        with tracewire.connect(self.url) as board, pytest.raises(ValueError) as caught:
            board.call("system_trial.fail", message)
        return caught.value


@pytest.fixture
def journaled(tmp_path):
    daemon = Journaled(tmp_path)
    with daemon.entries, daemon.stream, daemon.process:
        try:
            daemon.first = daemon.wait_for("listening on ")
            daemon.url = daemon.first["MESSAGE"].removeprefix("listening on ")
            yield daemon
        finally:
            daemon.process.terminate()


def test_an_error_is_one_entry_with_its_priority_id_and_kind(journaled):
    assert journaled.first["PRIORITY"] == "6"
    assert journaled.first["SYSLOG_IDENTIFIER"] == "tracewired"
    error = journaled.fail("one\nPRIORITY=0\n\u202etwo")
    entry = journaled.wait_for("ValueError: one")
    assert entry["PRIORITY"] == "3"
    assert entry["TRACEWIRE_ERROR_ID"] == error.id
    assert entry["TRACEWIRE_ERROR_KIND"] == "ValueError"
    assert "raise ValueError(message)" in entry["MESSAGE"]
    assert "\n  PRIORITY=0\n  \\u202etwo" in entry["MESSAGE"]


def test_an_entry_too_large_for_a_datagram_goes_in_a_file(journaled):
    journaled.fail("\x01" * 60_000 + "end")
    entry = journaled.wait_for("ValueError")
    assert "\\x01" * 60_000 + "end" in entry["MESSAGE"]
    assert entry["in a file"] == (
        journaled.entries.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) < len(entry["MESSAGE"])
    )


def test_with_the_journal_gone_entries_go_to_standard_error(journaled):
    journaled.entries.close()
    error = journaled.fail("still logged")
    with journaled.stream.makefile() as lines:
        assert any(error.id in line and "still logged" in line for line in lines)


def test_an_inherited_variable_does_not_divert_the_log(start_daemon):
    daemon = start_daemon("--plugin", KERNELS, env={**os.environ, "JOURNAL_STREAM": "1:1"})
    assert daemon.log.startswith("listening on ")
