"""RPyC's threaded server, with TCP_NODELAY, no compression, and each method looked up once."""

from __future__ import annotations

import functools
import socket
from collections.abc import Callable

import rpyc
import stopwatch
import work
from rpyc.utils.server import ThreadedServer

# It copies what is left of a message after each write, so small writes make a tensor very slow.
rpyc.SocketStream.MAX_IO_CHUNK = 16 << 20
# Its servers have no setting for this.
rpyc.Channel.COMPRESSION_THRESHOLD = 1 << 32


class Work(rpyc.Service):
    def exposed_add(self, a: int, b: int) -> int:
        return a + b

    def exposed_fail(self, depth: int) -> None:
        work.descend(depth - 1)

    def exposed_digest(self, data: bytes) -> int:
        return work.digest(data)


def serve() -> None:
    server = ThreadedServer(Work(), hostname="127.0.0.1")
    server.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Inherited.
    server.listener.listen()
    print(server.port, flush=True)
    server.start()


class Client(stopwatch.Client):
    def __init__(self, port: int) -> None:
        self.link = rpyc.connect_stream(rpyc.SocketStream.connect("127.0.0.1", port, nodelay=True))
        self.add, self.fail = self.link.root.add, self.link.root.fail

    def sender(self, tensor: memoryview) -> Callable[[], int]:
        return functools.partial(self.link.root.digest, tensor.tobytes())


if __name__ == "__main__":
    stopwatch.main(serve, Client)
