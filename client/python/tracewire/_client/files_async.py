"""Runs a job of `files` for the asyncio Board. Its steps use the disk, so they run on a thread."""

from __future__ import annotations

import asyncio
import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _errors
from . import common, files
from .async_board import Board, _attend
from .exchange import RESULT, Exchange

T = TypeVar("T")


async def run(board: Board, job: files.Job[T]) -> T:
    __tracebackhide__ = True
    link = await board._connector.link(board._options.get("timeout", math.inf))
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
            kind, value = RESULT, None
            if isinstance(step, tuple):
                calls.append(Exchange(step[0]))
                common.begin(calls[-1], link.protocol, step[1:], {}, session.options)
                link.flush()
            elif step == files.ANSWER:
                kind, value = await _attend(link, calls[0], session.options, items=False)
                link.finish(calls.popleft())
            if kind != RESULT:
                session.fail(value)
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
