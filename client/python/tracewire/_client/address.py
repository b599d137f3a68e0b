"""URLs, and the sockets that they stand for."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
from typing import Any, NamedTuple

DEFAULT_PORT = 7411
DEAD_LINK_SECONDS = 15

_TCP = re.compile(r"tcp://(?:\[([0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|([\w.-]+))(?::([0-9]{1,5}))?/?")

Endpoint = tuple[int, Any]  # An address family, and an address in it.


class Address(NamedTuple):
    """A host and port, or with no port the path of a Unix socket."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, url: str) -> Address:
        if not isinstance(url, str):
            raise TypeError(f"a URL is a str, not {type(url).__name__}")
        if url.startswith("unix://") and len(url) > len("unix://") and "\0" not in url:
            return cls(url[len("unix://") :], None)
        match = _TCP.fullmatch(url)
        if not match:
            raise ValueError(
                f"bad URL {url!r}: expected tcp://HOST:PORT, tcp://[IPV6]:PORT or unix:///PATH"
            )
        port = int(match[3] or DEFAULT_PORT)
        if not 0 < port < 2**16:
            raise ValueError(f"bad URL {url!r}: a port is a number from 1 to 65535")
        return cls(match[1] or match[2], port)

    def literal(self) -> list[Endpoint]:
        """The endpoint, if it takes no name server to find; else nothing."""
        if self.port is None:
            if not hasattr(socket, "AF_UNIX"):
                raise OSError("this system has no Unix sockets")
            return [(socket.AF_UNIX, self.host)]
        for family in (socket.AF_INET, socket.AF_INET6):
            with contextlib.suppress(OSError):
                socket.inet_pton(family, self.host)
                return [(family, (self.host, self.port))]
        return []

    def resolve(self) -> list[Endpoint]:
        """Asks the name server, for as long as that takes."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except UnicodeError:
            raise OSError("that is no host name") from None
        return [(family, address) for family, _, _, _, address in found]


def new_socket(family: int) -> socket.socket:
    """A socket that sends small messages at once and notices a dead link."""
    sock = socket.socket(family, socket.SOCK_STREAM)
    if family in (socket.AF_INET, socket.AF_INET6):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        options = {
            "TCP_NODELAY": 1,
            "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE": 5,
            "TCP_KEEPINTVL": 2,
            "TCP_KEEPCNT": 5,
            "TCP_USER_TIMEOUT": DEAD_LINK_SECONDS * 1000,
        }
        for name, value in options.items():
            with contextlib.suppress(AttributeError, OSError):  # Not every system has each.
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def reason_of(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return f"cannot find the host ({error.strerror})"
    if error.errno and sys.platform != "win32":
        return os.strerror(error.errno)  # asyncio puts words of its own in `strerror`.
    return error.strerror or str(error) or type(error).__name__
