"""The servers that tracewire is measured beside. Each prints its loopback port, then serves."""

from __future__ import annotations

import socket
import sys


def _accept() -> socket.socket:
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        link = server.accept()[0]
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def ping_pong() -> None:
    """The least that a Python RPC can do: unpack, add, pack."""
    import msgpack

    link = _accept()
    while data := link.recv(4096):
        _, number, _, (a, b) = msgpack.unpackb(data)
        link.send(msgpack.packb([1, number, None, a + b]))


def sink() -> None:
    """Receives blocks of the size that the second argument gives into one buffer."""
    link, block = _accept(), bytearray(int(sys.argv[2]))
    while link.recv_into(block, len(block), socket.MSG_WAITALL):
        link.send(b"\1")


def rpyc_server() -> None:
    import handlers
    import rpyc
    from rpyc.utils.server import ThreadedServer

    members = {f"exposed_{f.__name__}": staticmethod(f) for f in (handlers.add, handlers.fail)}
    server = ThreadedServer(type("Bench", (rpyc.Service,), members), hostname="127.0.0.1")
    server.listener.listen()
    print(server.port, flush=True)
    server.start()


if __name__ == "__main__":
    {"ping_pong": ping_pong, "sink": sink, "rpyc": rpyc_server}[sys.argv[1]]()
