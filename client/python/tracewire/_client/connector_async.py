"""How the asyncio client connects, and connects again: `connect`, and what its Board calls."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import socket
import time
from collections.abc import Coroutine, Generator
from typing import TYPE_CHECKING, Any

from .. import _errors
from . import blocking, common
from .address import Address, SshAddress, new_socket
from .async_board import Board
from .async_link import AsyncLink
from .connector import connect_to
from .connector_common import (
    HANDSHAKE_BYTES,
    Greeting,
    cannot_dial,
    check_token,
    new_session,
    pause_before_retry,
    time_left,
)
from .credential import Token
from .exchange import ERROR, RESULT, WAIT
from .secure_links_async import AsyncSshLink, AsyncTlsLink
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
) -> Connecting:
    """Connects as `tracewire.connect` does. Use it with `await` or with `async with`."""
    secret = Token.of(token)
    del token  # A traceback may be shown with its locals.
    target = Target(url, secret, ca, workspace)
    return Connecting(
        _connect(target, common.seconds("timeout", timeout), common.seconds("wait", wait))
    )


async def _connect(target: Target, timeout: float, wait: float) -> Board:
    __tracebackhide__ = True
    connector = Connector(target, timeout)
    give_up = time.monotonic() + wait
    while True:
        try:
            await connector.link(math.inf)
            return Board(connector, {})
        except (_errors.TransportError, _errors.RemoteError) as error:
            pause = pause_before_retry(target, error, give_up)
            if pause is None:
                raise error.with_traceback(None) from None
        await asyncio.sleep(pause)


class Connecting(Coroutine[Any, Any, "Board"]):
    """A coroutine that gives a Board, and also a context manager that then closes it."""

    def __init__(self, coroutine: Coroutine[Any, Any, Board]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Board]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Board:
        self._board = await self._coroutine
        return self._board

    async def __aexit__(self, *exception: Any) -> None:
        await self._board.__aexit__(*exception)


class Connector:
    """Keeps the live link of each loop that a Board and its views are used on."""

    def __init__(self, target: Target, timeout: float) -> None:
        self.url = target.url
        self._target = target
        self._timeout = timeout
        self._closed = False
        self._pid = os.getpid()
        self._links: dict[asyncio.AbstractEventLoop, AsyncLink] = {}
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    async def link(self, call_timeout: float) -> AsyncLink:
        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is not None and (link.is_fresh() or await link.is_usable()):
            return link
        timeout = min(self._timeout, call_timeout + common.GRACE_SECONDS)
        deadline = time.monotonic() + timeout
        self._forget_dead_loops()
        async with self._locks.setdefault(loop, asyncio.Lock()):
            if not self._closed and self._links.get(loop) is link:
                self._links[loop] = await self._open(deadline, timeout)
            if self._closed:
                await self.close()
                raise _errors.TransportError(f"cannot call {self.url}: {common.CLOSED}")
            return self._links[loop]

    async def close(self) -> None:
        self._closed = True
        self._forget_dead_loops()
        links, self._links = self._links, {}
        own = links.pop(asyncio.get_running_loop(), None)
        for loop, link in links.items():
            with contextlib.suppress(RuntimeError):  # Its loop has just closed.
                loop.call_soon_threadsafe(link.close, common.CLOSED)
        if own is not None:
            own.close(common.CLOSED)
            await asyncio.shield(own.closed)

    def connect_blocking(self, timeout: float) -> blocking.Board:
        """Another connection to the same daemon, for `dir()` and `help()`, which cannot await."""
        return connect_to(self._target, timeout)

    def _forget_dead_loops(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._links, self._locks = os.getpid(), {}, {}
        for loop in [loop for loop in tuple(self._locks) if loop.is_closed()]:
            self._locks.pop(loop, None)
            link = self._links.pop(loop, None)
            if link is not None:
                link.close("its event loop was closed")

    async def _open(self, deadline: float, timeout: float) -> AsyncLink:
        target = self._target
        check_token(target)
        try:
            link = await _new_link(target, deadline)
        except (OSError, asyncio.TimeoutError) as error:
            raise cannot_dial(self.url, error, timeout) from None
        ssh = link.ssh if isinstance(link, AsyncSshLink) else None
        try:
            greeting = Greeting(target, link.protocol, link.socket, ssh)
            while True:
                hello = greeting.say(deadline)
                step = await link.advance(hello)
                while step[0] not in (RESULT, ERROR, WAIT):
                    step = await link.advance(hello)
                if greeting.hear(step, timeout):
                    return link
        except BaseException as error:
            link.close("the hello failed")
            if ssh is not None and isinstance(error, Exception):
                await asyncio.shield(link.closed)
            raise


async def _new_link(target: Target, deadline: float) -> AsyncLink:
    address = target.address
    link: AsyncLink
    with contextlib.ExitStack() as on_failure:
        if isinstance(address, SshAddress):
            from .ssh import Ssh

            ssh = Ssh(address)
            on_failure.callback(ssh.stop)
            sock = on_failure.enter_context(ssh.socket)
            link = AsyncSshLink(ssh, target.url)
        else:
            sock = on_failure.enter_context(await _dial(address, deadline))
            if target.scheme == "tls":
                session = await asyncio.wait_for(_shake_hands(sock, target), time_left(deadline))
                link = AsyncTlsLink(sock, target.url, session)
            else:
                link = AsyncLink(sock, target.url)
        await asyncio.get_running_loop().create_connection(lambda: link, sock=sock)
        on_failure.pop_all()
    return link


async def _dial(address: Address, deadline: float) -> socket.socket:
    """Tries each of a host's addresses, for an equal share of the time."""
    loop = asyncio.get_running_loop()
    endpoints = address.literal() or await asyncio.wait_for(
        loop.run_in_executor(None, address.resolve), time_left(deadline)
    )
    while True:
        share = time_left(deadline, len(endpoints))
        family, endpoint = endpoints.pop(0)
        try:
            with contextlib.ExitStack() as on_failure:
                sock = on_failure.enter_context(new_socket(family))
                sock.setblocking(False)
                await asyncio.wait_for(loop.sock_connect(sock, endpoint), share)
                on_failure.pop_all()
                return sock
        except (OSError, asyncio.TimeoutError):
            if not endpoints:
                raise


async def _shake_hands(sock: socket.socket, target: Target) -> Session:
    loop = asyncio.get_running_loop()
    session, data = new_session(target), None
    while True:
        answer, done = session.shake(data)
        await loop.sock_sendall(sock, answer)
        if done:
            return session
        data = await loop.sock_recv(sock, HANDSHAKE_BYTES)
