"""One connection on an asyncio loop. It belongs to that loop's thread."""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import socket
import weakref
from time import monotonic
from typing import cast

from .address import SERVER_CLOSED, reason_of
from .common import FRESH_SECONDS
from .exchange import FULL, SEND, WAIT, Exchange, Step
from .protocol import Protocol

_JOINED_BYTES = 16 * 1024

_links: weakref.WeakSet[AsyncLink] = weakref.WeakSet()


class AsyncLink(asyncio.BufferedProtocol):
    _transport: asyncio.Transport

    def __init__(self, sock: socket.socket, url: str) -> None:
        self.protocol = Protocol(url)
        self.socket = sock
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._paused = False
        self._flush_due = False
        self._heard_at = 0.0
        _links.add(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.protocol.inflow.state[0]

    def buffer_updated(self, nbytes: int) -> None:
        protocol = self.protocol
        protocol.inflow.state[1].append(nbytes)
        self._heard_at = monotonic()
        try:
            protocol.digest()
        except (KeyboardInterrupt, SystemExit):
            protocol.digest()  # The loop may be run again, as a notebook's or a prompt's is.
            raise
        if protocol.lost is not None:
            self._transport.abort()

    def eof_received(self) -> None:
        self.close(SERVER_CLOSED)

    def connection_lost(self, exc: Exception | None) -> None:
        self.protocol.fail(reason_of(exc) if isinstance(exc, OSError) else repr(exc))
        self.protocol.outbox.clear()
        if not self.closed.done():
            self.closed.set_result(None)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        # Not from inside the transport's own write callback, which does not expect a failed write.
        self._loop.call_soon(self._resume)

    def _resume(self) -> None:
        self._write()
        for upload in tuple(self.protocol.uploads.values()):
            upload.wake()

    def is_fresh(self) -> bool:
        return self.protocol.lost is None and monotonic() - self._heard_at < FRESH_SECONDS

    async def is_usable(self) -> bool:
        """Lets the loop see what came while it was not running, such as the connection's end."""
        for _ in range(16):
            if self.protocol.lost is not None or self._transport.is_closing():
                return False
            if not self._is_readable():
                break
            await asyncio.sleep(0)
        return self.protocol.lost is None

    async def advance(self, call: Exchange) -> Step:
        """Gives the call's next step that is the caller's to take, or WAIT at its deadline."""
        protocol = self.protocol
        while True:
            self._write()
            late = call.deadline is not None and monotonic() >= call.deadline
            if late and not call.ended:
                await self.is_usable()  # The answer may have come while the loop was held up.
                if not call.ended:
                    return WAIT, None
            if call.has_news or protocol.lost is not None:
                step = call.step()
                if step[0] < SEND:
                    self._write()
                    return step
                if step[0] == SEND:
                    if protocol.uploads:  # A fast link must not keep other tasks from running.
                        self._write()
                        await asyncio.sleep(0)
                    continue
                call.has_news = step[0] == FULL
            if late:
                return WAIT, None
            await self._sleep(call)

    def finish(self, call: Exchange) -> None:
        """Forgets a call, and tells the daemon if it was still open."""
        if call.close() and not self._loop.is_closed():
            self._write()

    def flush(self) -> None:
        """Has the loop send what is queued. Safe in a finalizer, on any thread."""
        if not self._flush_due and self.protocol.lost is None:
            self._flush_due = True
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        self._write()

    def close(self, reason: str) -> None:
        self.protocol.fail(reason)
        if self._loop.is_closed():
            self.socket.close()
        else:
            self._transport.abort()

    async def _sleep(self, call: Exchange) -> None:
        woken: asyncio.Future[None] = self._loop.create_future()

        def ring() -> None:
            if not woken.done():
                woken.set_result(None)

        timer = None
        if call.deadline is not None:
            timer = self._loop.call_later(call.deadline - monotonic(), ring)
        call.bell = ring
        try:
            await woken
        finally:
            call.bell = None
            if timer is not None:
                timer.cancel()

    def _write(self) -> None:
        outbox = self.protocol.outbox
        while outbox and not self._paused and self.protocol.lost is None:
            if len(outbox) > 1 and self._write_together():
                continue
            head, tail, counts = outbox.popleft()
            for part in (head, tail):
                if part and not self._transport.is_closing():
                    self._transport.write(part)
                    if not self._transport.is_closing():  # Or the write failed at once.
                        counts.append(len(part))

    def _write_together(self) -> bool:
        """Sends the small packets that come next in one write, which wakes the daemon once."""
        outbox, packets, size = self.protocol.outbox, [], 0
        while outbox and not outbox[0][1] and size + len(outbox[0][0]) <= _JOINED_BYTES:
            packets.append(outbox.popleft())
            size += len(packets[-1][0])
        if packets and not self._transport.is_closing():
            self._transport.write(b"".join([head for head, _, _ in packets]))
            if not self._transport.is_closing():
                for head, _, counts in packets:
                    counts.append(len(head))
        return bool(packets)

    def _is_readable(self) -> bool:
        if not hasattr(select, "poll"):
            return bool(select.select([self.socket], [], [], 0)[0])
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(0))


def _leave_to_parent() -> None:
    for link in _links:
        link.protocol.lost = "it belongs to the process that this one was forked from"
        link.socket.close()  # Not through the transport: the parent shares the loop's epoll set.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
