"""Refs: values that stay on the board, the calls that make them, and waiting for those."""

from __future__ import annotations

import functools
import math
import os
import sys
import time
from collections.abc import Awaitable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _errors
from . import common, debugging
from .book import Book, Job
from .exchange import ERROR, RESULT, Exchange, Step
from .handles import Handle
from .passage import Passage, perform, site
from .shared import Home
from .submission import Submission

if TYPE_CHECKING:
    from .board import BoardBase
    from .common import AnyLink

_VALUE = "tw.value"
_MAX_OTHERS_SHOWN = 10
_HANDED_OVER = Exchange("")  # Stands in a Passage for a call that has become the book's.

_Ref = TypeVar("_Ref", bound="RefBase")


class RefBase(Handle):
    __slots__ = ("__weakref__", "_board", "_book", "_maker", "_writer")
    _book: Book
    _maker: Job  # The call whose result this is.
    _writer: Job  # The last that was submitted to write it.

    def __init__(self, board: BoardBase) -> None:
        self._board = board

    def __del__(self) -> None:
        if hasattr(self, "_writer") and self._protocol.lost is None and not sys.is_finalizing():
            self._book.drop(self._number)

    def __repr__(self) -> str:
        made_by = f" from {self._maker.name}" if hasattr(self, "_maker") else ""
        return f"<tracewire.Ref {getattr(self, '_number', 0)}{made_by} on {self._board.url}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Ref cannot be pickled, as it belongs to one connection; use its result")

    def __copy__(self: _Ref) -> _Ref:
        return self

    def __deepcopy__(self: _Ref, _: object) -> _Ref:
        return self

    def _home(self) -> Home:
        return Home(self._board._shared, self._book.link, "this Ref")

    async def _result(self, timeout: float | None) -> Step:
        __tracebackhide__ = True
        board, book, writer = self._board, self._book, self._writer
        if timeout is not None and (step := await self._reach(timeout))[0] == ERROR:
            return step
        if not await board._is_usable(book.link):
            return await self._wait(None)
        # The request follows the writer's without waiting for it, which saves a round trip.
        limits = [each for each in (timeout, writer.timeout) if each not in (None, math.inf)]
        options = {"timeout": min(limits) + common.GRACE_SECONDS} if limits else {}
        kind, value = await perform(board, _VALUE, (self,), {}, options, home=self._home())
        if kind == RESULT and (found := book.report(writer.origin)):
            return ERROR, found[1]  # The call ran, but a hook failed after it.
        if kind == RESULT and writer is self._maker and writer.hook_error is not None:
            return ERROR, writer.hook_error
        return kind, value

    async def _wait(self, timeout: float | None) -> Step:
        writer = self._writer
        if (step := await self._reach(timeout))[0] == ERROR:
            return step
        if found := self._book.report(writer.origin):
            return ERROR, found[1]
        return step if self._protocol.lost is None else (ERROR, self._home().lost())

    async def _reach(self, timeout: float | None) -> Step:
        """Waits for the last writer's end, whatever that is."""
        deadline = _deadline(timeout)
        board, book, writer = self._board, self._book, self._writer
        is_usable = await board._is_usable(book.link)
        if book.lane[0] != os.getpid() or not (is_usable or self._protocol.lost):
            return ERROR, self._home().lost()
        if is_usable and book.lane != board._lane():
            return ERROR, self._home().foreign()
        if not await book.wait(board, writer, deadline):
            return ERROR, _still_running(writer, timeout)
        return RESULT, None


class Ref(RefBase):
    """A value on the board, made by `submit` or `put`. It can be an argument of later calls.

    The value is freed when the Ref is dropped.
    """

    __module__ = "tracewire"
    __slots__ = ()

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the value and fetches it, or raises the failure that reached it."""
        __tracebackhide__ = True
        return common.unwrap(*common.run(self._result(timeout)))

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the value, and raises its failure unless that has been reported."""
        __tracebackhide__ = True
        common.unwrap(*common.run(self._wait(timeout)))

    def cancel(self) -> None:
        """Gives up the call that makes the value, unless it has ended."""
        self._book.cancel(self._maker)

    def reset(self, value: object) -> None:
        """Gives the Ref a new value for later calls, which makes a failed one usable again."""
        __tracebackhide__ = True
        common.run(put(self._board, self, value, "reset"))


class _Done:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class AsyncRef(RefBase):
    """The Ref of an asyncio Board. `result`, `wait` and `reset` are awaited."""

    __module__ = "tracewire.aio"
    __qualname__ = "Ref"
    __slots__ = ()

    async def result(self, timeout: float | None = None) -> Any:
        """Waits for the value and fetches it, or raises the failure that reached it."""
        __tracebackhide__ = True
        return common.unwrap(*await self._result(timeout))

    async def wait(self, timeout: float | None = None) -> None:
        """Waits for the value, and raises its failure unless that has been reported."""
        __tracebackhide__ = True
        common.unwrap(*await self._wait(timeout))

    def cancel(self) -> Awaitable[None]:
        """Gives up the call that makes the value. It acts at once, awaited or not."""
        self._book.cancel(self._maker)
        return _Done()

    async def reset(self, value: object) -> None:
        """Gives the Ref a new value for later calls, which makes a failed one usable again."""
        __tracebackhide__ = True
        await put(self._board, self, value, "reset")


