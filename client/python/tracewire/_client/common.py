"""What the blocking and the asyncio Board have in common above the protocol."""

from __future__ import annotations

import math
import numbers
import sys
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _errors
from .exchange import Exchange
from .protocol import Protocol
from .proxies import Description, Service

GRACE_SECONDS = 1.0  # How long after a deadline the daemon has to say where the handler stood.
DESCRIBE_SECONDS = 5.0  # For dir() and help().
# A connection that was heard from this recently is not checked before a call. No daemon restarts
# that fast, and back-to-back calls save a system call.
FRESH_SECONDS = 0.0002
CLOSED = "the board was closed"
KEEP: Any = type("Keep", (), {"__repr__": lambda _: "<unchanged>"})()

# While a callback runs: its connection and its request's id. The calls that it makes name that as
# their parent, so the worker that waits for the callback serves them.
serving: ContextVar[tuple[Protocol, int] | None] = ContextVar("tracewire.serving", default=None)

_Board = TypeVar("_Board", bound="BoardBase")


class BoardBase:
    def __init__(self, connector: Any, options: dict[str, Any]) -> None:
        self._connector = connector
        self._options = options

    @property
    def url(self) -> str:
        """The URL that this board was connected to."""
        url: str = self._connector.url
        return url

    def options(self: _Board, *, timeout: float | None = KEEP, output: bool = KEEP) -> _Board:
        """A view of this board, on the same connection, whose calls have these options.

        `timeout` is in seconds, for the whole of each call or stream; None lifts it. With `output`,
        what the handler prints goes to `sys.stdout` and `sys.stderr`.
        """
        options = dict(self._options)
        if timeout is not KEEP:
            options["timeout"] = seconds("timeout", timeout)
            if options["timeout"] == math.inf:
                del options["timeout"]
        if output is not KEEP:
            options["output"] = True
            if not output:
                del options["output"]
        return type(self)(self._connector, options)

    def __getitem__(self, service: str) -> Service:
        if not isinstance(service, str):
            raise TypeError(f"a service's name is a str, not {type(service).__name__}")
        return Service(self, service)

    def __getattr__(self, service: str) -> Service:
        if service.startswith("_"):
            raise AttributeError(f"no attribute {service!r}; such a service is [{service!r}]")
        return Service(self, service)

    def __dir__(self) -> list[str]:
        services = {each["name"].rpartition(".")[0] for each in self._describe()}
        return sorted({*super().__dir__(), *filter(str.isidentifier, services)})

    def __repr__(self) -> str:
        options = "".join(f" {name}={value}" for name, value in self._options.items())
        return f"<{type(self).__module__}.{type(self).__name__} {self.url}{options}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Board cannot be pickled; pass its url, and connect in the other process")

    def _describe(self) -> list[Description]:
        """The board's functions, or none if it cannot say: dir() and help() should not raise."""
        try:
            return self._fetch_descriptions()
        except (_errors.TransportError, _errors.RemoteError):
            return []

    if TYPE_CHECKING:

        def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any: ...
        def _fetch_descriptions(self) -> list[Description]: ...


def seconds(name: str, value: object) -> float:
    """Checks a duration, in which None means for ever."""
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is a number of seconds or None, not {type(value).__name__}")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {value}")
    return float(value)


def begin(
    call: Exchange,
    protocol: Protocol,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: dict[str, Any],
) -> None:
    """Queues a call's request, and sets the time at which to stop waiting for the daemon."""
    if not isinstance(call.name, str):
        raise TypeError(f"a function's name is a str, not {type(call.name).__name__}")
    if "timeout" in options:
        call.deadline = time.monotonic() + options["timeout"] + GRACE_SECONDS
    parent = serving.get()
    if parent is not None and parent[0] is protocol and parent[1] in protocol.requests:
        options = {**options, "parent": parent[1]}
    protocol.start(call, args, kwargs, options)


def excuse(call: Exchange, since: float) -> None:
    """Gives a call back the grace that the caller's own code has taken from it since then.

    The daemon's answer may have been waiting in the socket all along.
    """
    if call.deadline is not None:
        call.deadline += max(0.0, time.monotonic() - max(since, call.deadline - GRACE_SECONDS))


def overdue(call: Exchange, timeout: float) -> BaseException:
    error = _errors.DeadlineExceeded(
        f"{call.name}: no answer from {call.protocol.url} within {timeout:g} s, "
        f"nor in the {GRACE_SECONDS:g} s after; the call was cancelled and may have run"
    )
    error.timeout = timeout
    return error


def restore_context(error: BaseException, remote: BaseException | None) -> None:
    """Undoes what `raise` does to a remote context while the caller is handling another error.

    That error belongs at the far end of the chain, where a local call would have left it.
    """
    local = error.__context__
    if remote is None or local is remote:
        return
    error.__context__ = remote
    seen = {id(error)}
    while remote.__context__ is not None and id(remote) not in seen:
        seen.add(id(remote))
        remote = remote.__context__
    if remote.__context__ is None:
        remote.__context__ = local


def show_rest(call: Exchange) -> None:
    for fd, text in call.remaining_output():
        show(fd, text)


def show(fd: int, text: str) -> None:
    """Prints what a handler printed, as text that cannot steer the terminal."""
    stream = sys.stdout if fd == 1 else sys.stderr
    if stream is None or not text:
        return
    text = _errors.printable(text)
    try:
        stream.write(text)
    except UnicodeEncodeError:
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()
