"""Cuts one connection's bytes into messages, and steers chunks into their bodies. No I/O.

The driver takes `space` and `counts` from `state`, receives into `space`, appends the number of
bytes to `counts`, and calls `digest`. One thread at a time.

Ctrl-C can strike between any two bytecodes, so `state` only ever changes by one assignment, made
after a message is delivered. An interrupted `digest` is simply run again. It may then deliver one
message twice, under the same serial number, by which the receiver knows the repeat.
"""

from __future__ import annotations

import mmap
import re
import sys
from typing import Any, Optional, Protocol

import msgpack
from msgpack import unpackb

from .decoder import decode_message, new_skipper, read_header, refuse_extension
from .limits import CHUNK_BYTES, Limits, Violation

_BUFFER_BYTES = 32 * 1024
_KEPT_BUFFER_BYTES = 4 * CHUNK_BYTES
_TINY_BYTES = 1024  # Whatever counts a message this small declares, they cost little memory.
_SMALL_BYTES = 8192  # Most errors fit. Up to here, it pays to decode without finding the end first.
_RESPONSE_START = 0x94
_PEEK_BYTES = 64  # Between chunks, so that the next one's bytes go straight to their body.
_CHUNK_START = re.compile(
    rb"\x93\x02\xa8tw\.chunk\x93([\x00\x01])"
    rb"([\x00-\x7f]|\xcc.|\xcd..|\xce....)(\xc4.|\xc5..|\xc6....)",
    re.DOTALL,
)


class Download:
    """A body on its way in, gathered in the memory that its tensors will keep."""

    def __init__(self, size: int, wake: Any) -> None:
        self.body = _reserve(size)
        self.complete = size == 0
        self._wake = wake
        self._claimed = (0, -1)  # Up to which byte, and by which message.

    def claim(self, serial: int, size: int) -> memoryview:
        """Where the next chunk goes."""
        end, claimant = self._claimed
        if claimant != serial:
            end += size
            if end > len(self.body):
                raise Violation(f"its chunks run past the {len(self.body)} bytes it announced")
            self._claimed = (end, serial)
        return self.body[end - size : end]

    def chunk_arrived(self) -> None:
        if self._claimed[0] == len(self.body):
            self.complete = True
            self._wake()


def _reserve(size: int) -> memoryview:
    """Writable memory aligned to 64 bytes, whose pages cost nothing until they are filled."""
    numpy = sys.modules.get("numpy")
    if hasattr(numpy, "empty"):  # Its allocator reuses memory and asks for huge pages.
        block = numpy.empty(size + 64, "u1")  # type: ignore[union-attr]
        start = -block.__array_interface__["data"][0] % 64
        return memoryview(block)[start : start + size]
    return memoryview(mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY))[:size]


class Receiver(Protocol):
    accepted: Limits
    downloads: dict[tuple[int, int], Download]

    def deliver(self, serial: int, message: Any, size: int) -> None: ...


# space, counts, buffer, start and end of the bytes not yet delivered, the next message's serial,
# and whether `space` is the rest of a chunk, with its body if that is still wanted.
_State = tuple[memoryview, list[int], memoryview, int, int, int, bool, Optional[Download]]


