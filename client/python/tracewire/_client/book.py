"""The calls that one connection has submitted, and the failures that nobody has been told of.

No thread attends a submitted call. Whoever reads the connection only notes that it has news, and
whoever next submits or waits collects that. An outcome stays in its inbox until it is booked, and
booking it twice does no harm, so Ctrl-C loses none.
"""

from __future__ import annotations

import collections
import functools
import itertools
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _errors
from . import common, debugging
from .encoder import pack
from .exchange import ERROR, FRAME, RESULT, WAIT, Exchange, Step, is_sent
from .submission import Sending, Submission, Watch

if TYPE_CHECKING:
    from .board import BoardBase
    from .common import AnyLink, Lane

_CALL_BYTES = 256  # What a call is taken to cost the daemon, besides its arguments.
_MAX_SPARE_CALLS = 256
_ROOM_POLL_SECONDS = 0.05  # Plain calls take room too, and ring no bell here when they end.
_MAX_NAMES = 20
_SKIPPED = "Skipped because of it"  # The daemon's words, for the calls on the way to one ref.
_LOST = -1  # The origin of the one failure that a broken connection is.


class Job:
    """What is remembered of a submitted call. `call` is None once it has ended."""

    __slots__ = ("call", "cancelled", "hook_error", "id", "name", "order", "origin", "timeout")

    def __init__(self, call: Submission, order: int, timeout: float | None) -> None:
        self.call: Submission | None = call
        self.id = call.id
        self.name = call.name
        self.order = order
        self.timeout = timeout
        self.origin: int | None = None  # Names its failure.
        self.hook_error: BaseException | None = None  # The board has a value all the same.
        self.cancelled = False


class _Failure:
    def __init__(self, order: int, error: Any) -> None:
        self.order = order
        self.error = error  # An exception, or an error frame that nobody has needed yet.
        self.reached: dict[int, str] = {}  # The other calls that it stopped, by their order.


