"""TLS 1.3 for both clients, on Python's `ssl`. No I/O: the driver moves the bytes.

A Session is for one thread at a time. Ctrl-C may strike anywhere in it: as in `link`, each step
that moves bytes also records that it did, and an interrupted method is simply called again.
"""

from __future__ import annotations

import contextlib
import hashlib
import ssl
from typing import Any

import msgpack

from .. import _errors
from .address import SERVER_CLOSED, reason_of
from .connector_common import Broken, Hopeless
from .exchange import Packet
from .limits import CHUNK_BYTES

_RECORD_TYPES = range(20, 24)  # The first byte of anything that a TLS server sends.


class Trust:
    """Which certificates are accepted: with a CA, those it vouches for; else the pinned one."""

    def __init__(self, ca: str | None) -> None:
        self.ca = ca
        if not ssl.HAS_TLSv1_3:
            raise ValueError(f"tls:// needs TLS 1.3, which this {ssl.OPENSSL_VERSION} lacks")
        self.context = context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        if ca is None:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            return
        # The file may hold an intermediate CA. Python 3.9 has no name for this flag.
        context.verify_flags |= getattr(ssl, "VERIFY_X509_PARTIAL_CHAIN", 0x80000)
        try:
            context.load_verify_locations(ca)
        except OSError as error:
            is_text = isinstance(error, ssl.SSLError)
            reason = "it has no certificate in PEM form" if is_text else reason_of(error)
            raise ValueError(f"cannot use the CA file {ca}: {reason}") from None


class Session:
    def __init__(self, trust: Trust, host: str, pin: str | None) -> None:
        """With neither a CA nor a pin, the peer is anyone: the caller must tell it nothing."""
        self._ca, self._pin = trust.ca, pin
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        name = host.partition("%")[0].strip(".")
        self._ssl = trust.context.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
        # SSLObject's own read and write are Python, in which an interrupt would lose their count.
        inner: Any = self._ssl._sslobj  # type: ignore[attr-defined]
        self._read, self._write = inner.read, inner.write
        self._heard = False
        self.fingerprint = ""
        # The driver receives into `space` while `arrival` is empty, and appends the count there.
        self.space = memoryview(bytearray(CHUNK_BYTES))
        self.arrival: list[int] = []

    def shake(self, data: bytes | None) -> tuple[bytes, bool]:
        """Takes what came, or None at first. Gives what to send, and whether that was all."""
        if data is not None:
            if not data:
                raise Broken(f"the TLS handshake failed: {SERVER_CLOSED}")
            if not self._heard and data[0] not in _RECORD_TYPES:
                raise _not_tls(data)
            self._heard = True
            self._incoming.write(data)
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            return self._outgoing.read(), False
        except ssl.SSLCertVerificationError as error:
            raise Hopeless(
                f"the daemon's certificate is not trusted, by the CA in {self._ca}: "
                f"{error.verify_message.rstrip('.')}. The token was not sent"
            ) from None
        except ssl.SSLError as error:
            raise Hopeless(f"the TLS 1.3 handshake failed: {_words(error)}") from None
        self.fingerprint = hashlib.sha256(self._ssl.getpeercert(True) or b"").hexdigest()
        if self._ca is None and self._pin not in (None, self.fingerprint):
            raise Hopeless(
                "the daemon's certificate has changed, or this is another daemon: its fingerprint "
                f"is {self.fingerprint}, not the one in the token. The token was not sent. If the "
                "change is expected, make a new token on the board"
            )
        return self._outgoing.read(), True

    def decrypt(self, space: memoryview, counts: list[int]) -> bool:
        """Fills `space` from one record and appends the count; says whether there may be more."""
        arrival = self.arrival
        if len(arrival) == 1:
            arrival.extend(map(self._incoming.write, (self.space[: arrival[0]],)))
        arrival.clear()
        try:
            counts.extend(map(self._read, (len(space),), (space,)))
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLZeroReturnError:
            raise Broken(SERVER_CLOSED) from None
        except ssl.SSLError as error:
            raise Broken(f"TLS failed: {_words(error)}") from None
        if not counts[0]:
            raise Broken(SERVER_CLOSED)
        return bool(self._incoming.pending or self._ssl.pending())

    def encrypt(self, packet: Packet, sealed: list[bytes]) -> None:
        """Counts the rest of the packet as sent, and appends all that is due to `sealed`."""
        head, tail, counts = packet
        try:
            while (done := sum(counts)) < len(head) + len(tail):
                part, start = (head, done) if done < len(head) else (tail, done - len(head))
                counts.extend(map(self._write, (memoryview(part)[start:] if start else part,)))
        except ssl.SSLError as error:
            raise Broken(f"TLS failed: {_words(error)}") from None
        sealed.extend(map(self._outgoing.read, (-1,)))


def _words(error: ssl.SSLError) -> str:
    return (error.reason or str(error)).lower().replace("_", " ")


def _not_tls(answer: bytes) -> OSError:
    with contextlib.suppress(ValueError, TypeError):
        _, name, (kind, message) = msgpack.unpackb(answer)
        if (name, kind) == ("tw.goodbye", "tracewire.Overloaded"):  # Too full for a handshake.
            return Broken(f"the daemon said goodbye: {_errors.printable(str(message)[:500])}")
    return Hopeless(
        "this port speaks plain text, not TLS; "
        "connect with tcp://, or have the daemon listen on tls://"
    )
