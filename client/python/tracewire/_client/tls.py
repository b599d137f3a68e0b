"""TLS 1.3 for both clients, on Python's `ssl`. No I/O: the driver moves the bytes.

A Session is for one thread at a time. Ctrl-C may strike anywhere in it, and the interrupted method
is simply called again. `ssl` runs signal handlers between a read or write and its return, which
loses the count. So each is noted beforehand, in a way that lets the buffers tell what it did.
"""

from __future__ import annotations

import contextlib
import hashlib
import ssl
from collections.abc import Sequence
from typing import Any

import msgpack

from .. import _errors
from .address import SERVER_CLOSED, reason_of
from .connector_common import Broken, Hopeless
from .exchange import Packet
from .limits import CHUNK_BYTES

_RECORD_TYPES = range(20, 24)  # The first byte of anything that a TLS server sends.
_RECORD_BYTES = 16384
_ONE_BYTE_RECORD = 23  # With its header, type and tag.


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


class _Batch:
    """How far the plain text of one arrival has been decrypted, and passed on."""

    # The open record's start and end, which are equal until its size is known; and while its first
    # byte is being read, how much ciphertext there was.
    record = (0, 0, 0)
    given: tuple[int, Sequence[int]] = (0, ())  # An offset, and the counts of what followed it.


class Session:
    def __init__(self, trust: Trust, host: str, pin: str | None) -> None:
        """With neither a CA nor a pin, the peer is anyone: the caller must tell it nothing."""
        self._ca, self._pin = trust.ca, pin
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        name = host.partition("%")[0].strip(".")
        self._ssl = trust.context.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
        self._heard = False
        self.fingerprint = ""
        # The driver receives into `space` while `arrival` is empty, and appends the count there.
        self.space = memoryview(bytearray(CHUNK_BYTES))
        self.arrival: list[int] = []
        self._plain = memoryview(bytearray(CHUNK_BYTES + _RECORD_BYTES))
        self._batch = _Batch()
        self._end: str | None = None  # Why nothing follows this batch.
        # Of the last write: its packet's counts and their number, its size, and the output before.
        self._writing: tuple[list[int], int, int, int] = ([], -1, 0, 0)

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
        """Fills `space` and appends the count, if there is anything; says whether there is more.

        Until it has said no, nothing more may be received.
        """
        arrival, batch = self.arrival, self._batch
        if len(arrival) == 1:
            arrival.extend(map(self._incoming.write, (self.space[: arrival[0]],)))
        arrival.clear()
        end = self._open_records(batch)
        start = batch.given[0] + sum(batch.given[1])
        size = min(len(space), end - start)
        if size:
            space[:size] = self._plain[start : start + size]
            batch.given = (start, counts)
            counts.append(size)
        elif self._end is not None:
            raise Broken(self._end)
        if start + size < end or self._end is not None:
            return True
        self._batch = _Batch()
        return False

    def _open_records(self, batch: _Batch) -> int:
        """Decrypts all whole records. One byte opens each, and then its size can be asked for."""
        tls, incoming, plain = self._ssl, self._incoming, self._plain
        read: Any = tls.read  # Its stub takes no memoryview.
        start, end, before = batch.record
        try:
            if before and self._was_opened(before):
                end = start + 1 + tls.pending()
            while self._end is None:
                if start == end:
                    if not incoming.pending:
                        break
                    batch.record = (start, start, incoming.pending)
                    if not read(1, plain[start:]):
                        self._end = SERVER_CLOSED
                        break
                    end = start + 1 + tls.pending()
                batch.record = (start, end, 0)
                if rest := tls.pending():
                    read(rest, plain[start + 1 :])
                start = end
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._end = SERVER_CLOSED
        except ssl.SSLError as error:
            self._end = f"TLS failed: {_words(error)}"
        batch.record = (start, start, 0)
        return start

    def _was_opened(self, before: int) -> bool:
        """Whether an interrupted read of one byte got it. If not, it took all the ciphertext."""
        left = self._incoming.pending
        if self._ssl.pending() or 0 < left < before:
            return True
        if 0 < before - left <= _ONE_BYTE_RECORD:  # All of such a record, or part of a longer one.
            self._end = "an interrupt came at a point where TLS cannot be resumed"
        return False

    def encrypt(self, packet: Packet, sealed: list[bytes]) -> None:
        """Counts the rest of the packet as sent, and appends all that is due to `sealed`."""
        outgoing = self._outgoing
        counts, number, size, before = self._writing
        if len(counts) == number and outgoing.pending > before:
            counts.append(size)
        head, tail, counts = packet
        done = sum(counts)
        try:
            while done < len(head) + len(tail):
                part, start = (head, done) if done < len(head) else (tail, done - len(head))
                record = memoryview(part)[start : start + _RECORD_BYTES]  # Written whole or not.
                self._writing = (counts, len(counts), len(record), outgoing.pending)
                counts.append(self._ssl.write(record))
                done += len(record)
        except ssl.SSLError as error:
            raise Broken(f"TLS failed: {_words(error)}") from None
        sealed.extend(map(outgoing.read, (-1,)))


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
