"""gRPC in Python, with protobuf messages and either server: `threads` or `asyncio`.

A handler's failure is a status and a message. gRPC has no way to carry its frames.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import stopwatch
import work
from work_pb2 import Number, Tensor, Terms

OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # Each channel has a connection of its own.
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
]


def add(terms: Terms, context: Any) -> Number:
    return Number(value=terms.a + terms.b)


def digest(tensor: Tensor, context: Any) -> Number:
    return Number(value=work.digest(tensor.data))


def fail(depth: Number, context: Any) -> Number:
    try:
        work.descend(depth.value - 1)
    except KeyError as error:
        context.set_code(grpc.StatusCode.NOT_FOUND)
        context.set_details(repr(error))
    return Number()


METHODS = {"Add": (add, Terms), "Digest": (digest, Tensor), "Fail": (fail, Number)}


def listen(server: Any, wrap: Callable[[Any], Any]) -> int:
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(
            wrap(function), request.FromString, Number.SerializeToString
        )
        for name, (function, request) in METHODS.items()
    }
    # As generated code does.
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("peer.Work", handlers)])
    server.add_registered_method_handlers("peer.Work", handlers)
    return server.add_insecure_port("127.0.0.1:0")


def as_coroutine(function: Callable[[Any, Any], Number]) -> Any:
    async def handler(request: Any, context: Any) -> Number:
        return function(request, context)

    return handler


async def serve_asyncio() -> None:
    server = grpc.aio.server(options=OPTIONS)
    port = listen(server, as_coroutine)
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


def serve(variant: str) -> None:
    if variant == "asyncio":
        import asyncio

        asyncio.run(serve_asyncio())
        return
    server = grpc.server(ThreadPoolExecutor(2), options=OPTIONS)
    port = listen(server, lambda function: function)
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


class Client(stopwatch.Client):
    def __init__(self, port: int) -> None:
        self.channel = grpc.insecure_channel(f"ipv4:127.0.0.1:{port}", OPTIONS)
        self.stubs = {
            name: self.channel.unary_unary(
                f"/peer.Work/{name}",
                request.SerializeToString,
                Number.FromString,
                _registered_method=True,
            )
            for name, (_, request) in METHODS.items()
        }

    def add(self, a: int, b: int) -> int:
        return self.stubs["Add"](Terms(a=a, b=b)).value

    def fail(self, depth: int) -> None:
        try:
            self.stubs["Fail"](Number(value=depth))
        except grpc.RpcError as error:
            raise KeyError(error.details()) from None

    def sender(self, tensor: memoryview) -> Callable[[], int]:
        send = functools.partial(self.stubs["Digest"], Tensor(data=tensor.tobytes()))
        return lambda: send().value


if __name__ == "__main__":
    stopwatch.main(serve, Client)
