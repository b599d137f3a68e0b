"""The least that a call can cost in Python: pack, send, unpack and add, on blocking sockets."""

from __future__ import annotations

import socket

import msgpack
import stopwatch


def serve() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        link = server.accept()[0]
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    pack = msgpack.Packer().pack
    while data := link.recv(4096):
        _, number, _, (a, b) = msgpack.unpackb(data)
        link.send(pack([1, number, None, a + b]))


class Client(stopwatch.Client):
    def __init__(self, port: int) -> None:
        self.link = socket.create_connection(("127.0.0.1", port))
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.pack = msgpack.Packer().pack

    def add(self, a: int, b: int) -> int:
        self.link.send(self.pack([0, 1, "handlers.add", [a, b]]))
        return msgpack.unpackb(self.link.recv(4096))[3]


if __name__ == "__main__":
    stopwatch.main(serve, Client)
