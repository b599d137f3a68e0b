"""One call, from its request to its last message. No I/O.

Whoever reads the connection only files what arrives in the call's inbox. Everything else is done by
the caller, through `step`: it alone answers the daemon and grants credit. So a caller that is slow
holds back its own call and no other.
"""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .. import _errors
from .decoder import decode_body
from .encoder import Buffer, Encoder, describe_path, pack
from .inflow import Download
from .limits import Refusal, over_limit

if TYPE_CHECKING:
    from .handles import RefUse
    from .protocol import Protocol

# What `step` gives, and what waits in an inbox. A call ends with a RESULT or an ERROR.
RESULT = 0  # The value.
ERROR = 1  # An exception, ready to raise.
ITEM = 2  # The next value of a stream.
CALLBACK = 3  # A Request to run and `answer`.
OUTPUT = 4  # A file descriptor and its text.
SEND = 5  # Send what the socket takes of the outbox, and step again.
FULL = 6  # Step again when more of the outbox is sent, or the call is woken.
WAIT = 7  # Step again when the call is woken.
FRAME, BODY, REQUEST = 8, 9, 10  # In an inbox only: an error frame, a result's size, a Request.

ARGUMENTS_SIDE, RESULT_SIDE = 0, 1
_TERMINAL = 2**32 - 1  # The index of that callback.

Step = tuple[int, Any]
Packet = tuple[Buffer, Buffer, list[int]]  # Two runs of bytes, and the size of each write so far.


def is_sent(packet: Packet | None) -> bool:
    return packet is not None and sum(packet[2]) == len(packet[0]) + len(packet[1])


class Request:
    """What the daemon asks of a caller: to take an item, or to run a callback."""

    def __init__(self, id: int, name: str, args: Any, options: dict[Any, Any]) -> None:
        self.id = id
        self.name = name
        self.args = args
        self.kwargs = options.get("kwargs") or {}
        self.size = options.get("size")
        self.parent = options["parent"]
        self.function: Any = None
        self.cancelled = False


class Upload:
    """A body on its way out."""

    def __init__(self, parts: list[Buffer], wake: Callable[[], object]) -> None:
        self.parts = deque(memoryview(part) for part in parts if len(part))
        self.wake = wake
        self.sent = 0
        self.credit = (0, -1)  # In all, and the serial of the message that last added to it.

    def take(self, most: int) -> memoryview | None:
        """The next chunk, if there is credit for one."""
        size = min(most, self.credit[0] - self.sent)
        if size <= 0:
            return None
        part = self.parts.popleft()
        if len(part) > size:
            self.parts.appendleft(part[size:])
        self.sent += min(size, len(part))
        return part[:size]


