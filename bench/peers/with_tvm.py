"""Apache TVM's RPC server, with Python functions registered as its manual shows.

A tensor is copied into one that the server allocated beforehand, and a call then reads it there.
"""

from __future__ import annotations

import signal
from collections.abc import Callable

import numpy as np
import stopwatch
import tvm
import work
from tvm import rpc


def register() -> None:
    # An argument would come as a bare DLTensor, which NumPy cannot view, so the server keeps it.
    views = []

    def allocate(size: int) -> tvm.runtime.Tensor:
        tensor = tvm.runtime.empty((size,), "float32")
        views[:] = [np.from_dlpack(tensor).data]
        return tensor

    tvm.register_global_func("work.allocate", allocate)
    tvm.register_global_func("work.add", lambda a, b: a + b)
    tvm.register_global_func("work.fail", lambda depth: work.descend(depth - 1))
    tvm.register_global_func("work.digest", lambda: work.digest(views[0]))


def serve() -> None:
    server = rpc.Server("127.0.0.1", 20000, 30000, silent=True, server_init_callback=register)
    print(server.port, flush=True)
    signal.pause()


class Client(stopwatch.Client):
    failure = Exception

    def __init__(self, port: int) -> None:
        self.session = rpc.connect("127.0.0.1", port)
        self.add, self.fail, self.digest = (
            self.session.get_function(f"work.{name}") for name in ("add", "fail", "digest")
        )

    def sender(self, tensor: memoryview) -> Callable[[], int]:
        array = np.asarray(tensor)
        remote = self.session.get_function("work.allocate")(array.size)

        def send() -> int:
            remote.copyfrom(array)
            return self.digest()

        return send


if __name__ == "__main__":
    stopwatch.main(serve, Client)