class Inflow:
    def __init__(self) -> None:
        buffer = memoryview(bytearray(_BUFFER_BYTES))
        self.state: _State = (buffer, [], buffer, 0, 0, 0, False, None)
        # Saves skipping again through the start of a long message. Lost if `digest` is interrupted.
        self._framer: _Framer | None = None
        self._not_lone: list[int] | None = (
            None  # The `counts` that were tried in vain as one message.
        )

    def digest(self, receiver: Receiver) -> None:
        """Delivers every message that is complete. Raises Violation, after which all is lost."""
        space, counts, buffer, start, end, serial, in_chunk, download = self.state
        count = counts[0] if counts else 0
        if in_chunk:
            self._continue_chunk(space[count:], buffer, serial, download)
            return
        message = None if end or counts is self._not_lone else _lone_message(buffer, count)
        if message is None:
            self._digest_all(receiver, buffer, start, end + count, serial)
        else:
            receiver.deliver(serial, message, count)
            self.state = (buffer, [], buffer, 0, 0, serial + 1, False, None)

    def take_response(self, id: int) -> list[Any] | None:
        """In place of `digest`, if all that was received is this request's response."""
        _, counts, buffer, _, end, serial, in_chunk, _ = self.state
        if end or in_chunk or not counts:
            return None
        message = _lone_message(buffer, counts[0])
        if type(message) is not list or len(message) != 4:
            self._not_lone = counts if message is None else None
            return None
        if message[0] != 1 or message[1] != id or type(message[1]) is not int:
            return None
        self.state = (buffer, [], buffer, 0, 0, serial + 1, False, None)
        return message

    def _digest_all(
        self, receiver: Receiver, buffer: memoryview, start: int, end: int, serial: int
    ) -> None:
        framer, self._framer = self._framer, None
        limits = receiver.accepted
        while start < end:
            chunk = _CHUNK_START.match(buffer, start, end)
            if chunk:
                framer = None
                target, download = _place_chunk(receiver, serial, chunk)
                here = min(len(target), end - chunk.end())
                start = chunk.end() + here
                target[:here] = buffer[chunk.end() : start]
                if start == end:
                    self._continue_chunk(target[here:], buffer, serial, download)
                    return
                if download:
                    download.chunk_arrived()
            else:
                framer = framer or _Framer(limits.max_message_bytes)
                size = framer.next_size(buffer[start:end])
                if not size:
                    break
                message = decode_message(buffer[start : start + size], limits)
                receiver.deliver(serial, message, size)
                start += size
            serial += 1
            self.state = (buffer[end:], [], buffer, start, end, serial, False, None)
        if start == end:
            framer, start, end = None, 0, 0
            if len(buffer) > _KEPT_BUFFER_BYTES:
                buffer = memoryview(bytearray(_BUFFER_BYTES))
        elif len(buffer) - end < _TINY_BYTES:
            rest = buffer[start:end]
            buffer = memoryview(bytearray(max(2 * len(rest), 2 * _BUFFER_BYTES)))
            start, end = 0, len(rest)
            buffer[:end] = rest
        self.state = (buffer[end:], [], buffer, start, end, serial, False, None)
        self._framer = framer

    def _continue_chunk(
        self, rest: memoryview, buffer: memoryview, serial: int, download: Download | None
    ) -> None:
        if rest:
            self.state = (rest, [], buffer, 0, 0, serial, True, download)
            return
        if download:
            download.chunk_arrived()
        space = buffer[:_PEEK_BYTES] if download and not download.complete else buffer
        self.state = (space, [], buffer, 0, 0, serial + 1, False, None)


def _lone_message(buffer: memoryview, count: int) -> Any:
    """What the first `count` bytes hold if that is exactly one message of plain values, or None."""
    try:
        if count <= _TINY_BYTES:
            return unpackb(buffer[:count], ext_hook=refuse_extension)
        if count <= _SMALL_BYTES and buffer[0] == _RESPONSE_START:
            return unpackb(buffer[:count], ext_hook=refuse_extension, max_array_len=_TINY_BYTES)
    except ValueError:
        pass
    return None


def _place_chunk(
    receiver: Receiver, serial: int, header: re.Match[bytes]
) -> tuple[memoryview, Download | None]:
    size = int.from_bytes(header[3][1:], "big")
    if size > CHUNK_BYTES:
        raise Violation(f"it declared a chunk of {size} bytes; the limit is {CHUNK_BYTES}")
    download = receiver.downloads.get((header[1][0], unpackb(header[2])))
    if download is None:  # Its call has ended.
        return memoryview(bytearray(size)), None
    return download.claim(serial, size), download


class _Framer:
    """Finds where messages end, looking at each byte once and building nothing."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._skipper = new_skipper()
        self._start = 0
        self._fed = 0

    def next_size(self, data: memoryview) -> int:
        """The size of the message that `data` starts with, or 0 if it is not all there."""
        if not (0x93 <= data[0] <= 0x95 or data[0] in (0xDC, 0xDD)):
            raise Violation(f"it sent {bytes(data[:40])!r}, which is no MessagePack-RPC message")
        self._skipper.feed(data[self._fed - self._start :])
        self._fed = self._start + len(data)
        try:
            self._skipper.skip()
        except msgpack.OutOfData:
            self._check(max(len(data), _least_size(data)))
            return 0
        except (msgpack.StackError, RecursionError):
            raise Violation("it sent a message that is nested too deeply") from None
        except ValueError:
            raise Violation(f"it sent {bytes(data[:40])!r}..., which is not msgpack") from None
        size: int = self._skipper.tell() - self._start
        self._start += size
        self._check(size)
        return size

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise Violation(
                f"it declared a message of at least {size} bytes; "
                f"the limit is {self._limit} (max_message_bytes)"
            )


def _least_size(data: memoryview) -> int:
    """What the first few headers of an unfinished message declare, to refuse it early."""
    at, values = 0, 1
    for _ in range(32):
        try:
            what, length, at = read_header(data, at)
        except IndexError:
            break
        values -= 1
        if what in ("array", "map"):
            values += length
        else:
            at += length
    return at + values
