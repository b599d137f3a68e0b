"""One blocking connection, driven by whichever threads are waiting on it.

There is no background thread. A caller that needs news takes the *reader* role and reads for
everyone; the others sleep until it wakes them, and one of them takes over when it leaves. Whoever
has queued something takes the *writer* role, and never blocks while holding it.

Ctrl-C may arrive anywhere, so nothing here depends on reaching the next line:
- A role is taken by one dictionary operation, which also records who has it.
- `counts.extend(map(sock.recv_into, ...))` moves bytes and records how many in one step, with no
  bytecode in between at which a signal handler could run.
"""

from __future__ import annotations

import contextlib
import os
import queue
import select
import socket
import struct
import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from time import monotonic
from typing import Any

from .._errors import rebuild
from .address import SERVER_CLOSED, reason_of
from .common import FRESH_SECONDS, GRACE_SECONDS, serving
from .exchange import ERROR, FULL, RESULT, SEND, WAIT, Exchange, Packet, Step
from .protocol import Protocol

# No wait is longer, so a signal that came just before one, or that wakes no thread, is acted on.
SLICE_SECONDS = 0.25
_SHORT_SLICE_SECONDS = 0.02  # For a writer that may have to take over the reading.
_READER, _WRITER = "reader", "writer"

# On Linux one socket can block to receive and not to send, which saves a poll on every call.
_BLOCKING_RECEIVE = sys.platform == "linux"

_links: weakref.WeakSet[Link] = weakref.WeakSet()


