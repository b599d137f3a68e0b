"""Small steps of a call that every kind of caller takes alike."""

from __future__ import annotations

import math
import numbers
import sys
import time
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, Union

from .. import _errors
from .exchange import RESULT, Exchange, Request
from .protocol import Protocol

if TYPE_CHECKING:
    from .async_link import AsyncLink
    from .link import Link

    AnyLink = Union[Link, AsyncLink]

GRACE_SECONDS = 1.0  # How long after a deadline the daemon has to say where the handler stood.
DESCRIBE_SECONDS = 5.0  # For dir() and help().
# A connection that was heard from this recently is not checked before a call. No daemon restarts
# that fast, and back-to-back calls save a system call.
FRESH_SECONDS = 0.0002
CLOSED = "the board was closed"

# While a callback runs: its connection and its request's id. The calls that it makes name that as
# their parent, so the worker that waits for the callback serves them.
serving: ContextVar[tuple[Protocol, int] | None] = ContextVar("tracewire.serving", default=None)

# Where a connection can be used: a process, and for asyncio its event loop.
Lane = tuple[int, object]
_T = TypeVar("_T")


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
    if "timeout" in options:
        call.deadline = time.monotonic() + options["timeout"] + GRACE_SECONDS
    if serving.get() is not None:
        options = with_parent(protocol, options)
    protocol.start(call, args, kwargs, options)


def with_parent(protocol: Protocol, options: dict[str, Any]) -> dict[str, Any]:
    parent = serving.get()
    if parent is not None and parent[0] is protocol and parent[1] in protocol.requests:
        return {**options, "parent": parent[1]}
    return options


def require(protocol: Protocol, feature: str) -> None:
    """Raises if the daemon is of the first release, which would ignore what it does not know."""
    if "methods" not in protocol.hello:
        version = _errors.one_line(str(protocol.hello.get("software", "unknown"))[:40])
        raise _errors.NoSuchFunction(
            f"the daemon at {protocol.url} (version {version}) is too old for {feature}; "
            "upgrade tracewired there"
        )


def run(work: Coroutine[Any, Any, _T]) -> _T:
    """Runs a coroutine that never suspends."""
    __tracebackhide__ = True
    try:
        work.send(None)
    except StopIteration as end:
        result: _T = end.value
        return result
    raise AssertionError("a blocking call was suspended")


def unwrap(kind: int, value: Any) -> Any:
    """Gives a call's result, or raises its error."""
    __tracebackhide__ = True
    if kind == RESULT:
        return value
    context = value.__context__
    try:
        raise value
    finally:
        restore_context(value, context)
        del value, context  # The traceback holds this frame.


def run_callback(call: Exchange, request: Request) -> None:
    since = time.monotonic()
    token = serving.set((call.protocol, request.id))
    try:
        result = request.function(*request.args, **request.kwargs)
    except Exception as error:
        call.answer_error(request, error)
    else:
        call.answer(request, result)
    finally:
        serving.reset(token)
    excuse(call, since)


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
