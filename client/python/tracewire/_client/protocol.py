"""One connection's protocol, shared by the blocking and the asyncio client. No I/O and no clock.

Requests go into `outbox`; what `inflow` delivers is filed with the Exchange that it belongs to.
There is no lock. Any thread may start a call, since each shared table changes by single operations,
and `deliver` does no harm when an interrupt makes it repeat a message.
"""

from __future__ import annotations

import itertools
import socket
from collections import deque
from typing import Any

from .. import _errors
from .encoder import NUMBERS, Buffer, Encoder, are_simple, describe_path, pack, quote
from .exchange import (
    ARGUMENTS_SIDE,
    BODY,
    ERROR,
    FRAME,
    OUTPUT,
    REQUEST,
    RESULT,
    Exchange,
    Packet,
    Request,
    Upload,
    error_for,
)
from .handles import UnexpectedRef
from .inflow import Download, Inflow
from .limits import (
    CHUNK_BYTES,
    ENVELOPE_BYTES,
    MAX_BACKLOG_BYTES,
    Limits,
    Refusal,
    Violation,
    agree,
    over_limit,
)

VERSION = 1
_MAX_ID = 2**32 - 1
_MAX_SIMPLE_ARGUMENTS = 16
_EVENT_BYTES = 512  # What an entry of an inbox costs, besides its message.


