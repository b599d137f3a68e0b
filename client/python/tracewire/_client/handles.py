"""Refs as the encoder sees them: numbers that stand for values on one connection. No I/O."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .limits import CHANGED_REF, REF, Refusal

if TYPE_CHECKING:
    from .protocol import Protocol


class Handle:
    __slots__ = ("_number", "_protocol")
    _number: int
    _protocol: Protocol


class InOut:
    __slots__ = ("ref",)

    def __init__(self, ref: Handle) -> None:
        self.ref = ref

    def __repr__(self) -> str:
        return f"inout({self.ref!r})"


def inout(ref: Handle) -> InOut:
    """Marks a Ref among a call's arguments as one that the call changes."""
    if not isinstance(ref, Handle):
        raise TypeError(f"inout takes a Ref, not {type(ref).__name__}; board.put(value) makes one")
    return InOut(ref)


class UnexpectedRef(Refusal):
    """A ref was met by an encoder that had nowhere to note it."""

    def __init__(self) -> None:
        super().__init__("cannot send a Ref, which can only be an argument of a call")


class RefUse:
    """The refs among one call's arguments, by number. They are kept alive until it is sent."""

    def __init__(self, protocol: Protocol, site: Callable[[], str]) -> None:
        self._site = site
        self._protocol = protocol
        self.named: dict[int, Any] = {}
        self.changed: dict[int, Any] = {}

    def encode(self, value: Handle | InOut) -> bytes:
        ref = value.ref if isinstance(value, InOut) else value
        home = ref._protocol
        if home is not self._protocol:
            fate = "" if home.lost is None else f", and was lost with it: {home.lost}"
            raise Refusal(f"this Ref belongs to another connection, to {home.url}{fate}")
        self.named[ref._number] = ref
        if ref is not value:
            if ref._number in self.changed:
                raise Refusal("this Ref is marked inout twice in one call")
            self.changed[ref._number] = ref
        return struct.pack("<BBQ", 0xD7, REF if ref is value else CHANGED_REF, ref._number)

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"refs": list(self.named)} if self.named else {}
        if self.changed:
            options.update(changes=list(self.changed), site=self._site())
        return options