class Exchange:
    # Defaults stand in the class, so that a plain call sets as little as it can.
    id = -1
    protocol: Protocol
    callbacks: list[Callable[..., Any]] | tuple[()] = ()
    takes_callbacks = True
    terminal: Callable[..., Any] | None = None  # With `debug`: the callback that pdb talks to.
    refs: RefUse | None = None  # Without it, `start` raises UnexpectedRef if it meets one.
    span: object = None  # With `trace`: the board's account of the call.
    request: Packet | None = None  # Between `prepare` and `launch`.
    last_packet: Packet | None = None  # The one that completes the request.
    bell: Callable[[], object] | None = None  # Set by a driver while the caller sleeps.
    deadline: float | None = None  # The driver's too: when it stops waiting.
    has_news = False  # Whether `step` may have something else to say than WAIT.
    ended = False  # The response has come, though it may not have been looked at.
    failed = False
    bytes_filed = 0
    bytes_taken = 0
    _seen = -1
    _request_id = -1  # Of the latest that was taken from the inbox.
    _transfer: Iterator[Step] | None = None
    _transfer_key = (0, 0)  # Its side and id, in `_transfer_table`.
    _transfer_table: dict[tuple[int, int], Any]
    _items_lost = False
    _decoders: dict[int, codecs.IncrementalDecoder] | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.inbox: deque[tuple[int, int, Any, int]] = deque()  # Serial, kind, value and size.

    def wake(self) -> None:
        self.has_news = True
        bell = self.bell
        if bell is not None:
            bell()

    def step(self) -> Step:
        """Says what the caller is to do next."""
        inbox = self.inbox
        if inbox and inbox[0][1] == RESULT and self._transfer is None and self._seen < 0:
            # The result is all that came, so there is nothing for `close` to do but this.
            self.protocol.calls.pop(self.id, None)
            self.id = -1
            return RESULT, inbox.popleft()[2]
        self.has_news = False
        step = self._step()
        if step[0] != WAIT:
            self.has_news = True
        return step

    def _step(self) -> Step:
        lost = self.protocol.lost  # Read first: all that came before the loss is in the inbox.
        inbox = self.inbox
        while True:
            if self._transfer is not None:
                step = next(self._transfer, None)
                if step is None:
                    self._end_transfer()
                    continue
                if lost is None or step[0] < SEND:
                    return step
                if self.failed:
                    continue  # The transfer gives up, and the error that came is told.
                break
            if not inbox:
                break
            serial, kind, value, size = inbox.popleft()
            if serial <= self._seen:
                continue
            self._seen = serial
            if kind == RESULT:
                return RESULT, value
            self.bytes_taken += size
            step = self._open(kind, value)
            if step is not None:
                return step
        if lost is None:
            return WAIT, None
        return ERROR, self._transport_error(lost)

    def close(self) -> bool:
        """Forgets the call, and cancels it if it is still open; then there is something to send.

        Safe at any point, and more than once.
        """
        if self.id < 0:
            return False
        protocol = self.protocol
        unfinished = self._transfer is not None or bool(self.inbox)
        cancel = self.id in protocol.calls and (not self.ended or (unfinished and not self.failed))
        if cancel:
            protocol.queue(pack([2, "tw.cancel", [self.id]]))
        protocol.calls.pop(self.id, None)
        if self._transfer is not None:
            self._end_transfer()
        protocol.requests.pop(self._request_id, None)
        while self.inbox:
            _, kind, value, _ = self.inbox.popleft()
            if kind == REQUEST:
                protocol.requests.pop(value.id, None)
        self.id = -1
        return cancel

    def start_upload(self, side: int, id: int, parts: list[Buffer], request: Any = None) -> None:
        """Makes ready to send a body. Do so before announcing it, since credit may come at once."""
        upload = Upload(parts, self.wake)
        self._end_transfer()
        self._transfer_key, self._transfer_table = (side, id), self.protocol.uploads
        self._transfer = self._upload(side, id, upload, request)
        self.protocol.uploads[side, id] = upload

    def answer(self, request: Request, result: object) -> None:
        """Queues a callback's result."""
        protocol = self.protocol
        encoder = Encoder(protocol.limits)
        try:
            encoder.write(result, 1)
            parts = encoder.parts()
        except Refusal as refusal:
            place = f"{self.name}: callback's result{describe_path(refusal.path)}"
            self.answer_error(request, error_for(refusal, place, _errors.ReturnError))
            return
        if encoder.size <= protocol.chunk_bytes:
            protocol.requests.pop(request.id, None)
            protocol.queue(b"".join([b"\x94\x01", pack(request.id), b"\xc0", *parts]))
        else:
            self.start_upload(RESULT_SIDE, request.id, parts, request)
            protocol.queue(pack([2, "tw.result", [request.id, encoder.size]]))

    def answer_error(self, request: Request, error: BaseException) -> None:
        """Queues what a callback raised."""
        protocol = self.protocol
        encoder = Encoder(protocol.limits._replace(max_body_bytes=2**32))
        frame = _errors.capture(error, host=protocol.own_host, call=self.name)
        try:
            encoder.write(frame, 1)
            fits = encoder.size < protocol.limits.max_message_bytes - 16
        except Refusal:
            fits = False
        parts = encoder.parts() if fits else [pack(_shortened(frame))]
        protocol.requests.pop(request.id, None)
        protocol.queue(b"".join([b"\x94\x01", pack(request.id), *parts, b"\xc0"]))

    def remaining_output(self) -> list[tuple[int, str]]:
        """The ends of characters that the handler never finished."""
        decoders = (self._decoders or {}).items()
        return [(fd, decoder.decode(b"", final=True)) for fd, decoder in decoders]

    def _open(self, kind: int, value: Any) -> Step | None:
        if kind == FRAME:
            return ERROR, _errors.rebuild(value)
        if kind == ERROR:
            return self._unreadable(value, "the result")
        if kind == OUTPUT:
            fd, data = value
            self._decoders = self._decoders or {}
            if fd not in self._decoders:
                self._decoders[fd] = codecs.getincrementaldecoder("utf-8")("backslashreplace")
            return OUTPUT, (fd, self._decoders[fd].decode(data))
        if kind == REQUEST:
            self.protocol.requests.pop(self._request_id, None)  # If it was left unanswered.
            self._request_id = value.id
            if value.size is None:
                return self._serve(value)
        self._transfer_table = self.protocol.downloads
        if kind == BODY:
            self._transfer_key = (RESULT_SIDE, self.id)
            self._transfer = self._download(value, None)
        else:
            self._transfer_key = (ARGUMENTS_SIDE, value.id)
            self._transfer = self._download(value.size, value)
        return None

    def _serve(self, request: Request) -> Step | None:
        args, kwargs = request.args, request.kwargs
        request.args = request.kwargs = None  # Or they would live until the next request.
        if request.name == "tw.item":
            if self._items_lost:
                return None
            if type(args) is not list or len(args) != 1:
                return self._unreadable(args, "an item")
            self.protocol.requests.pop(request.id, None)
            self.protocol.queue(pack([1, request.id, None, None]))
            return ITEM, args[0]
        if self.ended:
            return None
        if request.cancelled:
            self.answer_error(request, _errors.Cancelled("the handler gave up on the callback"))
        elif request.name != "tw.callback":
            self.answer_error(request, _errors.NoSuchFunction(f"a client has no {request.name}"))
        elif type(args) is not list or type(kwargs) is not dict or not args:
            return self._unreadable(args, "a callback's arguments")
        elif type(args[0]) is int and args[0] == _TERMINAL and self.terminal is not None:
            request.function, request.args, request.kwargs = self.terminal, args[1:], {}
            return CALLBACK, request
        elif type(args[0]) is not int or not 0 <= args[0] < len(self.callbacks):
            self.answer_error(request, _errors.NoSuchFunction("this call has no such callback"))
        else:
            request.function = self.callbacks[args[0]]
            request.args, request.kwargs = args[1:], kwargs
            return CALLBACK, request
        return SEND, None

    def _upload(self, side: int, id: int, upload: Upload, request: Any) -> Iterator[Step]:
        protocol = self.protocol
        start = b"\x93\x02\xa8tw.chunk\x93" + pack(side) + pack(id) + b"\xc6"
        while upload.parts and not self.ended:
            if request and request.cancelled:
                self.answer_error(request, _errors.Cancelled("the handler gave up on the callback"))
                yield SEND, None
                return
            chunk = upload.take(protocol.chunk_bytes)
            if chunk is None:
                yield WAIT, None
                continue
            packet: Packet = (start + len(chunk).to_bytes(4, "big"), chunk, [])
            if not upload.parts and not request:
                self.last_packet = packet
            protocol.outbox.append(packet)
            yield SEND, None
            # One chunk at a time, so that other calls' messages get in between. A link that
            # cannot send empties the outbox, and is to be read to its end.
            while protocol.outbox and not is_sent(packet) and not self.ended:
                yield FULL, None
        if request:
            protocol.requests.pop(request.id, None)

    def _download(self, size: int, request: Request | None) -> Iterator[Step]:
        protocol = self.protocol
        is_item = request is not None and request.name == "tw.item"
        what = "an item" if is_item else "a callback's arguments" if request else "the result"
        if size > protocol.accepted.max_body_bytes:
            refusal = over_limit(f"it has {size} bytes", protocol.accepted, "max_body_bytes")
            yield self._unreadable(refusal, what)
            return
        try:
            download = protocol.downloads[self._transfer_key] = Download(size, self.wake)
        except (MemoryError, OSError, OverflowError):
            yield ERROR, MemoryError(f"{self.name}: no memory for the {size} bytes of {what}")
            return
        protocol.queue(pack([2, "tw.credit", [*self._transfer_key, size]]))
        yield SEND, None
        while not download.complete:
            if self.failed or (request and (request.cancelled or (self.ended and not is_item))):
                if download.complete:  # Another thread read both its end and what followed.
                    break
                self._items_lost |= is_item
                if request and not self.ended:
                    self.answer_error(request, _errors.Cancelled("the handler gave up"))
                    yield SEND, None
                return
            yield WAIT, None
        # No variable of this frame may keep the body alive while the caller has the value.
        del download
        yield self._finish_download(request, what)

    def _finish_download(self, request: Request | None, what: str) -> Step:
        body = self.protocol.downloads.pop(self._transfer_key).body
        if request is None:
            self._transfer = None
        try:
            value = decode_body(body, self.protocol.accepted)
        except Refusal as refusal:
            return self._unreadable(refusal, what)
        if request is None:
            return RESULT, value
        if type(value) is list and len(value) == 2:
            request.args, request.kwargs = value[0], value[1] or {}
        return self._serve(request) or (SEND, None)

    def _end_transfer(self) -> None:
        if self._transfer is not None:
            self._transfer_table.pop(self._transfer_key, None)
            self._transfer = None

    def _unreadable(self, problem: object, what: str) -> Step:
        refusal = problem if isinstance(problem, Refusal) else Refusal("it has the wrong form")
        return ERROR, error_for(refusal, f"{self.name}: cannot read {what}", _errors.ReturnError)

    def _transport_error(self, reason: str) -> BaseException:
        sent = is_sent(self.last_packet)
        if not self.protocol.hello:
            return _errors.TransportError(reason)
        goodbye = self.protocol.goodbye
        if goodbye and goodbye[0] == "tracewire.AccessDenied":
            return _errors.AccessDenied(f"{self.name}: {goodbye[1]}")
        fate = "may have run" if sent else "did not run"
        return _errors.TransportError(
            f"{self.name}: lost the connection to {self.protocol.url}: {reason}; the call {fate}",
            may_have_run=sent,
        )


def error_for(refusal: Refusal, place: str, kind: type[BaseException]) -> BaseException:
    message = f"{place}: {refusal.reason}"
    if refusal.setting is None:
        return kind(message)
    error = _errors.LimitExceeded(message)
    error.setting, error.limit = refusal.setting, refusal.limit
    return error


def _shortened(frame: dict[str, Any]) -> dict[str, Any]:
    return {
        "kind": frame["kind"][:200],
        "message": frame["message"][:200],
        "bases": frame.get("bases", [])[:8],
        "cut": ["The rest of this error was over the daemon's limits for one message."],
    }
