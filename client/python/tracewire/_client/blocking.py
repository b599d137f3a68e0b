"""The blocking client: `Board`."""

from __future__ import annotations

import math
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from . import common
from .exchange import CALLBACK, ERROR, ITEM, OUTPUT, RESULT, WAIT, Exchange, Request, Step
from .link import Link
from .proxies import Description, well_formed

if TYPE_CHECKING:
    from .connector import Connector


class Board(common.BoardBase):
    """A connection to a daemon, made by `connect`. Threads may share it.

    `board.sensor.read(9)` and `board["sensor"].read(9)` mean `board.call("sensor.read", 9)`.
    """

    __module__ = "tracewire"
    _connector: Connector

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function, and gives its result or raises what it raised."""
        __tracebackhide__ = True
        options = self._options
        link = self._connector.link
        if link is None or not link.is_usable():
            link = self._connector.reconnect(options.get("timeout", math.inf))
        call = Exchange(name)
        try:
            common.begin(call, link.protocol, args, kwargs, options)
            kind, value = link.advance(call)
            if kind != RESULT or options:
                kind, value = _attend(link, call, options, kind, value, items=False)
        finally:
            if call.id >= 0:
                link.finish(call)
        if kind == RESULT:
            return value
        context = value.__context__
        try:
            raise value
        finally:
            common.restore_context(value, context)
            del value, context  # The traceback holds this frame.

    def stream(self, name: str, /, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        """Iterates over a generator's items. Leaving the loop stops the handler."""
        __tracebackhide__ = True
        options = {**self._options, "stream": True}
        link = self._connector.link
        if link is None or not link.is_usable():
            link = self._connector.reconnect(options.get("timeout", math.inf))
        call = Exchange(name)
        try:
            common.begin(call, link.protocol, args, kwargs, options)
            while True:
                kind, value = _attend(link, call, options, *link.advance(call), items=True)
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

    def functions(self) -> list[dict[str, Any]]:
        """Describes each function: its `name`, `signature`, `doc`, `parameters` and `returns`."""
        return well_formed(self.call("tw.functions"))

    def close(self) -> None:
        """Ends the connection for good, for every view of it. Open calls are cancelled."""
        self._connector.close()

    def __enter__(self) -> Board:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fetch_descriptions(self) -> list[Description]:
        return self.options(timeout=common.DESCRIBE_SECONDS).functions()


def _attend(
    link: Link, call: Exchange, options: dict[str, Any], kind: int, value: Any, *, items: bool
) -> Step:
    """Shows output and runs callbacks, from the given step to the next item or the end."""
    while True:
        if kind == OUTPUT:
            if "output" in options:
                common.show(*value)
        elif kind == CALLBACK:
            _run_callback(call, value)
        elif kind == WAIT:
            return ERROR, common.overdue(call, options["timeout"])
        elif kind != ITEM:
            if "output" in options:
                common.show_rest(call)
            return kind, value
        elif items:
            return kind, value
        kind, value = link.advance(call)


def _run_callback(call: Exchange, request: Request) -> None:
    since = time.monotonic()
    token = common.serving.set((call.protocol, request.id))
    try:
        result = request.function(*request.args, **request.kwargs)
    except Exception as error:
        call.answer_error(request, error)
    else:
        call.answer(request, result)
    finally:
        common.serving.reset(token)
    common.excuse(call, since)
