"""Sole use of a board: waiting for the lease, renewing it, and giving it back.

A lease belongs to a connection, so blocks that nest or overlap on one Board share it.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _errors
from . import common, refs
from .encoder import pack
from .exchange import ERROR, RESULT, WAIT, Exchange, Step
from .passage import Passage, perform
from .shared import Home

if TYPE_CHECKING:
    from .board import BoardBase
    from .common import AnyLink, Lane

_RENEWALS_PER_TTL = 4
_DEFAULT_TTL_SECONDS = 10.0
_LEAST_TIMEOUT_SECONDS = 0.01  # With none at all, even a free board would be refused.
_NOTICE_SECONDS = 1.0
_SHARE_POLL_SECONDS = 0.02


class Lease:
    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.users = 0  # None while it is being taken or given back.
        self.link: AnyLink | None = None  # Set while it is held.
        self.stop_renewing: Callable[[], object] = lambda: None


class Reservation:
    """What both Boards' `reserve` share."""

    def __init__(self, board: BoardBase, label: object, limit: object, timeout: object) -> None:
        if label is not None and not isinstance(label, str):
            raise TypeError(f"label is a str or None, not {type(label).__name__}")
        self._terms: dict[str, Any] = {} if label is None else {"label": label}
        if (seconds := common.seconds("limit", limit)) == 0:
            raise ValueError("limit must be more than zero seconds")
        if seconds != math.inf:
            self._terms["limit"] = seconds
        if timeout is None:
            timeout = board._options.get("timeout")
        self._timeout = max(common.seconds("timeout", timeout), _LEAST_TIMEOUT_SECONDS)
        self._board = board
        self._leases: list[Lease] = []

    async def _enter(self) -> Step:
        __tracebackhide__ = True
        board, shared = self._board, self._board._shared
        mine = Lease(board._lane())
        give_up = time.monotonic() + self._timeout
        try:
            while True:
                with shared.lock:
                    lease = shared.leases.setdefault(mine.lane, mine)
                    if lease.users:
                        lease.users += 1
                        self._leases.append(lease)
                        return RESULT, None
                if lease is mine:
                    return await self._take(mine, give_up)
                if time.monotonic() >= give_up:
                    return ERROR, self._out_of_time()
                await board._pause(_SHARE_POLL_SECONDS)
        finally:
            if not mine.users:
                self._forget(mine)

    async def _exit(self, passing: BaseException | None) -> Step:
        __tracebackhide__ = True
        lease = self._leases.pop()
        with self._board._shared.lock:
            lease.users -= 1
            if lease.users:
                return RESULT, None
        try:
            kind, error = await self._give_back(lease, passing)
        finally:
            self._forget(lease)
        if kind == RESULT or passing is None:
            return kind, error
        if str(error) not in str(passing) and not getattr(passing, "reservation", None):
            _errors.add_note(passing, f"meanwhile, {_errors.one_line(str(error))}")
        return RESULT, None

    async def _take(self, lease: Lease, give_up: float) -> Step:
        __tracebackhide__ = True
        board = self._board
        left = max(give_up - time.monotonic(), _LEAST_TIMEOUT_SECONDS)
        with Passage(board, "tw.reserve", {} if left == math.inf else {"timeout": left}) as passage:
            await passage.prepare((), {}, "reserve()")
            is_refused = False
            try:
                await passage.start((self._terms,), {})
                kind, value = await self._wait_in_line(passage.link, passage.call)
                is_refused = kind == ERROR
                if kind == RESULT:
                    ttl = value.get("ttl") if isinstance(value, dict) else None
                    ttl = ttl if isinstance(ttl, (int, float)) and ttl > 0 else _DEFAULT_TTL_SECONDS
                    lease.link = passage.link
                    lease.stop_renewing = self._keep(
                        passage.link, min(ttl, 3600) / _RENEWALS_PER_TTL
                    )
                    board._shared.refresh()
                    self._leases.append(lease)
                    lease.users = 1
                    return RESULT, None
            finally:
                if not lease.users and not is_refused:  # The grant may be on its way.
                    passage.link.finish(passage.call)
                    _release_unheard(passage.link)
        if kind == WAIT:
            return ERROR, self._out_of_time()
        if isinstance(value, _errors.DeadlineExceeded) and (line := await self._who_holds()):
            _errors.add_note(value, line)
        return ERROR, value

    async def _wait_in_line(self, link: AnyLink, call: Exchange) -> Step:
        is_watched = threading.current_thread() is threading.main_thread() and _has_terminal()
        deadline = call.deadline
        if is_watched:
            call.deadline = min(time.monotonic() + _NOTICE_SECONDS, deadline or math.inf)
        while (step := await self._board._advance(link, call))[0] not in (RESULT, ERROR):
            if step[0] == WAIT and call.deadline == deadline:
                break
            if step[0] == WAIT:
                call.deadline = deadline
                if line := await self._who_holds():
                    common.show(2, f"tracewire: waiting: {line}\n")
        return step

    async def _who_holds(self) -> str:
        options = {"timeout": common.DESCRIBE_SECONDS}
        with contextlib.suppress(_errors.TransportError):
            _, state = await perform(self._board, "tw.reservation", (), {}, options)
            if isinstance(state, dict) and isinstance(state.get("holder"), dict):
                return f"{self._board.url} is reserved by {describe_holder(state['holder'])}"
        return ""

    async def _give_back(self, lease: Lease, passing: BaseException | None) -> Step:
        board, link = self._board, lease.link
        assert link is not None
        step: Step = WAIT, None
        try:
            if passing is None:
                await refs.settle(board, link)
            lease.stop_renewing()
            if await board._is_usable(link):
                timeout = board._options.get("timeout", math.inf)
                step = await _ask(board, link, "tw.release", timeout)
        finally:
            if step[0] == WAIT:
                _release_unheard(link)
        if link.protocol.lost == common.CLOSED:
            return RESULT, None
        if link.protocol.lost is not None and step[0] != RESULT:
            return ERROR, Home(board._shared, link, "the reservation").lost()
        return (RESULT, None) if step[0] == WAIT else step

    def _forget(self, lease: Lease) -> None:
        shared = self._board._shared
        lease.stop_renewing()
        with shared.lock:
            if shared.leases.get(lease.lane) is lease:
                del shared.leases[lease.lane]
                shared.refresh()

    def _out_of_time(self) -> BaseException:
        error = _errors.DeadlineExceeded(
            f"could not reserve {self._board.url} within {self._timeout:g} s"
        )
        error.timeout = self._timeout
        return error

    def _keep(self, link: AnyLink, interval: float) -> Callable[[], object]:
        """Starts renewing, and gives what stops that."""
        raise NotImplementedError


