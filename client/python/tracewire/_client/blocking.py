"""The blocking client: `Board`."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Coroutine, Generator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import common, instruments, modules, refs
from .board import BoardBase, Name
from .exchange import CALLBACK, ERROR, ITEM, OUTPUT, RESULT, WAIT, Exchange, Step
from .handles import UnexpectedRef
from .link import Link
from .measurement import Measurement, measure
from .modules import Module
from .passage import Passage, perform, site
from .proxies import Description, well_formed
from .refs import Ref
from .reservations import BlockingReservation

if TYPE_CHECKING:
    from .connector import Connector
    from .files import Job
    from .files_local import StrPath

_T = TypeVar("_T")


class Board(BoardBase):
    """A connection to a daemon, made by `connect`. Threads may share it.

    `board.sensor.read(9)` and `board["sensor"].read(9)` mean `board.call("sensor.read", 9)`.
    """

    __module__ = "tracewire"
    _connector: Connector

    def call(self, name: Name, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function, and gives its result or raises what it raised."""
        __tracebackhide__ = True
        options = self._options
        kind = WAIT
        if self._shared.is_plain and type(name) is str and "debug" not in options:
            link = self._connector.link
            if link is None or not link.is_usable():
                link = self._connector.reconnect(options.get("timeout", math.inf))
            kind, value = link.call_alone(name, args, kwargs, options, _attend) or _call_plainly(
                link, name, args, kwargs, options
            )
            if kind == RESULT:
                return value
        if kind == WAIT:
            kind, value = common.run(perform(self, name, args, kwargs, options))
            if kind == RESULT:
                return value
        context = value.__context__
        try:
            raise value
        finally:
            common.restore_context(value, context)
            del value, context  # The traceback holds this frame.

    def stream(self, name: Name, /, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        """Iterates over a generator's items. Leaving the loop stops the handler."""
        __tracebackhide__ = True
        with Passage(self, name, {**self._options, "stream": True}) as passage:
            common.run(passage.prepare(args, kwargs))
            common.run(passage.start(args, kwargs))
            link, call, options = cast(Link, passage.link), passage.call, passage.options
            while True:
                kind, value = _attend(link, call, options, *link.advance(call), items=True)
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

    def submit(self, name: Name, /, *args: Any, **kwargs: Any) -> Ref:
        """Starts a call whose result stays on the board. It waits only for room to send."""
        __tracebackhide__ = True
        return common.run(refs.submit(self, Ref(self), name, args, kwargs, site()))

    def put(self, value: object) -> Ref:
        """Sends a value to the board, and gives its Ref."""
        __tracebackhide__ = True
        return common.run(refs.put(self, Ref(self), value, "put"))

    def wait_all(self, timeout: float | None = None) -> None:
        """Waits for every submitted call, and raises the earliest failure not yet reported.

        The other unreported failures are its `others`.
        """
        __tracebackhide__ = True
        common.unwrap(*common.run(refs.wait_all(self, timeout)))

    def upload(self, local: StrPath, remote: str | None = None) -> str:
        """Copies a file or folder into the workspace, and gives its name there."""
        __tracebackhide__ = True
        from . import files

        return self._run(files.upload(local, remote))

    def download(self, remote: str, local: StrPath) -> None:
        """Copies a file or folder from the workspace."""
        __tracebackhide__ = True
        from . import files

        self._run(files.download(remote, local))

    def listdir(self, remote: str = "") -> list[str]:
        """The names in a folder of the workspace, sorted."""
        __tracebackhide__ = True
        from . import files

        return self._run(files.listdir(remote))

    def remove(self, remote: str) -> None:
        """Removes a file or a whole folder from the workspace."""
        __tracebackhide__ = True
        from . import files

        self._run(files.remove(remote))

    def deploy(self, local: StrPath, name: str | None = None) -> dict[str, Any]:
        """Installs a lasting service. Gives its `service`, `version` and `functions`."""
        __tracebackhide__ = True
        from . import files

        return self._run(files.deploy(local, name))

    def undeploy(self, name: str) -> None:
        """Stops a deployed service and removes its versions."""
        __tracebackhide__ = True
        from . import files

        self._run(files.undeploy(name))

    def rollback(self, name: str) -> dict[str, Any]:
        """Goes back to the version of a deployed service that served before."""
        __tracebackhide__ = True
        from . import files

        return self._run(files.rollback(name))

    def load_module(self, remote: StrPath) -> Module:
        """Loads an uploaded file or package for this connection alone."""
        __tracebackhide__ = True
        module: Module = common.unwrap(*common.run(modules.load(self, remote)))
        return module

    def time(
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
        measurement: Measurement = common.unwrap(*common.run(work))
        return measurement

    def reserve(
        self, label: str | None = None, limit: float | None = None, timeout: float | None = None
    ) -> AbstractContextManager[Board]:
        """Sole use of the board, for at most `limit` seconds. Waits for up to `timeout`."""
        return BlockingReservation(self, label, limit, timeout)

    def reservation(self) -> dict[str, Any]:
        """Who has reserved the board (`holder`), and who waits for it (`queue`)."""
        __tracebackhide__ = True
        state: dict[str, Any] = self._own("tw.reservation")
        return state

    def info(self) -> dict[str, Any]:
        """The board's architecture, CPU, memory, Python and versions."""
        __tracebackhide__ = True
        info: dict[str, Any] = self._own("tw.info")
        return info

    def functions(self) -> list[dict[str, Any]]:
        """Describes each function: its `name`, `signature`, `doc`, `parameters` and `returns`."""
        return well_formed(self.call("tw.functions"))

    def close(self) -> None:
        """Ends the connection for good, for every view of it. Open calls are cancelled."""
        self._close(None)

    def __enter__(self) -> Board:
        return self

    def __exit__(self, _: object, passing: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        try:
            common.unwrap(*common.run(refs.leave(self, passing)))
        except BaseException as error:
            self._close(error)
            raise
        self._close(passing)

    def _close(self, passing: BaseException | None) -> None:
        try:
            instruments.leave(self, self._shared.layers, passing)
        finally:
            self._connector.close()

    def _fetch_descriptions(self) -> list[Description]:
        return self.options(timeout=common.DESCRIBE_SECONDS).functions()

    def _run(self, job: Job[_T]) -> _T:
        __tracebackhide__ = True
        from .files_blocking import run  # It uses this module.

        return run(self, job)

    def _lane(self) -> common.Lane:
        return os.getpid(), None

    def _finish(self, work: Coroutine[Any, Any, Step]) -> Any:
        __tracebackhide__ = True
        return common.unwrap(*common.run(work))

    async def _any_link(self) -> Link:
        link = self._connector.link
        if link is None or not link.is_usable():
            link = self._connector.reconnect(self._options.get("timeout", math.inf))
        return link

    async def _is_usable(self, link: Link) -> bool:
        return link.is_usable()

    async def _advance(self, link: Link, call: Exchange) -> Step:
        return link.advance(call)

    async def _attend(self, link: Link, call: Exchange, options: dict[str, Any]) -> Step:
        return _attend(link, call, options, *link.advance(call), items=False)

    async def _pause(self, seconds: float) -> None:
        time.sleep(seconds)


def _call_plainly(
    link: Link, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]
) -> Step:
    """Gives the call's last step; or WAIT, with nothing sent, if a ref is among its arguments."""
    call = Exchange(name)
    try:
        common.begin(call, link.protocol, args, kwargs, options)
        step = link.advance(call)
        if step[0] != RESULT or options:
            step = _attend(link, call, options, *step, items=False)
        return step
    except UnexpectedRef:
        return WAIT, None
    finally:
        if call.id >= 0:
            link.finish(call)


def _attend(
    link: Link, call: Exchange, options: dict[str, Any], kind: int, value: Any, *, items: bool
) -> Step:
    """Shows output and runs callbacks, from the given step to the next item or the end."""
    while True:
        if kind == OUTPUT:
            if "output" in options:
                common.show(*value)
        elif kind == CALLBACK:
            common.run_callback(call, value)
        elif kind == WAIT:
            return ERROR, common.overdue(call, options["timeout"])
        elif kind != ITEM:
            if "output" in options:
                common.show_rest(call)
            return kind, value
        elif items:
            return kind, value
        kind, value = link.advance(call)
