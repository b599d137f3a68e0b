"""The asyncio client: `Board`."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
import time
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import common, instruments, modules, refs
from .async_link import AsyncLink
from .board import BoardBase, Name
from .exchange import CALLBACK, ERROR, ITEM, OUTPUT, RESULT, WAIT, Exchange, Request, Step
from .handles import UnexpectedRef
from .measurement import Measurement, measure
from .modules import Module
from .passage import Passage, perform, site
from .proxies import Description, well_formed
from .refs import AsyncRef
from .reservations import AsyncReservation

if TYPE_CHECKING:
    from .connector_async import Connector
    from .files import Job
    from .files_local import StrPath

_T = TypeVar("_T")


class Board(BoardBase):
    """A connection to a daemon, made by `tracewire.aio.connect`. Tasks may share it.

    Each event loop that uses it gets a connection of its own.
    """

    __module__ = "tracewire.aio"
    _connector: Connector

    async def call(self, name: Name, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function, and gives its result or raises what it raised."""
        __tracebackhide__ = True
        options = self._options
        kind = WAIT
        if self._shared.is_plain and type(name) is str and "debug" not in options:
            link = await self._connector.link(options.get("timeout", math.inf))
            call = Exchange(name)
            try:
                common.begin(call, link.protocol, args, kwargs, options)
                kind, value = await _attend(link, call, options, items=False)
            except UnexpectedRef:
                pass
            finally:
                link.finish(call)
        if kind == WAIT:
            kind, value = await perform(self, name, args, kwargs, options)
        if kind == RESULT:
            return value
        context = value.__context__
        try:
            raise value
        finally:
            common.restore_context(value, context)
            del value, context  # The traceback holds this frame.

    async def stream(self, name: Name, /, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        """Iterates over a generator's items. Leaving the loop stops the handler."""
        __tracebackhide__ = True
        with Passage(self, name, {**self._options, "stream": True}) as passage:
            await passage.prepare(args, kwargs)
            await passage.start(args, kwargs)
            link, call, options = cast(AsyncLink, passage.link), passage.call, passage.options
            while True:
                kind, value = await _attend(link, call, options, items=True)
                if kind != ITEM:
                    break
                since = time.monotonic()
                yield value
                del value
                common.excuse(call, since)
            kind, value = passage.conclude(kind, value)
        if kind == ERROR:
            context = value.__context__
            try:
                raise value
            finally:
                common.restore_context(value, context)
                del value, context

    def submit(self, name: Name, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, AsyncRef]:
        """Awaited, it starts a call and gives its Ref. It waits only for room to send."""
        return refs.submit(self, AsyncRef(self), name, args, kwargs, site())

    def put(self, value: object) -> Coroutine[Any, Any, AsyncRef]:
        """Awaited, it sends a value to the board and gives its Ref."""
        return refs.put(self, AsyncRef(self), value, "put")

    async def wait_all(self, timeout: float | None = None) -> None:
        """Waits for every submitted call, and raises the earliest failure not yet reported.

        The other unreported failures are its `others`.
        """
        __tracebackhide__ = True
        common.unwrap(*await refs.wait_all(self, timeout))

    async def upload(self, local: StrPath, remote: str | None = None) -> str:
        """Copies a file or folder into the workspace, and gives its name there."""
        __tracebackhide__ = True
        from . import files

        return await self._run(files.upload(local, remote))

    async def download(self, remote: str, local: StrPath) -> None:
        """Copies a file or folder from the workspace."""
        __tracebackhide__ = True
        from . import files

        await self._run(files.download(remote, local))

    async def listdir(self, remote: str = "") -> list[str]:
        """The names in a folder of the workspace, sorted."""
        __tracebackhide__ = True
        from . import files

        return await self._run(files.listdir(remote))

    async def remove(self, remote: str) -> None:
        """Removes a file or a whole folder from the workspace."""
        __tracebackhide__ = True
        from . import files

        await self._run(files.remove(remote))

    async def deploy(self, local: StrPath, name: str | None = None) -> dict[str, Any]:
        """Installs a lasting service. Gives its `service`, `version` and `functions`."""
        __tracebackhide__ = True
        from . import files

        return await self._run(files.deploy(local, name))

    async def undeploy(self, name: str) -> None:
        """Stops a deployed service and removes its versions."""
        __tracebackhide__ = True
        from . import files

        await self._run(files.undeploy(name))

    async def rollback(self, name: str) -> dict[str, Any]:
        """Goes back to the version of a deployed service that served before."""
        __tracebackhide__ = True
        from . import files

        return await self._run(files.rollback(name))

    async def load_module(self, remote: StrPath) -> Module:
        """Loads an uploaded file or package for this connection alone."""
        __tracebackhide__ = True
        module: Module = common.unwrap(*await modules.load(self, remote))
        return module

    async def time(
        self,
        name: Name,
        /,
        *args: Any,
        number: int | None = None,
        repeat: int | None = None,
        min_repeat_ms: float | None = None,
        warmup: int | None = None,
        cooldown_ms: float | None = None,
        flush_cache: bool | None = None,
        kwargs: dict[str, Any] | None = None,
        **keywords: Any,
    ) -> Measurement:
        """Times a function on the board. Its keywords with a setting's name go in `kwargs`."""
        __tracebackhide__ = True
        settings = (number, repeat, min_repeat_ms, warmup, cooldown_ms, flush_cache)
        work = measure(self, name, args, keywords, kwargs, settings)
        measurement: Measurement = common.unwrap(*await work)
        return measurement

    def reserve(
        self, label: str | None = None, limit: float | None = None, timeout: float | None = None
    ) -> AbstractAsyncContextManager[Board]:
        """Sole use of the board, for at most `limit` seconds. Waits for up to `timeout`."""
        return AsyncReservation(self, label, limit, timeout)

    async def reservation(self) -> dict[str, Any]:
        """Who has reserved the board (`holder`), and who waits for it (`queue`)."""
        __tracebackhide__ = True
        state: dict[str, Any] = await self._own("tw.reservation")
        return state

    async def info(self) -> dict[str, Any]:
        """The board's architecture, CPU, memory, Python and versions."""
        __tracebackhide__ = True
        info: dict[str, Any] = await self._own("tw.info")
        return info

    async def functions(self) -> list[dict[str, Any]]:
        """Describes each function: its `name`, `signature`, `doc`, `parameters` and `returns`."""
        return well_formed(await self.call("tw.functions"))

    async def close(self) -> None:
        """Ends the connection for good, for every view of it. Open calls are cancelled."""
        await self._close(None)

    async def __aenter__(self) -> Board:
        return self

    async def __aexit__(self, _: object, passing: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        try:
            common.unwrap(*await refs.leave(self, passing))
        except BaseException as error:
            await self._close(error)
            raise
        await self._close(passing)

    async def _close(self, passing: BaseException | None) -> None:
        try:
            instruments.leave(self, self._shared.layers, passing)
        finally:
            await self._connector.close()

    def _fetch_descriptions(self) -> list[Description]:
        with self._connector.connect_blocking(common.DESCRIBE_SECONDS) as board:
            return board._fetch_descriptions()

    async def _run(self, job: Job[_T]) -> _T:
        __tracebackhide__ = True
        from .files_async import run  # It uses this module.

        return await run(self, job)

    def _lane(self) -> common.Lane:
        try:
            return os.getpid(), asyncio.get_running_loop()
        except RuntimeError:  # Instruments may be set from outside a loop.
            return os.getpid(), None

    async def _finish(self, work: Coroutine[Any, Any, Step]) -> Any:
        __tracebackhide__ = True
        return common.unwrap(*await work)

    async def _any_link(self) -> AsyncLink:
        return await self._connector.link(self._options.get("timeout", math.inf))

    async def _is_usable(self, link: AsyncLink) -> bool:
        return link.is_fresh() or await link.is_usable()

    async def _advance(self, link: AsyncLink, call: Exchange) -> Step:
        return await link.advance(call)

    async def _attend(self, link: AsyncLink, call: Exchange, options: dict[str, Any]) -> Step:
        return await _attend(link, call, options, items=False)

    async def _pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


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
