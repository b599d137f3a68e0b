"""How the blocking client connects, and connects again: `connect`, and what its Board calls."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import socket
import threading
import time
import weakref

from .. import _errors
from . import common
from .address import Address, Endpoint, new_socket, reason_of
from .blocking import Board
from .connector_common import RETRY_SECONDS, accept_hello, cannot_connect, cannot_dial
from .exchange import ERROR, RESULT, WAIT, Exchange
from .link import Link
from .protocol import VERSION


def connect(url: str, timeout: float | None = 10, wait: float | None = 0) -> Board:
    """Connects to the daemon at `tcp://HOST:PORT` or `unix:///PATH`.

    `timeout` bounds one attempt, from the name lookup to the daemon's hello. With `wait`, attempts
    are repeated for that many seconds, for a board that is still booting.
    """
    __tracebackhide__ = True
    connector = Connector(url, common.seconds("timeout", timeout))
    give_up = time.monotonic() + common.seconds("wait", wait)
    while True:
        try:
            connector.reconnect(math.inf)
            return Board(connector, {})
        except (_errors.TransportError, _errors.Overloaded) as error:
            if time.monotonic() >= give_up:
                raise error.with_traceback(None) from None
        time.sleep(RETRY_SECONDS)


class Connector:
    """Keeps the one live link that a Board and its views use."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url = url
        self.link: Link | None = None
        self.lock = threading.RLock()
        self._address = Address.parse(url)
        self._timeout = timeout
        self._closed = False
        _connectors.add(self)

    def reconnect(self, call_timeout: float) -> Link:
        timeout = min(self._timeout, call_timeout + common.GRACE_SECONDS)
        deadline = time.monotonic() + timeout
        lock = self.lock
        try:
            if not lock.acquire(timeout=min(timeout, threading.TIMEOUT_MAX)):
                raise cannot_connect(self.url, f"no answer within {timeout:.3g} s")
            link = self.link
            if not self._closed and (link is None or not link.is_usable()):
                link = self.link = self._open(deadline, timeout)
            if self._closed or link is None:
                self.close()
                raise _errors.TransportError(f"cannot call {self.url}: {common.CLOSED}")
            return link
        finally:
            with contextlib.suppress(RuntimeError):  # It was not acquired.
                lock.release()

    def close(self) -> None:
        self._closed = True
        link, self.link = self.link, None
        if link is not None:
            link.close(common.CLOSED)

    def _open(self, deadline: float, timeout: float) -> Link:
        try:
            link = Link(_dial(self._address, deadline), self.url)
        except OSError as error:
            raise cannot_dial(self.url, error, timeout) from None
        hello = Exchange("tw.hello")
        hello.deadline = deadline
        try:
            link.protocol.start(hello, ({"version": VERSION},), {}, {})
            step = link.advance(hello)
            while step[0] not in (RESULT, ERROR, WAIT):
                step = link.advance(hello)
            accept_hello(link.protocol, step, timeout)
            hello.close()
        except BaseException:
            link.close("the hello failed")
            raise
        return link


def _dial(address: Address, deadline: float) -> socket.socket:
    """Tries each of a host's addresses, for an equal share of the time."""
    endpoints = address.literal() or _resolve(address, deadline)
    while True:
        share = (deadline - time.monotonic()) / len(endpoints)
        family, endpoint = endpoints.pop(0)
        try:
            with contextlib.ExitStack() as on_failure:
                sock = on_failure.enter_context(new_socket(family))
                sock.settimeout(min(max(share, 0.001), 86400))
                sock.connect(endpoint)
                on_failure.pop_all()
                return sock
        except OSError:
            if not endpoints:
                raise


def _resolve(address: Address, deadline: float) -> list[Endpoint]:
    """A name lookup cannot be given a time limit, so it gets a thread that can be left behind."""
    answers: queue.SimpleQueue[list[Endpoint] | str] = queue.SimpleQueue()

    def look_up() -> None:
        try:
            answers.put(address.resolve())
        except OSError as error:
            answers.put(reason_of(error))

    threading.Thread(target=look_up, name="tracewire name lookup", daemon=True).start()
    try:
        answer = answers.get(timeout=min(max(deadline - time.monotonic(), 0), 86400))
    except queue.Empty:
        answer = "the name server did not answer in time"
    if isinstance(answer, str):
        raise OSError(answer)
    return answer


_connectors: weakref.WeakSet[Connector] = weakref.WeakSet()


def _renew_locks() -> None:
    for connector in _connectors:  # The thread that held one may not exist in the child.
        connector.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
