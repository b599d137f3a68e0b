"""Pyro5, with its fastest serializer, TCP_NODELAY, and either server: `multiplex` or `thread`.

A tensor goes as an annotation, which its manual advises since that skips the serializer.
"""

from __future__ import annotations

from collections.abc import Callable

import Pyro5.api
import stopwatch
import work

Pyro5.config.SERIALIZER = "marshal"
Pyro5.config.SOCK_NODELAY = True


@Pyro5.api.expose
class Work:
    def add(self, a: int, b: int) -> int:
        return a + b

    def fail(self, depth: int) -> None:
        work.descend(depth - 1)

    def digest(self) -> int:
        return work.digest(Pyro5.api.current_context.annotations["DATA"])


def serve(server_type: str) -> None:
    Pyro5.config.SERVERTYPE = server_type
    daemon = Pyro5.api.Daemon("127.0.0.1")
    print(daemon.register(Work(), "work").port, flush=True)
    daemon.requestLoop()


class Client(stopwatch.Client):
    def __init__(self, port: int) -> None:
        self.proxy = Pyro5.api.Proxy(f"PYRO:work@127.0.0.1:{port}")
        self.add, self.fail = self.proxy.add, self.proxy.fail

    def sender(self, tensor: memoryview) -> Callable[[], int]:
        context, digest = Pyro5.api.current_context, self.proxy.digest

        def send() -> int:
            context.annotations = {"DATA": tensor.cast("B")}
            result = digest()
            context.annotations = {}
            return result

        return send


if __name__ == "__main__":
    stopwatch.main(serve, Client)
