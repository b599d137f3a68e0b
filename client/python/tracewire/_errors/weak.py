"""A table of objects that last only while something else needs them, shared between threads."""

from __future__ import annotations

import os
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any


class WeakTable:
    """`with table as entries:` locks it."""

    def __init__(self) -> None:
        self._entries: MutableMapping[object, Any] | None = None
        self._renew_lock()
        if hasattr(os, "register_at_fork"):  # The thread that held the lock is not in the child.
            os.register_at_fork(after_in_child=self._renew_lock)

    def __enter__(self) -> MutableMapping[object, Any]:
        import weakref

        self._lock.acquire()
        if self._entries is None:
            self._entries = weakref.WeakValueDictionary()
        return self._entries

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew_lock(self) -> None:
        self._lock = RLock()
