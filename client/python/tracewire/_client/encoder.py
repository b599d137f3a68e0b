"""Python values to bytes. No I/O.

Large tensors and byte strings are not copied: they stand in the output as views of the caller's
own memory. Whatever the daemon would refuse is refused here, with its place.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Union

import msgpack

from .._values import RawTensor, lower
from .handles import Handle, InOut, RefUse, UnexpectedRef
from .limits import (
    BYTES_PER_VALUE,
    CALLBACK,
    COMPLEX,
    ENVELOPE_VALUES,
    TENSOR,
    TUPLE_MARK,
    Limits,
    Refusal,
    over_limit,
)

Buffer = Union[bytes, bytearray, memoryview]

_SHARE_BYTES = 32 * 1024  # From here on, a view costs less than a copy.
_ALIGNMENT = 64
_MAX_LENGTH = 2**32 - 1  # Of one msgpack string, byte string or extension.
_MARK = bytes([0xD4, TUPLE_MARK, 0])
NUMBERS = frozenset([type(None), bool, int, float])
_LEAVES = NUMBERS | {str}


# A Packer is costly to make, and not for two threads at once.
_idle_packers: list[Any] = []
_MAX_IDLE_PACKER_BYTES = 2**20


def _take_packer() -> Any:
    try:
        return _idle_packers.pop()
    except IndexError:
        return msgpack.Packer(unicode_errors="surrogatepass")


def pack(value: object) -> bytes:
    """Encodes an envelope or simple values. A tuple is a plain array here."""
    try:
        packer = _idle_packers.pop()  # As _take_packer does: this is on the path of every call.
    except IndexError:
        packer = _take_packer()
    packed: bytes = packer.pack(value)
    if len(packed) < _MAX_IDLE_PACKER_BYTES:
        _idle_packers.append(packer)
    return packed


def are_simple(values: Iterable[object]) -> bool:
    """Whether these are a few small scalars, which msgpack encodes rightly by itself."""
    for value in values:
        kind = type(value)
        if kind is int:
            if not -0x8000000000000000 <= value <= 0xFFFFFFFFFFFFFFFF:  # type: ignore[operator]
                return False
        elif kind is str or kind is bytes:
            if len(value) > 1024:  # type: ignore[arg-type]
                return False
        elif kind not in NUMBERS:
            return False
    return True


class Encoder:
    """Writes values one after another. Callables and refs need a place to be noted in."""

    def __init__(
        self,
        limits: Limits,
        callbacks: list[Callable[..., Any]] | None = None,
        refs: RefUse | None = None,
    ) -> None:
        self._refs = refs
        self._limits = limits
        self._callbacks = callbacks
        self._packer = _take_packer()
        self._parts: list[Buffer] = []
        self._parts_size = 0
        self._tail = bytearray()
        self._values_left = limits.max_decoded_bytes // BYTES_PER_VALUE - ENVELOPE_VALUES
        self._open: set[int] = set()

    @property
    def size(self) -> int:
        return self._parts_size + len(self._tail)

    def parts(self) -> list[Buffer]:
        """All that was written, in order. Nothing more may be written."""
        if self.size > self._limits.max_body_bytes:
            raise over_limit(f"cannot send {self.size} bytes", self._limits, "max_body_bytes")
        if self.size < _MAX_IDLE_PACKER_BYTES:
            _idle_packers.append(self._packer)
        del self._packer
        return [*self._parts, self._tail]

    def array_header(self, count: int) -> None:
        self._tail += self._packer.pack_array_header(count)

    def write(self, value: Any, depth: int) -> None:
        """`depth` is how many arrays and maps stand around the value, the message's included."""
        kind = type(value)
        if kind in _LEAVES:
            self._leaf(value)
        elif kind is list or kind is tuple or kind is dict:
            self._enter(value, depth)
            if kind is tuple:
                self._tail += self._packer.pack_array_header(len(value) + 1) + _MARK
            elif self._packed_flat(value):
                return
            elif kind is list:
                self._tail += self._packer.pack_array_header(len(value))
            else:
                self._tail += self._packer.pack_map_header(len(value))
            self._open.add(id(value))
            place: object = None
            try:
                # A copy, so that the count written holds even if another thread changes the value.
                for place, item in list(value.items() if kind is dict else enumerate(value)):
                    if kind is dict:
                        self.write(place, depth + 1)
                    self.write(item, depth + 1)
            except Refusal as refusal:
                refusal.path.append(place)
                raise
            self._open.discard(id(value))
        elif kind is bytes:
            self._bytes(value)
        elif kind is complex:
            self._tail += struct.pack("<BBdd", 0xD8, COMPLEX, value.real, value.imag)
        elif kind is RawTensor:
            self._tensor(value)
        elif callable(value):
            self._callback(value)
        elif isinstance(value, (Handle, InOut)):
            if self._refs is None:
                raise UnexpectedRef
            self._tail += self._refs.encode(value)
        else:
            try:
                lowered = lower(value)
            except TypeError as error:
                raise Refusal(str(error)) from None
            self.write(lowered, depth)

    def _leaf(self, value: object) -> None:
        try:
            packed = self._packer.pack(value)
        except OverflowError:
            bits = value.bit_length()  # type: ignore[attr-defined]
            number = f"the integer {value}" if bits <= 256 else f"an integer of {bits} bits"
            raise Refusal(f"cannot send {number}, which does not fit in 64 bits") from None
        except ValueError:
            raise Refusal("cannot send a string of 4 GiB or more") from None
        self._append(packed)

    def _enter(self, container: Any, depth: int) -> None:
        if id(container) in self._open:
            raise Refusal(f"cannot send a {type(container).__name__} that contains itself")
        if depth >= self._limits.max_nesting:
            raise over_limit("cannot send a value nested this deeply", self._limits, "max_nesting")
        kind = type(container)
        self._values_left -= len(container) * (2 if kind is dict else 1) + (kind is tuple)
        if self._values_left < 0:
            what = f"cannot send this many values, at {BYTES_PER_VALUE} bytes each"
            raise over_limit(what, self._limits, "max_decoded_bytes")

    def _packed_flat(self, container: Any) -> bool:
        """Leaves a list or dict of scalars to msgpack, which is many times faster."""
        if not _LEAVES.issuperset(map(type, container)):
            return False
        if type(container) is dict and not _LEAVES.issuperset(map(type, container.values())):
            return False
        try:
            self._append(self._packer.pack(container))
        except (OverflowError, ValueError):
            return False  # The slow way finds the place.
        return True

    def _append(self, data: Buffer) -> None:
        if len(data) < _SHARE_BYTES:
            self._tail += data
            return
        self._parts += [self._tail, data]
        self._parts_size += len(self._tail) + len(data)
        self._tail = bytearray()

    def _bytes(self, data: bytes) -> None:
        if len(data) > _MAX_LENGTH:
            raise Refusal("cannot send bytes of 4 GiB or more")
        if len(data) < 2**16:
            self._tail += self._packer.pack(data)
        else:
            self._tail += struct.pack(">BI", 0xC6, len(data))
            self._append(data)

    def _tensor(self, tensor: RawTensor) -> None:
        code, bits, shape, data = tensor.fields()
        layout = struct.Struct(f"<BBHI{len(shape)}Q")
        if len(data) < _SHARE_BYTES:
            head = layout.pack(code, bits, len(shape), 0, *shape)
            self._tail += self._packer.pack(msgpack.ExtType(TENSOR, head + data))
            return
        padding = -(self.size + struct.calcsize(">BIB") + layout.size) % _ALIGNMENT
        length = layout.size + padding + len(data)
        if length > _MAX_LENGTH:
            raise Refusal("cannot send a tensor of 4 GiB or more")
        self._tail += struct.pack(">BIB", 0xC9, length, TENSOR)
        self._tail += layout.pack(code, bits, len(shape), padding, *shape) + bytes(padding)
        self._append(data)

    def _callback(self, function: Callable[..., Any]) -> None:
        if self._callbacks is None:
            raise Refusal("cannot send a callable, which can only be an argument of call or stream")
        self._tail += struct.pack("<BBI", 0xD6, CALLBACK, len(self._callbacks))
        self._callbacks.append(function)


def describe_path(path: Sequence[object]) -> str:
    """`["rows"][3]`, from a Refusal's path."""
    steps = [f"[{quote(step)}]" for step in reversed(path)]
    return "".join(steps if len(steps) <= 12 else [*steps[:8], "...", *steps[-3:]])


def quote(key: object) -> str:
    if isinstance(key, str):
        import json

        return json.dumps(key if len(key) <= 60 else key[:57] + "...", ensure_ascii=False)
    import reprlib

    return reprlib.repr(key)
