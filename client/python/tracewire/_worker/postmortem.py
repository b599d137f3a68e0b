"""Keeps the exceptions of calls with `debug`, and with them their frames, for the debugger."""

from __future__ import annotations

import functools
import gc
import threading

from .. import _handlers

KEEP_SECONDS = 600
MOST_KEPT = 32


class _Kept:
    """One error. Each handler of this worker that it passed raised an exception of its own."""

    def __init__(self, error_id: str, caller: int) -> None:
        self.caller = caller
        self.exceptions: list[BaseException] = []  # The outermost handler's first.
        self.timer = threading.Timer(KEEP_SECONDS, _release, [error_id])
        self.timer.daemon = True


_kept: dict[str, _Kept] = {}  # Oldest first.
_watched: set[int] = set()  # The callers whose leaving will be noticed.


def keep(error_id: str, error: BaseException) -> None:
    caller = _handlers.caller()
    if caller.id not in _watched:
        _watched.add(caller.id)
        caller.on_disconnect(functools.partial(_release_for, caller.id))
    kept = _kept.get(error_id)
    if kept is None:
        for oldest in [*_kept][: 1 - MOST_KEPT]:
            _drop(oldest)
        kept = _kept[error_id] = _Kept(error_id, caller.id)
        kept.timer.start()
    if not any(error is known for known in kept.exceptions):
        kept.exceptions.insert(0, error)


def kept_for(error_id: object) -> list[BaseException]:
    kept = _kept.get(error_id) if isinstance(error_id, str) else None
    return [*kept.exceptions] if kept else []


def _release_for(caller: int) -> None:
    _watched.discard(caller)
    _release(*[error_id for error_id, kept in [*_kept.items()] if kept.caller == caller])


def _release(*error_ids: str) -> None:
    for error_id in error_ids:
        _drop(error_id)
    if error_ids:
        gc.collect()  # A frame and its exception often refer to each other.


def _drop(error_id: str) -> None:
    if kept := _kept.pop(error_id, None):
        kept.timer.cancel()
