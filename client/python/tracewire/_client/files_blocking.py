"""Runs a job of `files` for the blocking Board."""

from __future__ import annotations

import contextlib
from collections import deque
from typing import TypeVar, cast

from .. import _errors
from . import common, files
from .blocking import Board, _attend
from .exchange import Exchange
from .link import Link

T = TypeVar("T")


def run(board: Board, job: files.Job[T]) -> T:
    __tracebackhide__ = True
    link = cast(Link, common.run(board._connect()))
    session = files.Session(board, link.protocol)
    steps = job(session)
    calls: deque[Exchange] = deque()
    try:
        step = next(steps)
        while True:
            value = None
            if isinstance(step, tuple):
                calls.append(Exchange(step[0]))
                common.begin(calls[-1], link.protocol, step[1:], {}, session.options)
            elif step == files.ANSWER:
                call = calls[0]
                outcome = _attend(link, call, session.options, *link.advance(call), items=False)
                link.finish(calls.popleft())
                value = session.result_of(*outcome)
            step = steps.send(value)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()
        for call in calls:
            if call.id >= 0:
                link.finish(call)
        if session.handle is not None and link.protocol.lost is None:
            with contextlib.suppress(_errors.RemoteError, _errors.TransportError):
                board.options(timeout=files.END_SECONDS).call("tw.transfer_end", session.handle)