async def submit(
    board: BoardBase,
    ref: _Ref,
    target: object,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    where: str,
    label: str = "",
) -> _Ref:
    """Sends a call whose result is to be `ref`, which is new or is being reset."""
    __tracebackhide__ = True
    is_new = not hasattr(ref, "_book")
    options = {**board._options, "ref": 0, "site": where}
    with Passage(board, target, options, None if is_new else ref._home(), Submission) as passage:
        await passage.prepare(args, kwargs)
        link, call = passage.link, passage.call
        assert isinstance(call, Submission) and call.refs is not None
        book = board._shared.book(link, board._lane())
        if is_new:
            ref._book, ref._protocol, ref._number = book, link.protocol, next(book.numbers)
        options = common.with_parent(link.protocol, {**passage.options, "ref": ref._number})
        if kwargs or not call.prepare_flat(link.protocol, args, options, call.refs):
            call.refs.changed.clear()
            call.size = link.protocol.prepare(call, args, kwargs, options, label)
        call.numbers = (ref._number, *call.refs.named)
        call.name = label or call.name
        if "debug" in options:
            call.kept = debugging.whereabouts(board, link, call.name)
        if passage.hooks is not None:
            call.conclude = functools.partial(passage.hooks.conclude, call)
        book.collect()
        written = [ref, *call.refs.changed.values()]
        try:
            while (job := book.launch(call, options.get("timeout"), written)) is None:
                await book.room(board, call.size, submitting=True)
            ref._maker = job
            await book.send(board, job)
            call.refs = None
            passage.call = _HANDED_OVER
        except BaseException as error:
            book.abandon(call, error)
            raise
    return ref


def put(board: BoardBase, ref: _Ref, value: object, label: str) -> Coroutine[Any, Any, _Ref]:
    return submit(board, ref, _VALUE, (value,), {}, site(), label)


async def settle(
    board: BoardBase, link: AnyLink | None = None, timeout: float | None = None
) -> Step:
    """Waits for all that has been submitted, or all on one link. Reports nothing."""
    deadline = _deadline(timeout)
    for book in board._shared.books_of(board._lane()):
        if link is None or book.link is link:
            for job in list(book.pending.values()):
                if not await book.wait(board, job, deadline):
                    return ERROR, _still_running(job, timeout)
    return RESULT, None


async def wait_all(board: BoardBase, timeout: float | None) -> Step:
    step = await settle(board, timeout=timeout)
    error = unreported(board) if step[0] == RESULT else None
    return step if error is None else (ERROR, error)


def unreported(board: BoardBase) -> BaseException | None:
    """The earliest failure that nobody has been told of, with the rest as `others`."""
    found = [each for book in board._shared.books_of(board._lane()) for each in book.report_all()]
    if not found:
        return None
    first, *others = [error for _, error in sorted(found, key=lambda each: each[0])]
    vars(first)["others"] = others
    if others:
        lines = [f"  {_summary(error)}" for error in others[:_MAX_OTHERS_SHOWN]]
        heading = f"{len(others)} more submitted call{'s' * (len(others) > 1)} failed (.others):"
        _errors.add_note(first, "\n".join([heading, *lines]))
    return first


async def leave(board: BoardBase, passing: BaseException | None) -> Step:
    """What leaving a Board's `with` does before it closes. Ctrl-C and cancelling do not wait."""
    if passing is None or isinstance(passing, (Exception, SystemExit)):
        await settle(board)
    error = unreported(board)
    if error is None:
        return RESULT, None
    if passing is None:
        return ERROR, error
    for each in [error, *vars(error)["others"]]:
        note = _errors.attach(passing, "a submitted call failed too", each)
        if isinstance(passing, SystemExit):  # Python prints none of its notes.
            common.show(2, note + "\n")
    return RESULT, None


def _summary(error: BaseException) -> str:
    kind = getattr(error, "error_frame", {}).get("kind", type(error).__name__)
    return _errors.one_line(f"{kind}: {error}"[:200])


def _deadline(timeout: float | None) -> float | None:
    limit = common.seconds("timeout", timeout)
    return None if limit == math.inf else time.monotonic() + limit


def _still_running(job: Job, timeout: float | None) -> BaseException:
    error = _errors.DeadlineExceeded(f"{job.name} has not ended within {timeout:g} s; it goes on")
    error.timeout = timeout
    return error
