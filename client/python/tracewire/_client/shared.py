"""What a Board and its views share besides their connector. It outlives a reconnect."""

from __future__ import annotations

import os
import threading
import weakref
from typing import TYPE_CHECKING

from .. import _errors
from .book import Book
from .instruments import Layer, Member

if TYPE_CHECKING:
    from .common import AnyLink, Lane
    from .proxies import Description
    from .reservations import Lease


class Shared:
    def __init__(self) -> None:
        self.is_plain = True  # Whether a call may take the short way.
        self.layers = [Layer()]
        self.instruments: tuple[Member, ...] = ()  # Those of all layers.
        self.required: dict[str, bool] = {}  # By function, as far as a vote has needed to know.
        self.modules: dict[str, Home] = {}
        self.leases: dict[Lane, Lease] = {}
        self.lock = threading.RLock()
        self._books: dict[AnyLink, Book] = {}
        _all.add(self)

    def refresh(self) -> None:
        with self.lock:
            self.instruments = tuple(each for layer in self.layers for each in layer.instruments)
            self.required = {}
            self.is_plain = not (self.instruments or self.modules or self.leases)

    def book(self, link: AnyLink, lane: Lane) -> Book:
        book = self._books.get(link)
        if book is None:
            with self.lock:
                for old in list(self._books.values()):
                    if old.protocol.lost is not None and not old.pending and not old.unreported:
                        del self._books[old.link]
                book = self._books.setdefault(link, Book(link, lane))
        return book

    def books_of(self, lane: Lane) -> list[Book]:
        """Those that can be waited for from here."""
        return [
            book
            for book in list(self._books.values())
            if book.lane == lane or (book.lane[0] == lane[0] and book.protocol.lost is not None)
        ]


class Home:
    """The one connection on which a module or a ref exists."""

    def __init__(self, shared: Shared, link: AnyLink, what: str) -> None:
        self.shared = weakref.ref(shared)
        self.link = link
        self.functions: dict[str, Description] = {}
        self._what = what

    def lost(self) -> BaseException:
        protocol = self.link.protocol
        reason = protocol.lost or "it cannot be used from here"
        return _errors.TransportError(
            f"{self._what} was lost with its connection to {protocol.url}: {reason}"
        )

    def foreign(self) -> BaseException:
        url = self.link.protocol.url
        return _errors.ArgumentError(f"{self._what} belongs to another connection, to {url}")


_all: weakref.WeakSet[Shared] = weakref.WeakSet()


def _renew_locks() -> None:
    for shared in _all:  # The thread that held one may not exist in the child.
        shared.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
