"""Stands where systemd does: it holds the sockets, and hears what the daemon says."""

import os
import socket
import sys
import time

from harness import PATIENCE, TRACEWIRED

# The variable names the daemon's own process, so only that process can set it.
_ACTIVATE = """
import fcntl, os, sys
copies = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1].split()]
for fd in sys.argv[1].split():
    os.close(int(fd))
for place, fd in enumerate(copies, 3):
    os.dup2(fd, place)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(copies)))
os.execv(sys.argv[2], sys.argv[2:])
"""


def activated(*sockets, names=None):
    """The arguments and options with which `Daemon` hands these sockets over."""
    fds = [each.fileno() for each in sockets]
    environment = {**os.environ, "LISTEN_FDNAMES": names} if names else None
    options = {"program": sys.executable, "listen": (), "pass_fds": fds, "env": environment}
    return ["-I", "-c", _ACTIVATE, " ".join(map(str, fds)), TRACEWIRED], options


class Notices:
    """The receiving end of NOTIFY_SOCKET."""

    def __init__(self, address):
        self.address = str(address)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(self.address.replace("@", "\0", self.address.startswith("@")))

    def environment(self, **more):
        return {**os.environ, "NOTIFY_SOCKET": self.address, **more}

    def wait_for(self, key, containing=""):
        """The next notice that has this key; those before it are dropped."""
        deadline = time.monotonic() + PATIENCE
        while True:
            self.socket.settimeout(max(deadline - time.monotonic(), 0.01))
            notice = self._take()
            if key in notice and containing in notice[key]:
                return notice

    def waiting(self):
        self.socket.setblocking(False)
        notices = []
        try:
            while True:
                notices.append(self._take())
        except BlockingIOError:
            return notices

    def _take(self):
        return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().splitlines())
