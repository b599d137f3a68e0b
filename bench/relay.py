"""`relay.py PORT SECONDS`: 100 Mbit to a loopback port, with that delay each way. Prints its port.

In each direction, all connections share one wire, and take turns on it piece by piece. It needs
neither root nor netem. Unlike a real link it acknowledges at once, so TCP's windows play no part.
"""

from __future__ import annotations

import contextlib
import queue
import socket
import sys
import threading
import time

BITS_A_SECOND = 100e6
PIECE_BYTES = 16384


class Wire:
    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._lock = threading.Lock()
        self._free_at = 0.0

    def book(self, size: int) -> tuple[float, float]:
        """Gives the times at which so many bytes start to leave, and have all arrived."""
        with self._lock:
            start = max(self._free_at, time.monotonic())
            self._free_at = start + size * 8 / BITS_A_SECOND
            return start, self._free_at + self._delay


def sleep_until(moment: float) -> None:
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


def carry(source: socket.socket, wire: Wire, target: socket.socket) -> None:
    pieces: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()

    def take() -> None:
        with contextlib.suppress(ConnectionError):
            while data := source.recv(PIECE_BYTES):
                start, arrival = wire.book(len(data))
                pieces.put((arrival, data))
                sleep_until(start)
        pieces.put(None)

    def deliver() -> None:
        with contextlib.suppress(OSError):  # The other end has gone.
            for arrival, data in iter(pieces.get, None):
                sleep_until(arrival)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for job in take, deliver:
        threading.Thread(target=job, daemon=True).start()


def main() -> None:
    port, delay = int(sys.argv[1]), float(sys.argv[2])
    out, back = Wire(delay), Wire(delay)
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        while True:
            near = server.accept()[0]
            far = socket.create_connection(("127.0.0.1", port))
            carry(near, out, far)
            carry(far, back, near)


if __name__ == "__main__":
    main()