class Protocol:
    def __init__(self, url: str) -> None:
        self.url = url
        self.own_host = socket.gethostname()
        self.inflow = Inflow()
        self.outbox: deque[Packet] = deque()
        self.calls: dict[int, Exchange] = {}
        self.requests: dict[int, Request] = {}
        self.uploads: dict[tuple[int, int], Upload] = {}
        self.downloads: dict[tuple[int, int], Download] = {}
        self.limits = self.accepted = Limits()
        self.chunk_bytes = CHUNK_BYTES
        self.hello: dict[Any, Any] = {}
        self.lost: str | None = None  # Why nothing more will come. Final.
        self.goodbye: tuple[str, str] | None = None
        self._ids = itertools.count(1)

    def agree(self, answer: dict[Any, Any]) -> None:
        """Takes the answer to the hello."""
        self.hello = answer
        self.limits, self.accepted = agree(answer.get("limits"))
        self.chunk_bytes = max(1, min(CHUNK_BYTES, self.limits.max_message_bytes - ENVELOPE_BYTES))

    def queue(self, message: Buffer) -> None:
        self.outbox.append((message, b"", []))

    def start(
        self, call: Exchange, args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]
    ) -> None:
        """Queues a request. If it cannot be sent, raises and queues nothing.

        One with refs among its arguments is only prepared, since it may have to wait for room.
        """
        simple = self.encode_simple(call.name, args, kwargs, options)
        if simple is not None:
            self.adopt(call, *simple)
            self.outbox.append(simple[1])
            return
        self.prepare(call, args, kwargs, options)
        if call.refs is None or not call.refs.named:
            self.launch(call)

    def encode_simple(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]
    ) -> tuple[int, Packet] | None:
        """A new id and its request, if the arguments are a few small scalars."""
        if kwargs:
            if len(kwargs) > _MAX_SIMPLE_ARGUMENTS or not are_simple(kwargs.values()):
                return None
            options = {**options, "kwargs": kwargs}
        if len(args) > _MAX_SIMPLE_ARGUMENTS:
            return None
        for value in args:
            if type(value) not in NUMBERS and not are_simple((value,)):
                return None
        id = next(self._ids) & _MAX_ID
        while id in self.calls:
            id = next(self._ids) & _MAX_ID
        try:
            message = pack([0, id, name, args, options] if options else [0, id, name, args])
        except OverflowError:
            return None
        return (id, (message, b"", [])) if len(message) <= self.chunk_bytes else None

    def adopt(self, call: Exchange, id: int, request: Packet) -> None:
        """From now on, what comes for a request of `encode_simple` is filed with `call`."""
        call.protocol = self
        call.id = id
        call.last_packet = request
        self.calls[id] = call

    def prepare(
        self,
        call: Exchange,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: dict[str, Any],
        label: str = "",
    ) -> int:
        """Encodes a request for `launch`, and gives its size. A refusal names it by any `label`."""
        id = next(self._ids) & _MAX_ID
        while id in self.calls:
            id = next(self._ids) & _MAX_ID
        call.protocol = self
        call.id = id
        try:
            message, size = self._encode(call, args, kwargs, options)
        except Refusal as refusal:
            call.id = -1
            if type(refusal) is UnexpectedRef:
                raise
            place = _place(label or call.name, refusal)
            raise error_for(refusal, place, _errors.ArgumentError) from None
        call.request = (message, b"", [])
        return size

    def launch(self, call: Exchange) -> None:
        packet, call.request = call.request, None
        assert packet is not None
        self.calls[call.id] = call
        if (ARGUMENTS_SIDE, call.id) not in self.uploads:
            call.last_packet = packet
        self.outbox.append(packet)

    def _encode(
        self, call: Exchange, args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]
    ) -> tuple[bytes, int]:
        name = pack(call.name)
        if len(name) > self.limits.max_message_bytes - ENVELOPE_BYTES:
            raise over_limit(f"the name has {len(name)} bytes", self.limits, "max_message_bytes")
        call.callbacks = []
        encoder = Encoder(self.limits, call.callbacks if call.takes_callbacks else None, call.refs)
        encoder.array_header(2)
        encoder.write(list(args), 1)
        args_end = encoder.size
        encoder.write(kwargs, 2 if kwargs else 1)
        parts = encoder.parts()
        if call.refs is not None:
            options = {**call.refs.options(), **options}
        if encoder.size + len(name) > self.chunk_bytes:
            call.start_upload(ARGUMENTS_SIDE, call.id, parts)
            return pack(
                [0, call.id, call.name, [], {**options, "size": encoder.size}]
            ), encoder.size
        body = memoryview(b"".join(parts))
        fields: list[Buffer] = [b"\x95\x00", pack(call.id), name, body[1:args_end]]
        fields.append(bytes([0x80 + len(options) + bool(kwargs)]))  # There are fewer than 16.
        fields += map(pack, itertools.chain.from_iterable(options.items()))
        if kwargs:
            fields += [b"\xa6kwargs", body[args_end:]]
        message = b"".join(fields)
        return message, len(message)

    def digest(self) -> None:
        """Files all that the driver has received."""
        try:
            self.inflow.digest(self)
        except Violation as violation:
            self.fail(f"the server broke the protocol: {violation}")

    def fail(self, reason: str) -> None:
        """Ends every call. The first reason stands."""
        if self.lost is None:
            self.lost = reason
        for call in tuple(self.calls.values()):
            call.wake()

    def deliver(self, serial: int, message: Any, size: int) -> None:
        if type(message) is list:
            if len(message) == 4 and message[0] == 1 and type(message[1]) is int:
                call = self.calls.get(message[1])
                if call is None:
                    return
                _, _, error, result = message
                if error is None and type(result) is not Refusal:
                    call.inbox.append((serial, RESULT, result, 0))
                elif error is None or type(error) is Refusal:
                    call.inbox.append((serial, ERROR, result if error is None else error, 0))
                else:
                    call.inbox.append((serial, FRAME, error, 0))
                call.ended = True
                call.failed = error is not None
                call.has_news = True
                if call.bell is not None:
                    call.wake()
                return
            form = tuple(map(type, message[:3]))
            if form[:2] == (int, str) and len(message) == 3 and message[0] == 2:
                self._notified(serial, message[1], message[2], size)
                return
            if form[:3] == (int, int, str) and len(message) in (4, 5) and message[0] == 0:
                self._asked(serial, message, size)
                return
        raise Violation("it sent msgpack that is no request, response or notification")

    def _asked(self, serial: int, message: list[Any], size: int) -> None:
        options = message[4] if len(message) == 5 else {}
        if type(options) is not dict or type(options.get("parent", 0)) is not int:
            raise Violation("it sent a request with malformed options")
        if not _is_size(options.get("size", 0)):
            raise Violation("it sent a request with a malformed size")
        call = self.calls.get(options.get("parent", -1))
        if call is not None and not call.ended:
            request = Request(message[1], message[2], message[3], options)
            self.requests[request.id] = request
            self._file(call, serial, REQUEST, request, size)

    def _notified(self, serial: int, name: str, args: Any, size: int) -> None:
        form = _NOTIFICATIONS.get(name)
        if form is None:
            return
        if type(args) is not list or tuple(map(type, args[: len(form)])) != form:
            raise Violation(f"it sent a malformed {name}")
        if name == "tw.output":
            call = self.calls.get(args[0])
            if call is not None and not call.ended:
                self._file(call, serial, OUTPUT, (1 if args[1] == 1 else 2, args[2]), size)
        elif name == "tw.credit":
            upload = self.uploads.get((args[0], args[1]))
            if upload is not None:
                if upload.credit[1] != serial:
                    upload.credit = (upload.credit[0] + args[2], serial)
                upload.wake()
        elif name == "tw.chunk":
            download = self.downloads.get((args[0], args[1]))
            if download is not None:
                download.claim(serial, len(args[2]))[:] = args[2]
                download.chunk_arrived()
        elif name == "tw.result":
            if not _is_size(args[1]):
                raise Violation(f"it announced a result of {args[1]} bytes")
            call = self.calls.get(args[0])
            if call is not None:
                self._file(call, serial, BODY, args[1], size)
                call.ended = True
                call.wake()
        elif name == "tw.span":
            call = self.calls.get(args[0])
            if call is not None:
                call.span = args[1]
        elif name == "tw.cancel":
            request = self.requests.get(args[0])
            call = self.calls.get(request.parent) if request else None
            if request and call:
                request.cancelled = True
                call.wake()
        else:
            self.goodbye = (args[0], _errors.printable(args[1][:2000]))
            self.fail(f"the daemon said goodbye: {self.goodbye[1]}")

    def _file(self, call: Exchange, serial: int, kind: int, value: object, size: int) -> None:
        size += _EVENT_BYTES
        if call.bytes_filed + size - call.bytes_taken > MAX_BACKLOG_BYTES:
            raise Violation(
                f"it sent {call.name} over {MAX_BACKLOG_BYTES} bytes ahead of its caller"
            )
        call.inbox.append((serial, kind, value, size))
        call.bytes_filed += size
        call.wake()


_NOTIFICATIONS: dict[str, tuple[type, ...]] = {
    "tw.output": (int, int, bytes),
    "tw.credit": (int, int, int),
    "tw.chunk": (int, int, bytes),
    "tw.result": (int, int),
    "tw.span": (int, dict),
    "tw.cancel": (int,),
    "tw.goodbye": (str, str),
}


def _is_size(value: object) -> bool:
    return type(value) is int and value >= 0


def _place(name: str, refusal: Refusal) -> str:
    name = name[:200]
    if not refusal.path:
        return name
    *inside, argument = refusal.path
    label = argument + 1 if isinstance(argument, int) else quote(argument)
    return f"{name}: argument {label}{describe_path(inside)}"
