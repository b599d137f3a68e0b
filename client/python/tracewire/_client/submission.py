"""A submitted call, and what a link is given to wait on for it. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import common
from .encoder import Buffer, are_simple, pack
from .exchange import (
    BODY,
    CALLBACK,
    ERROR,
    FRAME,
    FULL,
    OUTPUT,
    RESULT,
    WAIT,
    Exchange,
    Step,
    is_sent,
)
from .handles import Handle, InOut, RefUse
from .limits import CHUNK_BYTES, Refusal

if TYPE_CHECKING:
    from .protocol import Protocol

_MAX_FLAT_ARGUMENTS = 15  # As many as a list of msgpack's shortest form has.


class Submission(Exchange):
    """A call that its submitter only sends. The book attends to the rest."""

    takes_callbacks = False
    size = 0
    numbers: tuple[int, ...] = ()  # Of the refs that it makes, reads or changes.
    kept: object = None  # With `debug`: where its frames are, should it fail.
    # Runs the instruments' last hooks, and gives the outcome as they leave it.
    conclude: Callable[[int, Any], Step] | None = None

    def prepare_flat(
        self, protocol: Protocol, args: tuple[Any, ...], options: dict[str, Any], refs: RefUse
    ) -> bool:
        """A short way to what `Protocol.prepare` does, if there are only refs and small scalars."""
        if len(args) > _MAX_FLAT_ARGUMENTS:
            return False
        parts = []
        for value in args:
            if are_simple((value,)):
                parts.append(pack(value))
            elif not isinstance(value, (Handle, InOut)):
                return False
            else:
                try:
                    parts.append(refs.encode(value))
                except Refusal:
                    return False  # The long way finds the place.
        id = next(protocol._ids) & 0xFFFFFFFF
        head = b"\x95\x00%b%b%c" % (pack(id), pack(self.name), 0x90 + len(args))
        message = b"".join([head, *parts, pack({**refs.options(), **options})])
        if id in protocol.calls or len(message) > protocol.chunk_bytes:
            return False
        self.protocol, self.id, self.size = protocol, id, len(message)
        self.request = (message, b"", [])
        return True

    def start_upload(self, side: int, id: int, parts: list[Buffer], request: Any = None) -> None:
        # An event loop may still hold the last bytes when the caller changes its array.
        tail: list[Buffer] = []
        wanted = 2 * CHUNK_BYTES
        while parts and wanted:
            part = memoryview(parts.pop())
            cut = max(0, len(part) - wanted)
            tail[:0] = [part[:cut], bytes(part[cut:])]
            wanted -= len(part) - cut
        super().start_upload(side, id, parts + tail, request)

    def send_more(self, waits_for_socket: bool) -> Step | None:
        """The next step of sending, if there is one."""
        transfer = self._transfer
        if self.ended or self.id < 0 or self.protocol.lost is not None:
            return None
        if transfer is not None:
            return next(transfer, None)
        is_queued = waits_for_socket and self.protocol.outbox and not is_sent(self.last_packet)
        return (FULL, None) if is_queued else None

    def attend(self) -> Step | None:
        """Shows output and serves the terminal. Gives the outcome, if it has come."""
        lost = self.protocol.lost
        while self.inbox:
            serial, kind, value, size = self.inbox[0]
            if kind in (RESULT, FRAME):
                return kind, value
            if kind in (ERROR, BODY):
                return self._unreadable(value, "the answer")
            self.inbox.popleft()
            if serial <= self._seen or (kind != OUTPUT and value.size is not None):
                continue
            self._seen = serial
            self.bytes_taken += size
            step = self._open(kind, value)
            if step is not None and step[0] == OUTPUT:
                common.show(*step[1])
            elif step is not None and step[0] == CALLBACK:
                common.run_callback(self, step[1])
        return None if lost is None else (ERROR, self._transport_error(lost))


class Watch(Exchange):
    """Stands for no request: a link waits on it until it is woken."""

    def step(self) -> Step:
        return RESULT, None


class Sending(Exchange):
    """What a submitter waits on, until its request has left."""

    has_news = True

    def __init__(self, call: Submission, waits_for_socket: bool) -> None:
        self._call = call
        self._waits_for_socket = waits_for_socket  # An event loop goes on sending by itself.
        self.deadline = call.deadline

    def step(self) -> Step:
        self.has_news = False
        step = self._call.send_more(self._waits_for_socket) or (RESULT, None)
        if step[0] != WAIT:
            self.has_news = True
        return step
