"""What the blocking and the asyncio connector share: the hello, and why connecting failed."""

from __future__ import annotations

import copy
import socket

from .. import _errors
from .address import reason_of
from .exchange import RESULT, WAIT, Step
from .protocol import VERSION, Protocol

RETRY_SECONDS = 0.1  # Between attempts to reach a board that is booting.


def accept_hello(protocol: Protocol, step: Step, timeout: float) -> None:
    """Takes the hello's last step, and raises unless it opened the connection."""
    kind, value = step
    if kind == RESULT and isinstance(value, dict) and value.get("version") == VERSION:
        protocol.agree(value)
        return
    if kind == RESULT:
        reason = f"its hello is not that of tracewire's protocol, version {VERSION}"
    elif kind == WAIT:
        reason = f"it accepted, but did not answer within {timeout:.3g} s"
    elif protocol.goodbye and protocol.goodbye[0] == "tracewire.Overloaded":
        raise _errors.Overloaded(f"cannot connect to {protocol.url}: {protocol.goodbye[1]}")
    elif isinstance(value, (_errors.Overloaded, _errors.AccessDenied)):
        raise copy.copy(value)  # The original is held by frames that its traceback would hold.
    elif isinstance(value, _errors.TransportError):
        reason = str(value)
    else:
        reason = f"it refused tracewire's hello: {_errors.printable(str(value)[:500])}"
    raise cannot_connect(protocol.url, reason)


def cannot_connect(url: str, reason: str) -> BaseException:
    return _errors.TransportError(f"cannot connect to {url}: {reason}")


def cannot_dial(url: str, error: Exception, timeout: float) -> BaseException:
    timed_out = isinstance(error, (socket.timeout, TimeoutError)) and not error.errno
    if isinstance(error, OSError) and not timed_out:
        return cannot_connect(url, reason_of(error))
    return cannot_connect(url, f"no answer within {timeout:.3g} s")
