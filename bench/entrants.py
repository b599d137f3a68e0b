"""Who is measured: how each server and client starts, and which work it takes part in."""

from __future__ import annotations

import contextlib
import enum
import sys
from collections.abc import Iterator
from typing import NamedTuple

import stage


class Side(enum.Enum):
    FLOOR = enum.auto()
    TRACEWIRE = enum.auto()
    NATIVE_PEER = enum.auto()
    PYTHON_PEER = enum.auto()


class Entrant(NamedTuple):
    name: str
    side: Side
    works: str  # Separated by spaces.
    server: tuple[object, ...]  # A command, or the daemon's flags.
    client: tuple[object, ...]  # A command, with {port} in it.

    @contextlib.contextmanager
    def serve(self) -> Iterator[stage.Server]:
        """The address is a port."""
        if self.side is Side.TRACEWIRE:
            with stage.daemon(*self.server) as daemon:
                yield stage.Server(daemon.pid, daemon.address.rpartition(":")[2])
        else:
            with stage.Program(*self.server) as program:
                yield stage.Server(program.pid, program.read())

    def connect(self, port: str) -> stage.Client:
        return stage.Client(*(str(word).replace("{port}", port) for word in self.client))


def _ours(name: str, works: str, client: tuple[object, ...], flag: str) -> Entrant:
    file, service = (stage.HANDLERS, "handlers") if flag == "--python" else (stage.PLUGIN, "native")
    command = (*client, "tcp://127.0.0.1:{port}", service)
    return Entrant(f"tracewire, {name}", Side.TRACEWIRE, works, (flag, file), command)


def _other(
    name: str, side: Side, works: str, program: tuple[object, ...], *variant: str
) -> Entrant:
    return Entrant(name, side, works, (*program, "serve", *variant), (*program, "call", "{port}"))


def _native(name: str, works: str, program: str, *variant: str) -> Entrant:
    return _other(name, Side.NATIVE_PEER, works, (stage.PEERS / "native" / program,), *variant)


def _python(name: str, works: str, module: str, *variant: str) -> Entrant:
    program = (sys.executable, stage.HERE / "peers" / f"with_{module}.py")
    return _other(name, Side.PYTHON_PEER, works, program, *variant)


_CPP = (stage.SDK_CLIENT,)
_PYTHON = (sys.executable, stage.HERE / "python_client.py")
_NATIVE_WORKS = "small flight tensor bulk memory"
_PYTHON_WORKS = "small fail tensor bulk memory"

RAW_C = _other("raw C", Side.FLOOR, "small tensor bulk", (stage.BUILD / "bench" / "floor",))
RAW_PYTHON = _other("raw Python", Side.FLOOR, "small", (sys.executable, stage.HERE / "floor.py"))
INLINE = _ours("C++ → inline plugin", "small flight tensor memory", _CPP, "--inline-plugin")
WORKER = _ours("C++ → plugin", f"{_NATIVE_WORKS} idle", _CPP, "--plugin")
PYTHON = _ours("Python → Python", f"{_PYTHON_WORKS} idle", _PYTHON, "--python")
TVM = _python("TVM", "small fail tensor memory", "tvm")

# Of a peer's two servers, the one that is made for many connections takes the idle ones.
ALL = (
    RAW_C,
    INLINE,
    WORKER,
    _native("Cap'n Proto", f"{_NATIVE_WORKS} idle", "capnp"),
    _native("gRPC C++, queue", f"{_NATIVE_WORKS} idle", "grpc", "queue"),
    _native("gRPC C++, callback", _NATIVE_WORKS, "grpc", "callback"),
    _ours("C++ → Python", "small", _CPP, "--python"),
    RAW_PYTHON,
    _ours("Python → inline plugin", "small", _PYTHON, "--inline-plugin"),
    _ours("Python → plugin", "small", _PYTHON, "--plugin"),
    PYTHON,
    _python("Pyro5, threads", _PYTHON_WORKS, "pyro", "thread"),
    _python("Pyro5, multiplex", f"{_PYTHON_WORKS} idle", "pyro", "multiplex"),
    _python("RPyC", f"{_PYTHON_WORKS} idle", "rpyc"),
    TVM,
    _python("gRPC Python, threads", _PYTHON_WORKS, "grpc", "threads"),
    _python("gRPC Python, asyncio", f"{_PYTHON_WORKS} idle", "grpc", "asyncio"),
)

_ONE_SESSION = "TVM cannot: its server takes one connection at a time."
ABSENT = {
    "fail": "The native peers have no frames to send. TVM and gRPC in Python send only a message.",
    "flight": "gRPC in Python, Pyro5 and RPyC cannot: they have no native handlers. Nor can TVM, "
    "which makes one call at a time.",
    "bulk": _ONE_SESSION,
    "idle": _ONE_SESSION,
}