class Book:
    _orders = itertools.count()  # Shared, since failures outlive a reconnect.

    def __init__(self, link: AnyLink, lane: Lane) -> None:
        self.link = link
        self.lane = lane
        self.protocol = link.protocol
        self.numbers = itertools.count(1)
        self.pending: dict[int, Job] = {}
        self.unreported: dict[int, _Failure] = {}
        self.kept: dict[int, object] = {}  # By origin, for the debugger.
        self._reported: set[int] = set()
        self._latest: Job | None = None
        self._news: collections.deque[Job] = collections.deque()
        self._watches: set[Exchange] = set()
        self._lock = threading.RLock()
        self._bytes = 0
        self._max_calls = self._stated("max_calls_in_flight", 16384)
        self._max_bytes = self._stated("max_queued_bytes", 256 * 2**20)

    def _stated(self, name: str, default: int) -> int:
        limits = self.protocol.hello.get("limits")
        value = limits.get(name) if isinstance(limits, dict) else None
        return value if type(value) is int and value > 0 else default

    def has_room(self, size: int, *, submitting: bool) -> bool:
        """Submitted calls leave some of the daemon's room to plain ones."""
        if self.protocol.lost is not None:
            return True
        calls = len(self.protocol.calls)
        if not self.pending:
            return calls < self._max_calls or not submitting
        spare = min(-(-self._max_calls // 8), _MAX_SPARE_CALLS) if submitting else 0
        most_bytes = self._max_bytes // 2 if submitting else self._max_bytes
        return calls < self._max_calls - spare and self._bytes + size + _CALL_BYTES <= most_bytes

    async def room(
        self, board: BoardBase, size: int, *, submitting: bool, deadline: float | None = None
    ) -> None:
        def has_room() -> bool:
            return self.has_room(size, submitting=submitting)

        while not has_room() and (deadline is None or time.monotonic() < deadline):
            await self.until(board, has_room, time.monotonic() + _ROOM_POLL_SECONDS)

    def launch(self, call: Submission, timeout: float | None, written: list[Any]) -> Job | None:
        """Queues a prepared call that writes these refs, unless another thread took the room."""
        with self._lock:
            if not self.has_room(call.size, submitting=True):
                return None
            job = Job(call, next(self._orders), timeout)
            if timeout is not None:
                call.deadline = time.monotonic() + timeout + common.GRACE_SECONDS
            self._reported.discard(job.id)  # Ids wrap around.
            call.bell = functools.partial(self._ring, job)
            self._latest = self.pending[job.id] = job
            self._bytes += call.size + _CALL_BYTES
            self.protocol.launch(call)
            for ref in written:
                ref._writer = job
            return job

    async def send(self, board: BoardBase, job: Job) -> None:
        call = job.call
        if call is None:
            return
        is_blocking = self.lane[1] is None
        if is_blocking:
            self.link.flush()
            if is_sent(call.last_packet):
                return
        sending = Sending(call, waits_for_socket=is_blocking)
        try:
            self._watches.add(sending)
            if (await board._advance(self.link, sending))[0] == WAIT:
                self._give_up(job)
        finally:
            self._watches.discard(sending)

    def abandon(self, call: Submission, why: BaseException) -> None:
        """Its submitter was interrupted, and is told so by that very exception."""
        with self._lock:
            job = self.pending.get(call.id)
            if job is not None:
                self._reported.add(job.id)
                self._settle(job, ERROR, why)

    def cancel(self, job: Job) -> None:
        if job.call is not None and not job.cancelled and self.protocol.lost is None:
            job.cancelled = True
            self.protocol.queue(pack([2, "tw.cancel", [job.id]]))
            self.link.flush()

    def drop(self, number: int) -> None:
        """Frees a ref. Safe in a finalizer.

        Each step of a chain drops a ref that the newest call still needs. That news waits for the
        next message, or until the call's end is collected, which halves the writes.
        """
        self.protocol.queue(pack([2, "tw.drop", [number]]))
        call = None if self._latest is None else self._latest.call
        if call is None or number not in call.numbers:
            self.link.flush()

    def collect(self) -> None:
        with self._lock:
            if self.protocol.lost is not None:
                self._news.extend(self.pending.values())
            while self._news:
                job = self._news[0]
                call = job.call
                outcome = None if call is None else call.attend()
                if outcome is not None:
                    self._settle(job, *outcome)
                elif self.protocol.outbox:
                    self.link.flush()
                if self._news and self._news[0] is job:  # Unless a hook has collected too.
                    self._news.popleft()

    async def until(
        self,
        board: BoardBase,
        is_done: Callable[[], bool],
        deadline: float | None,
        also: Exchange | None = None,
    ) -> bool:
        """Collects until `is_done`, which news of `also` may bring about. False at the deadline."""
        watch = Watch("")
        watch.deadline = deadline
        try:
            self._watches.add(watch)
            if also is not None:
                also.bell = watch.wake
            late = False
            while True:
                watch.has_news = False
                self.collect()
                if is_done():
                    return True
                if late:
                    return False
                late = (await board._advance(self.link, watch))[0] == WAIT
        finally:
            self._watches.discard(watch)
            if also is not None:
                also.bell = None

    async def wait(
        self, board: BoardBase, job: Job, deadline: float | None, also: Exchange | None = None
    ) -> bool:
        """Waits until the job has ended, or `also` has. False at the deadline."""

        def is_done() -> bool:
            return job.call is None or (also is not None and also.ended)

        while (call := job.call) is not None:
            deadlines = [each for each in (deadline, call.deadline) if each is not None]
            if await self.until(board, is_done, min(deadlines, default=None), also):
                break
            if call.deadline is not None and time.monotonic() >= call.deadline:
                self._give_up(job)
            elif deadline is not None and time.monotonic() >= deadline:
                return False
        return True

    def report(self, origin: int | None) -> tuple[int, BaseException] | None:
        """Counts a failure as reported. Gives its order and its error, unless it was already."""
        if origin is None:
            return None
        with self._lock:
            self._reported.add(origin)
            failure = self.unreported.pop(origin, None)
        if failure is None:
            return None
        error = failure.error
        if not isinstance(error, BaseException):
            error = _errors.rebuild(error)
        debugging.remember(error, self.kept.get(origin))
        if failure.reached:
            heading = "Lost with it" if origin == _LOST else _SKIPPED
            names = [name for _, name in sorted(failure.reached.items())]
            _errors.add_note(error, f"{heading}: {_listed(names)}")
        return failure.order, error

    def raised(self, error: BaseException, id: int) -> None:
        """The plain call with this id raises the error, which reports the failure behind it."""
        self.collect()
        origin = self._origin(getattr(error, "error_frame", error), id)
        debugging.remember(error, self.kept.get(origin))
        if found := self.report(origin):
            notes = getattr(found[1], "__notes__", [])
            for note in [str(found[1]), *notes] if origin == _LOST else notes:
                if note not in getattr(error, "__notes__", ()) and not note.startswith(_SKIPPED):
                    _errors.add_note(error, note)

    def report_all(self) -> list[tuple[int, BaseException]]:
        with self._lock:
            self.collect()
            return [found for origin in list(self.unreported) if (found := self.report(origin))]

    def _give_up(self, job: Job) -> None:
        with self._lock:
            if job.call is not None:
                self._settle(job, ERROR, common.overdue(job.call, job.timeout or 0))

    def _settle(self, job: Job, kind: int, value: Any) -> None:
        call = job.call
        if call is None:
            return
        if kind != RESULT:
            self._book_failure(job, value)
            if call.kept is not None:
                self.kept[job.id] = call.kept
        common.show_rest(call)
        if self.pending.pop(job.id, None) is not None:
            self._bytes = self._bytes - call.size - _CALL_BYTES if self.pending else 0
        if call.ended:
            self.protocol.calls.pop(job.id, None)
        job.call = call.bell = None
        self.link.finish(call)
        if self.protocol.outbox and (job is self._latest or call.terminal):  # See `drop`.
            self.link.flush()
        conclude, call.conclude = call.conclude, None
        if conclude is not None:
            self._conclude(job, conclude, kind, value)
        self._wake()

    def _conclude(
        self, job: Job, conclude: Callable[[int, Any], Step], kind: int, value: Any
    ) -> None:
        if kind == FRAME:
            error = _errors.rebuild(value)
            conclude(ERROR, error)
            failure = self.unreported.get(job.id)
            if failure is not None:
                failure.error = error  # With whatever a hook has attached to it.
        elif kind == ERROR:
            conclude(ERROR, value)
        elif (step := conclude(RESULT, None))[0] == ERROR:
            job.hook_error = step[1]
            self._book_failure(job, step[1])

    def _book_failure(self, job: Job, error: Any) -> None:
        origin = job.origin = self._origin(error, job.id)
        if job.cancelled and origin == job.id and _is_plain_cancel(error):
            self._reported.add(origin)
            self.unreported.pop(origin, None)
        if origin in self._reported:
            return
        failure = self.unreported.setdefault(origin, _Failure(job.order, error))
        if origin == job.id:
            failure.order, failure.error = job.order, error
        elif origin != _LOST or failure.order != job.order:
            failure.reached[job.order] = job.name

    def _origin(self, error: object, id: int) -> int:
        if self.protocol.lost is not None and isinstance(error, _errors.TransportError):
            return _LOST
        origin = error.get("origin") if isinstance(error, dict) else None
        return origin if type(origin) is int else id

    def _ring(self, job: Job) -> None:
        self._news.append(job)
        self._wake()

    def _wake(self) -> None:
        for watch in tuple(self._watches):
            watch.wake()


def _is_plain_cancel(frame: object) -> bool:
    if not isinstance(frame, dict) or frame.get("kind") != "tracewire.Cancelled":
        return False
    attributes = frame.get("attributes")
    return not (isinstance(attributes, dict) and attributes.get("reservation"))


def _listed(names: list[str]) -> str:
    counts = collections.Counter(names)
    shown = [name if n == 1 else f"{name} ({n} times)" for name, n in counts.items()]
    more = len(shown) - _MAX_NAMES
    return ", ".join(shown[:_MAX_NAMES]) + (f", and {more} more" if more > 0 else "")