class BlockingReservation(Reservation):
    def __enter__(self) -> Any:
        __tracebackhide__ = True
        common.unwrap(*common.run(self._enter()))
        return self._board

    def __exit__(self, _: object, passing: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        common.unwrap(*common.run(self._exit(passing)))

    def _keep(self, link: AnyLink, interval: float) -> Callable[[], object]:
        stop = threading.Event()

        def renew() -> None:
            while not stop.wait(interval) and common.run(_renew(self._board, link, interval)):
                pass

        threading.Thread(target=renew, name="tracewire reservation", daemon=True).start()
        return stop.set


class AsyncReservation(Reservation):
    async def __aenter__(self) -> Any:
        __tracebackhide__ = True
        common.unwrap(*await self._enter())
        return self._board

    async def __aexit__(self, _: object, passing: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        common.unwrap(*await self._exit(passing))

    def _keep(self, link: AnyLink, interval: float) -> Callable[[], object]:
        import asyncio

        async def renew() -> None:
            await asyncio.sleep(interval)
            while await _renew(self._board, link, interval):
                await asyncio.sleep(interval)

        return asyncio.get_running_loop().create_task(renew()).cancel


async def _ask(board: BoardBase, link: AnyLink, name: str, patience: float) -> Step:
    """A call on this very link. Gives WAIT if no answer comes in time."""
    call = Exchange(name)
    if patience != math.inf:
        call.deadline = time.monotonic() + patience + common.GRACE_SECONDS
    try:
        link.protocol.start(call, (), {}, {})
        while (step := await board._advance(link, call))[0] not in (RESULT, ERROR, WAIT):
            pass
        return step
    finally:
        link.finish(call)


async def _renew(board: BoardBase, link: AnyLink, patience: float) -> bool:
    """Says whether to go on. Why a lease has ended is for its calls and its release to tell."""
    kind, error = await _ask(board, link, "tw.renew", patience)
    return kind != ERROR or isinstance(error, _errors.Overloaded)


def _release_unheard(link: AnyLink) -> None:
    if link.protocol.lost is None:
        link.protocol.queue(pack([2, "tw.release", []]))
        link.flush()


def _has_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False


def describe_holder(holder: dict[Any, Any]) -> str:
    """One printable line, from a `holder` of `tw.reservation`."""
    who = " at ".join(str(holder[key]) for key in ("caller", "address") if holder.get(key))
    line = f"{holder['label']} ({who})" if holder.get("label") else who or "another client"
    for key, words in (("held", ", for {:.0f} s so far"), ("left", " and at most {:.0f} s more")):
        if isinstance(holder.get(key), (int, float)):
            line += words.format(holder[key])
    return _errors.one_line(line[:500])
