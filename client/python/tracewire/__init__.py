"""Call Python and C++ on a Linux board, and get the real error back.

Handlers import this package too, on boards that lack the client's dependencies. So each name is
loaded when it is first used.
"""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would slow the start of every worker.

__version__ = "0.1.0"

__all__ = [
    "AccessDenied",
    "ArgumentError",
    "Board",
    "Cancelled",
    "Crashed",
    "DeadlineExceeded",
    "Device",
    "Interrupted",
    "LimitExceeded",
    "NoSuchFunction",
    "Overloaded",
    "RemoteError",
    "ReturnError",
    "Scalar",
    "Skipped",
    "Tensor",
    "TensorSpec",
    "TransportError",
    "Unreachable",
    "call",
    "connect",
    "dump_error",
    "error_class",
    "error_from_text",
    "function",
    "load_error",
]

if TYPE_CHECKING:
    from . import aio as aio
    from ._client.blocking import Board
    from ._client.connector import connect
    from ._errors import (
        AccessDenied,
        ArgumentError,
        Cancelled,
        Crashed,
        DeadlineExceeded,
        LimitExceeded,
        NoSuchFunction,
        Overloaded,
        RemoteError,
        ReturnError,
        Skipped,
        TransportError,
        Unreachable,
        dump_error,
        error_class,
        error_from_text,
        load_error,
    )
    from ._handlers import Interrupted, Scalar, TensorSpec, call, function
    from ._tensor import Tensor
    from ._values import Device
else:
    _HOMES = {
        **dict.fromkeys(__all__, "._errors"),
        "Board": "._client.blocking",
        "connect": "._client.connector",
        **dict.fromkeys(["Interrupted", "Scalar", "TensorSpec", "call", "function"], "._handlers"),
        "Tensor": "._tensor",
        "Device": "._values",
    }

    def __getattr__(name):
        from importlib import import_module

        if name == "aio":
            return import_module(".aio", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return value

    def __dir__():
        return [*__all__, "__version__", "aio"]
