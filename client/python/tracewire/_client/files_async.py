"""Runs a job of `files` for the asyncio Board. Its steps use the disk, so they run on a thread."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .. import _errors
from . import common, files
from .async_board import Board
from .async_link import AsyncLink
from .exchange import Exchange

T = TypeVar("T")


async def run(board: Board, job: files.Job[T]) -> T:
    __tracebackhide__ = True
    link = cast(AsyncLink, await board._connect())
    session = files.Session(board, link.protocol)
    steps = job(session)
    calls: deque[Exchange] = deque()
    stepping = threading.Lock()  # A cancel does not stop the step that is running.

    def resume(how: Callable[..., Any], *value: object) -> tuple[bool, Any]:
        with stepping:
            try:
                return False, how(*value)
            except StopIteration as end:
                return True, end.value

    ended = False
    try:
        ended, step = await asyncio.to_thread(resume, steps.send, None)
        while not ended:
            value = None
            if isinstance(step, tuple):
                calls.append(Exchange(step[0]))
                common.begin(calls[-1], link.protocol, step[1:], {}, session.options)
                link.flush()
            elif step == files.ANSWER:
                outcome = await board._attend(link, calls[0], session.options)
                link.finish(calls.popleft())
                value = session.result_of(*outcome)
            ended, step = await asyncio.to_thread(resume, steps.send, value)
        result: T = step
        return result
    finally:
        for call in calls:
            link.finish(call)
        if not ended:
            await asyncio.to_thread(resume, steps.close)
        if session.handle is not None and link.protocol.lost is None:
            with contextlib.suppress(_errors.RemoteError, _errors.TransportError):
                impatient = board.options(timeout=files.END_SECONDS)
                await impatient.call("tw.transfer_end", session.handle)
