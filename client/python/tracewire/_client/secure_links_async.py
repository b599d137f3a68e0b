"""The asyncio connections that are not plain sockets: over TLS, and through ssh."""

from __future__ import annotations

import socket
from time import monotonic
from typing import TYPE_CHECKING

from .address import SERVER_CLOSED
from .async_link import AsyncLink
from .connector_common import SSH_EXIT_SECONDS, Broken

if TYPE_CHECKING:
    from .ssh import Ssh
    from .tls import Session

_EXIT_POLL_SECONDS = 0.002


class AsyncTlsLink(AsyncLink):
    def __init__(self, sock: socket.socket, url: str, session: Session) -> None:
        super().__init__(sock, url)
        self._session = session

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._session.space

    def buffer_updated(self, nbytes: int) -> None:
        self._session.arrival.append(nbytes)
        self._heard_at = monotonic()
        try:
            self._drain()
        except (KeyboardInterrupt, SystemExit):
            self.protocol.digest()  # The loop may be run again, as a notebook's or a prompt's is.
            self._drain()
            raise

    def _drain(self) -> None:
        protocol, more = self.protocol, True
        try:
            while more and protocol.lost is None:
                more = self._session.decrypt(*protocol.inflow.state[:2])
                protocol.digest()
        except Broken as error:
            protocol.fail(str(error))
        if protocol.lost is not None:
            self._transport.abort()

    def _write(self) -> None:
        outbox = self.protocol.outbox
        while outbox and not self._paused and self.protocol.lost is None:
            if self._transport.is_closing():
                outbox.clear()
                return
            sealed: list[bytes] = []
            try:
                self._session.encrypt(outbox[0], sealed)
            except Broken as error:
                self.close(str(error))
            else:
                self._transport.write(sealed[0])
                outbox.popleft()


class AsyncSshLink(AsyncLink):
    """Is closed once ssh has ended, which the loop is not held up for."""

    def __init__(self, ssh: Ssh, url: str) -> None:
        super().__init__(ssh.socket, url)
        self.ssh = ssh

    def eof_received(self) -> None:
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.protocol.lost is not None:
            self.ssh.ask_to_end()
        self._await_exit(monotonic() + SSH_EXIT_SECONDS)

    def close(self, reason: str) -> None:
        super().close(reason)
        if self._loop.is_closed():
            self.ssh.stop()
        else:
            self.ssh.ask_to_end()

    def _await_exit(self, give_up: float) -> None:
        if not self.ssh.has_ended() and monotonic() < give_up:
            self._loop.call_later(_EXIT_POLL_SECONDS, self._await_exit, give_up)
            return
        self.protocol.fail(self.ssh.explain(SERVER_CLOSED))
        self.ssh.stop()
        super().connection_lost(None)
