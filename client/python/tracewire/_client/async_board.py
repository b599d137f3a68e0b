"""The asyncio client: `connect` and `Board`."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import math
import os
import time
from collections.abc import AsyncGenerator, Coroutine, Generator
from typing import Any

from .. import _errors
from . import common
from .address import Address
from .async_link import AsyncLink, dial
from .exchange import CALLBACK, ERROR, ITEM, OUTPUT, RESULT, WAIT, Exchange, Request, Step
from .protocol import VERSION
from .proxies import Description, well_formed


def connect(url: str, timeout: float | None = 10, wait: float | None = 0) -> Connecting:
    """Connects as `tracewire.connect` does. Use it with `await` or with `async with`."""
    connector = _Connector(url, common.seconds("timeout", timeout))
    return Connecting(_connect(connector, common.seconds("wait", wait)))


async def _connect(connector: _Connector, wait: float) -> Board:
    __tracebackhide__ = True
    give_up = time.monotonic() + wait
    while True:
        try:
            await connector.link(math.inf)
            return Board(connector, {})
        except (_errors.TransportError, _errors.Overloaded) as error:
            if time.monotonic() >= give_up:
                raise error.with_traceback(None) from None
        await asyncio.sleep(common.RETRY_SECONDS)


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


class Board(common.BoardBase):
    """A connection to a daemon, made by `tracewire.aio.connect`. Tasks may share it.

    Each event loop that uses it gets a connection of its own.
    """

    __module__ = "tracewire.aio"
    _connector: _Connector

    async def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function, and gives its result or raises what it raised."""
        __tracebackhide__ = True
        options = self._options
        link = await self._connector.link(options.get("timeout", math.inf))
        call = Exchange(name)
        try:
            common.begin(call, link.protocol, args, kwargs, options)
            kind, value = await _attend(link, call, options, items=False)
        finally:
            link.finish(call)
        if kind == RESULT:
            return value
        context = value.__context__
        try:
            raise value
        finally:
            common.restore_context(value, context)
            del value, context  # The traceback holds this frame.

    async def stream(self, name: str, /, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        """Iterates over a generator's items. Leaving the loop stops the handler."""
        __tracebackhide__ = True
        options = {**self._options, "stream": True}
        link = await self._connector.link(options.get("timeout", math.inf))
        call = Exchange(name)
        try:
            common.begin(call, link.protocol, args, kwargs, options)
            while True:
                kind, value = await _attend(link, call, options, items=True)
                if kind != ITEM:
                    break
                since = time.monotonic()
                yield value
                del value
                common.excuse(call, since)
        finally:
            link.finish(call)
        if kind == ERROR:
            context = value.__context__
            try:
                raise value
            finally:
                common.restore_context(value, context)
                del value, context

    async def functions(self) -> list[dict[str, Any]]:
        """Describes each function: its `name`, `signature`, `doc`, `parameters` and `returns`."""
        return well_formed(await self.call("tw.functions"))

    async def close(self) -> None:
        """Ends the connection for good, for every view of it. Open calls are cancelled."""
        await self._connector.close()

    async def __aenter__(self) -> Board:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _fetch_descriptions(self) -> list[Description]:
        from .blocking import connect  # dir() and help() cannot await.

        with connect(self.url, common.DESCRIBE_SECONDS) as board:
            return board._fetch_descriptions()


async def _attend(link: AsyncLink, call: Exchange, options: dict[str, Any], *, items: bool) -> Step:
    """Shows output and runs callbacks, up to the next item or the end."""
    while True:
        kind, value = await link.advance(call)
        if kind == OUTPUT:
            if "output" in options:
                common.show(*value)
        elif kind == CALLBACK:
            await _run_callback(call, value)
        elif kind == WAIT:
            return ERROR, common.overdue(call, options["timeout"])
        elif kind != ITEM:
            if "output" in options:
                common.show_rest(call)
            return kind, value
        elif items:
            return kind, value


async def _run_callback(call: Exchange, request: Request) -> None:
    since = time.monotonic()
    outer = common.serving.get()
    common.serving.set((call.protocol, request.id))
    try:
        result = request.function(*request.args, **request.kwargs)
        if inspect.isawaitable(result):
            result = await result
    except Exception as error:
        call.answer_error(request, error)
    else:
        call.answer(request, result)
    finally:
        common.serving.set(outer)  # Not by token: a dropped task is closed in another context.
    common.excuse(call, since)


class _Connector:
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
            raise common.cannot_dial(self.url, error, timeout) from None
        hello = Exchange("tw.hello")
        hello.deadline = deadline
        try:
            link.protocol.start(hello, ({"version": VERSION},), {}, {})
            step = await link.advance(hello)
            while step[0] not in (RESULT, ERROR, WAIT):
                step = await link.advance(hello)
            common.accept_hello(link.protocol, step, timeout)
            hello.close()
        except BaseException:
            link.close("the hello failed")
            raise
        return link