class Link:
    _digests_itself = False  # Whether `_receive` delivers what it reads.

    def __init__(self, sock: socket.socket, url: str) -> None:
        self.socket = sock
        self.protocol = Protocol(url)
        self._roles: dict[str, int] = {}
        self._sleepers: dict[Exchange, None] = {}  # In the order in which they came.
        self._undigested = False
        self._send_error: str | None = None
        self._heard_at = 0.0
        self._blocks = _BLOCKING_RECEIVE
        self._flags = (socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL if self._blocks else 0,)
        # For a packet with others behind it, so that they leave together and wake the daemon once.
        self._more_flags = (self._flags[0] | socket.MSG_MORE if self._blocks else 0,)
        sock.setblocking(self._blocks)
        if self._blocks:
            wide = len(sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, 16)) == 16
            timeval = struct.pack("qq" if wide else "ii", 0, int(SLICE_SECONDS * 1e6))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
        _links.add(self)

    def __del__(self) -> None:
        self.socket.close()

    def is_usable(self) -> bool:
        """Whether a new call can go here. Notices a connection that closed while it was idle."""
        if self._roles:
            # If this thread has a role, a signal handler or finalizer is calling from within it.
            if get_ident() in tuple(self._roles.values()):
                return False
        elif monotonic() - self._heard_at > FRESH_SECONDS:
            for _ in range(64):
                if self.protocol.lost is not None or not self._poll(True, False, 0):
                    break
                if not self._read(0):
                    break
            self._hand_over()
        return self.protocol.lost is None and self._send_error is None

    def call_alone(
        self,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: dict[str, Any],
        attend: Callable[..., Step],
    ) -> Step | None:
        """Makes a small call while nobody else reads, and gives its last step. None: not made.

        It is the reader from before the request leaves, so nothing has to be filed, and the call
        needs no Exchange if its response is the next thing to come. Otherwise `attend` goes on.
        """
        roles, protocol = self._roles, self.protocol
        if roles or self._digests_itself or serving.get() is not None:
            return None
        simple = protocol.encode_simple(name, args, kwargs, options)
        if simple is None:
            return None
        deadline = (
            monotonic() + options["timeout"] + GRACE_SECONDS if "timeout" in options else None
        )
        id, request = simple
        me = get_ident()
        call = response = None
        try:
            if roles.setdefault(_READER, me) != me:
                return None
            outbox = protocol.outbox
            outbox.append(request)
            self._write()
            if not (outbox or self._undigested or protocol.lost is not None):
                self._receive(SLICE_SECONDS)
                response = protocol.inflow.take_response(id)
            if response is None:
                protocol.adopt(call := Exchange(name), id, request)
                call.deadline = deadline
            else:
                self._undigested = False
            del roles[_READER]
            if protocol.lost is not None:
                self.close(protocol.lost)
            if call is not None:
                step = attend(self, call, options, *self.advance(call), items=False)
                self.finish(call)
                return step
            if self._sleepers:
                self._hand_over()
            if outbox:  # What a finalizer has queued meanwhile.
                self._write()
        except BaseException:
            if roles.get(_READER) == me:
                del roles[_READER]
            self._hand_over()
            if response is None:  # The request may be on its way, however far this had come.
                protocol.adopt(call := call or Exchange(name), id, request)
                self.finish(call)
            raise
        assert response is not None
        return (RESULT, response[3]) if response[2] is None else (ERROR, rebuild(response[2]))

    def advance(self, call: Exchange) -> Step:
        """Gives the call's next step that is the caller's to take, or WAIT at its deadline."""
        protocol = self.protocol
        outbox = protocol.outbox
        patience = SLICE_SECONDS
        try:
            while True:
                if outbox:
                    self._write()
                if call.deadline is not None:
                    patience = min(SLICE_SECONDS, call.deadline - monotonic())
                    if patience <= 0 and self._read(0) and not call.ended:
                        return WAIT, None
                if call.has_news or protocol.lost is not None:
                    step = call.step()
                    if step[0] < SEND:
                        if outbox:
                            self._write()
                        return step
                    if step[0] == SEND or (step[0] == FULL and not outbox):
                        continue
                if patience <= 0:
                    return WAIT, None
                if outbox:
                    self._await_room(patience)
                elif not self._read(patience, call):
                    self._sleep(call, patience)
        finally:
            if self._sleepers:
                self._hand_over()

    def finish(self, call: Exchange) -> None:
        """Forgets a call, and tells the daemon if it was still open. Never reads."""
        if not call.close():
            return
        give_up = monotonic() + SLICE_SECONDS
        while self.protocol.lost is None and get_ident() != self._roles.get(_WRITER):
            self._write()
            if not self.protocol.outbox or monotonic() > give_up:
                break
            self._poll(False, True, _SHORT_SLICE_SECONDS)

    def flush(self) -> None:
        """Sends what is queued, as far as that takes no waiting. Safe in a finalizer."""
        if self.protocol.lost is None and get_ident() not in tuple(self._roles.values()):
            self._write()

    def close(self, reason: str) -> None:
        self.protocol.fail(reason)
        self.protocol.outbox.clear()
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        # While a thread is in a system call, the descriptor's number must not be reused.
        if not self._roles:
            self.socket.close()

    def _read(self, patience: float, call: Exchange | None = None) -> bool:
        """Reads once, unless another thread is doing that."""
        me = get_ident()
        roles, protocol = self._roles, self.protocol
        try:
            if roles.setdefault(_READER, me) != me:
                return False
            # The last reader may have brought this call's news just now.
            if protocol.lost is None and not (call is not None and call.has_news):
                if not self._undigested:
                    self._receive(patience)
                if self._undigested:
                    protocol.digest()
                    self._undigested = False
            del roles[_READER]
        except BaseException:
            if roles.get(_READER) == me:
                del roles[_READER]
            raise
        if protocol.lost is not None:
            self.close(protocol.lost)
        return True

    def _receive(self, patience: float) -> None:
        waits_by_itself = self._blocks and patience == SLICE_SECONDS
        if not waits_by_itself and not self._poll(True, False, max(patience, 0)):
            return
        state = self.protocol.inflow.state
        self._undigested = True
        try:
            state[1].extend(map(self.socket.recv_into, (state[0],)))
        except BlockingIOError:
            self._undigested = False
        except OSError as error:
            if error.errno is None:  # A signal handler's own TimeoutError, say.
                raise
            self._ended(reason_of(error))
        else:
            if not state[1][0]:
                self._ended(SERVER_CLOSED)
            self._heard_at = monotonic()

    def _ended(self, reason: str) -> None:
        """The reader has come to the end of the connection."""
        self.protocol.fail(self._send_error or reason)

    def _write(self) -> None:
        """Sends what the socket takes at once, unless another thread is doing that."""
        me = get_ident()
        roles, outbox = self._roles, self.protocol.outbox
        has_room = True
        # Looks again after giving up the role, for what was queued by a thread that found it taken.
        while outbox and has_room:
            try:
                if roles.setdefault(_WRITER, me) != me:
                    return
                has_room = self._send_outbox()
                del roles[_WRITER]
            except BaseException:
                if roles.get(_WRITER) == me:
                    del roles[_WRITER]
                raise

    def _send_outbox(self) -> bool:
        outbox = self.protocol.outbox
        try:
            while outbox:
                head, tail, counts = packet = outbox[0]
                if tail or counts:
                    self._send_rest(packet)
                    if sum(counts) == len(head) + len(tail):
                        outbox.popleft()
                else:
                    flags = self._more_flags if len(outbox) > 1 else self._flags
                    counts.extend(map(self.socket.send, (head,), flags))
                    if counts[0] == len(head):
                        outbox.popleft()
        except (BlockingIOError, IndexError):  # It is full, or `close` emptied the outbox.
            return False
        except OSError as error:
            if error.errno is None:
                raise
            self._cannot_send(reason_of(error))
        return True

    def _cannot_send(self, reason: str) -> None:
        """The reader ends the calls, once it has the answers and the goodbye that came."""
        self._send_error = self._send_error or reason
        self.protocol.outbox.clear()
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def _send_rest(self, packet: Packet) -> None:
        head, tail, counts = packet
        sent = sum(counts)
        rest = [memoryview(head)[sent:], memoryview(tail)[max(0, sent - len(head)) :]]
        rest = [view for view in rest if view]
        if len(rest) == 2 and hasattr(self.socket, "sendmsg"):
            counts.extend(map(self.socket.sendmsg, (rest,), ((),), self._flags))
        elif rest:
            counts.extend(map(self.socket.send, rest[:1], self._flags))

    def _await_room(self, patience: float) -> None:
        """Waits until more can be sent, and keeps reading meanwhile."""
        others_read = _READER in self._roles
        if self._poll(not others_read, True, min(patience, _SHORT_SLICE_SECONDS)):
            self._read(0)

    def _poll(self, read: bool, write: bool, patience: float) -> bool:
        """Waits until the socket is ready for either; says whether it has something to read."""
        try:
            if not hasattr(select, "poll"):
                mine = [self.socket]
                return bool(select.select(mine * read, mine * write, [], patience)[0])
            poller = select.poll()
            poller.register(self.socket, select.POLLIN * read | select.POLLOUT * write)
        except ValueError:  # Another thread closed it.
            return False
        return any(events & ~select.POLLOUT for _, events in poller.poll(patience * 1000))

    def _sleep(self, call: Exchange, patience: float) -> None:
        """Waits for news of this call, or for the turn to read."""
        rings: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            call.bell = lambda: rings.put(None)
            self._sleepers[call] = None
            if _READER in self._roles and not call.has_news:
                rings.get(timeout=patience)
        except queue.Empty:
            pass
        finally:
            self._sleepers.pop(call, None)
            call.bell = None

    def _hand_over(self) -> None:
        if _READER not in self._roles:
            for call in tuple(self._sleepers)[:1]:
                call.wake()


def _leave_to_parent() -> None:
    for link in _links:
        link.protocol.lost = "it belongs to the process that this one was forked from"
        link.socket.close()  # Only this process's descriptor: no shutdown.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
