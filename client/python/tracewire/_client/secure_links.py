"""The blocking connections that are not plain sockets: over TLS, and through ssh.

They keep the rules of `link`, for threads and for Ctrl-C.
"""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from .address import SERVER_CLOSED, reason_of
from .connector_common import Broken
from .link import SLICE_SECONDS, Link

if TYPE_CHECKING:
    from .ssh import Ssh
    from .tls import Session

_Result = TypeVar("_Result")


class TlsLink(Link):
    """A packet stays in the outbox until the socket has taken all of its ciphertext."""

    _digests_itself = True

    def __init__(self, sock: socket.socket, url: str, session: Session) -> None:
        super().__init__(sock, url)
        self._session = session
        # The reader and the writer take turns in the session. Neither waits for the socket there.
        self._turn = threading.RLock()
        self._undrained = True  # The session may hold bytes that the socket no longer reports.
        self._sending: tuple[list[bytes], list[int]] = ([], [])  # Ciphertext, and counts of it.

    def _in_turn(self, action: Callable[[Any, Any], _Result], first: Any, second: Any) -> _Result:
        try:  # An interrupt can come between the body of a `with` and its exit.
            self._turn.acquire()
            result = action(first, second)
            self._turn.release()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # It is not held.
                self._turn.release()
            raise
        return result

    def _receive(self, patience: float) -> None:
        session, protocol = self._session, self.protocol
        try:
            if not self._undrained:
                waits_by_itself = self._blocks and patience == SLICE_SECONDS
                if not waits_by_itself and not self._poll(True, False, max(patience, 0)):
                    return
                self._undrained = True
                session.arrival.extend(map(self.socket.recv_into, (session.space,)))
                self._heard_at = monotonic()
            if session.arrival[:1] == [0]:
                raise Broken(SERVER_CLOSED)
            while self._undrained and protocol.lost is None:
                self._undigested = True
                state = protocol.inflow.state
                self._undrained = self._in_turn(session.decrypt, state[0], state[1])
                protocol.digest()
                self._undigested = False
        except BlockingIOError:
            self._undrained = False
        except OSError as error:
            if error.errno is None and not isinstance(error, Broken):
                raise
            self._ended(reason_of(error))

    def _send_outbox(self) -> bool:
        outbox = self.protocol.outbox
        try:
            while outbox:
                sealed, counts = self._sending
                if not sealed:
                    self._in_turn(self._session.encrypt, outbox[0], sealed)
                while (sent := sum(counts)) < len(sealed[0]):
                    rest = memoryview(sealed[0])[sent:] if sent else sealed[0]
                    counts.extend(map(self.socket.send, (rest,), self._flags))
                self._sending = ([], [])  # If interrupted here, the packet gives nothing more.
                outbox.popleft()
        except (BlockingIOError, IndexError):  # It is full, or `close` emptied the outbox.
            return False
        except OSError as error:
            if error.errno is None and not isinstance(error, Broken):
                raise
            self._cannot_send(reason_of(error))
        return True

    def _poll(self, read: bool, write: bool, patience: float) -> bool:
        return (read and self._undrained) or super()._poll(read, write, patience)


class SshLink(Link):
    def __init__(self, ssh: Ssh, url: str) -> None:
        super().__init__(ssh.socket, url)
        self.ssh = ssh

    def close(self, reason: str) -> None:
        super().close(reason)
        self.ssh.stop()

    def _ended(self, reason: str) -> None:
        if self.protocol.lost is None:
            self.ssh.wait()
            self.protocol.fail(self.ssh.explain(SERVER_CLOSED))
