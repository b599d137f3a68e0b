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
from typing import TYPE_CHECKING

from .. import _errors
from . import common
from .address import Address, Endpoint, SshAddress, new_socket, reason_of
from .blocking import Board
from .connector_common import (
    HANDSHAKE_BYTES,
    Greeting,
    cannot_connect,
    cannot_dial,
    check_token,
    new_session,
    pause_before_retry,
    time_left,
)
from .credential import Token
from .exchange import ERROR, RESULT, WAIT
from .link import Link
from .secure_links import SshLink, TlsLink
from .target import Target

if TYPE_CHECKING:
    from .tls import Session


def connect(
    url: str,
    timeout: float | None = 10,
    wait: float | None = 0,
    *,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    workspace: str | None = None,
) -> Board:
    """Connects to a daemon, by its URL or by the name that `tracewire login` gave it.

    A URL is `tcp://HOST:PORT`, `tls://HOST:PORT`, `ssh://USER@HOST` or `unix:///PATH`.

    `timeout` bounds one attempt, from the name lookup to the daemon's hello. With `wait`, attempts
    are repeated for that many seconds, for a board that is still booting.

    `token` defaults to the login's, and then to `TRACEWIRE_TOKEN`. Over TLS it also identifies the
    daemon, unless `ca` names a file of certificates to check it against. With `workspace`, files
    stay on the board under that name after the connection has ended.
    """
    __tracebackhide__ = True
    secret = Token.of(token)
    del token  # A traceback may be shown with its locals.
    target = Target(url, secret, ca, workspace)
    return connect_to(target, common.seconds("timeout", timeout), common.seconds("wait", wait))


def connect_to(target: Target, timeout: float, wait: float = 0) -> Board:
    __tracebackhide__ = True
    connector = Connector(target, timeout)
    give_up = time.monotonic() + wait
    while True:
        try:
            connector.reconnect(math.inf)
            return Board(connector, {})
        except (_errors.TransportError, _errors.RemoteError) as error:
            pause = pause_before_retry(target, error, give_up)
            if pause is None:
                raise error.with_traceback(None) from None
        time.sleep(pause)


class Connector:
    """Keeps the one live link that a Board and its views use."""

    def __init__(self, target: Target, timeout: float) -> None:
        self.url = target.url
        self.link: Link | None = None
        self.lock = threading.RLock()
        self._target = target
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
        target = self._target
        check_token(target)
        try:
            link = _new_link(target, deadline)
        except OSError as error:
            raise cannot_dial(self.url, error, timeout) from None
        greet(link, target, deadline, timeout)
        return link


def _new_link(target: Target, deadline: float) -> Link:
    address = target.address
    if isinstance(address, SshAddress):
        return through_ssh(address, target.url)
    sock = dial(resolve(address, deadline), deadline)
    if target.scheme == "tls":
        return TlsLink(sock, target.url, shake_hands(sock, target, deadline))
    return Link(sock, target.url)


def through_ssh(address: SshAddress, url: str) -> SshLink:
    from .ssh import Ssh

    return SshLink(Ssh(address), url)


def dial(endpoints: list[Endpoint], deadline: float) -> socket.socket:
    """Tries each of a host's addresses, for an equal share of the time."""
    while True:
        share = time_left(deadline, len(endpoints))
        (family, endpoint), *endpoints = endpoints
        try:
            with contextlib.ExitStack() as on_failure:
                sock = on_failure.enter_context(new_socket(family))
                sock.settimeout(share)
                sock.connect(endpoint)
                on_failure.pop_all()
                return sock
        except OSError:
            if not endpoints:
                raise


def shake_hands(sock: socket.socket, target: Target, deadline: float) -> Session:
    """Starts TLS and checks the certificate. Closes the socket if that fails."""
    try:
        session, data = new_session(target), None
        while True:
            answer, done = session.shake(data)
            sock.settimeout(time_left(deadline))
            sock.sendall(answer)
            if done:
                return session
            data = sock.recv(HANDSHAKE_BYTES)
            if time.monotonic() > deadline:
                raise TimeoutError
    except BaseException:
        sock.close()
        raise


def greet(link: Link, target: Target, deadline: float, timeout: float) -> Greeting:
    """Says hello. Closes the link if that fails."""
    try:
        ssh = link.ssh if isinstance(link, SshLink) else None
        greeting = Greeting(target, link.protocol, link.socket, ssh)
        while True:
            hello = greeting.say(deadline)
            step = link.advance(hello)
            while step[0] not in (RESULT, ERROR, WAIT):
                step = link.advance(hello)
            if greeting.hear(step, timeout):
                return greeting
    except BaseException:
        link.close("the hello failed")
        raise


def resolve(address: Address, deadline: float) -> list[Endpoint]:
    """A name lookup cannot be given a time limit, so it gets a thread that can be left behind."""
    if literal := address.literal():
        return literal
    answers: queue.SimpleQueue[list[Endpoint] | str] = queue.SimpleQueue()

    def look_up() -> None:
        try:
            answers.put(address.resolve())
        except OSError as error:
            answers.put(reason_of(error))

    threading.Thread(target=look_up, name="tracewire name lookup", daemon=True).start()
    try:
        answer = answers.get(timeout=time_left(deadline))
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
