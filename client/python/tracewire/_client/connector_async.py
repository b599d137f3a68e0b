"""How the asyncio client connects, and connects again: `connect`, and what its Board calls."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Coroutine, Generator
from typing import Any

from .. import _errors
from . import blocking, common
from .address import Address
from .async_board import Board
from .async_link import AsyncLink, dial
from .connector import connect as connect_blocking
from .connector_common import RETRY_SECONDS, accept_hello, cannot_dial
from .exchange import ERROR, RESULT, WAIT, Exchange
from .protocol import VERSION


def connect(url: str, timeout: float | None = 10, wait: float | None = 0) -> Connecting:
    """Connects as `tracewire.connect` does. Use it with `await` or with `async with`."""
    connector = Connector(url, common.seconds("timeout", timeout))
    return Connecting(_connect(connector, common.seconds("wait", wait)))


async def _connect(connector: Connector, wait: float) -> Board:
    __tracebackhide__ = True
    give_up = time.monotonic() + wait
    while True:
        try:
            await connector.link(math.inf)
            return Board(connector, {})
        except (_errors.TransportError, _errors.Overloaded) as error:
            if time.monotonic() >= give_up:
                raise error.with_traceback(None) from None
        await asyncio.sleep(RETRY_SECONDS)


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

    async def __aexit__(self, *_: object) -> None:
        await self._board.close()


class Connector:
    """Keeps the live link of each loop that a Board and its views are used on."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url = url
        self._address = Address.parse(url)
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
        return connect_blocking(self.url, timeout)

    def _forget_dead_loops(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._links, self._locks = os.getpid(), {}, {}
        for loop in [loop for loop in tuple(self._locks) if loop.is_closed()]:
            self._locks.pop(loop, None)
            link = self._links.pop(loop, None)
            if link is not None:
                link.close("its event loop was closed")

    async def _open(self, deadline: float, timeout: float) -> AsyncLink:
        try:
            link = await dial(self._address, self.url, deadline)
        except (OSError, asyncio.TimeoutError) as error:
            raise cannot_dial(self.url, error, timeout) from None
        hello = Exchange("tw.hello")
        hello.deadline = deadline
        try:
            link.protocol.start(hello, ({"version": VERSION},), {}, {})
            step = await link.advance(hello)
            while step[0] not in (RESULT, ERROR, WAIT):
                step = await link.advance(hello)
            accept_hello(link.protocol, step, timeout)
            hello.close()
        except BaseException:
            link.close("the hello failed")
            raise
        return link
