"""The asyncio client: `Board`."""

from __future__ import annotations

import inspect
import math
import time
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from . import common
from .async_link import AsyncLink
from .exchange import CALLBACK, ERROR, ITEM, OUTPUT, RESULT, WAIT, Exchange, Request, Step
from .proxies import Description, well_formed

if TYPE_CHECKING:
    from .connector_async import Connector


class Board(common.BoardBase):
    """A connection to a daemon, made by `tracewire.aio.connect`. Tasks may share it.

    Each event loop that uses it gets a connection of its own.
    """

    __module__ = "tracewire.aio"
    _connector: Connector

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
        with self._connector.connect_blocking(common.DESCRIBE_SECONDS) as board:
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
