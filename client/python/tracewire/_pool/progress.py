"""A map's progress bar, on standard error if that is a terminal."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time

_REDRAW_SECONDS = 0.1
_CELLS = 20


class Bar:
    """Any thread may advance it. With no `total` it only counts."""

    def __init__(self, total: int | None, is_wanted: bool | None) -> None:
        self._total = total
        self._done = self._failed = self._width = 0
        self._start = self._due = time.monotonic()
        self._lock = threading.RLock()
        self._is_shown = bool(is_wanted)
        if is_wanted is None:
            with contextlib.suppress(AttributeError, ValueError):  # There is none, or it is closed.
                self._is_shown = sys.stderr.isatty()

    def advance(self, done: int, failed: int = 0) -> None:
        with self._lock:
            self._done += done
            self._failed += failed
            if self._is_shown and time.monotonic() >= self._due:
                self._due = time.monotonic() + _REDRAW_SECONDS
                self._draw("")

    def close(self) -> None:
        with self._lock:
            if self._is_shown and self._width:
                self._draw("\n")
            self._is_shown = False

    def _draw(self, end: str) -> None:
        line = f"{self._done} jobs"
        if self._total:
            cells = "#" * min(_CELLS * self._done // self._total, _CELLS)
            line = f"[{cells:-<{_CELLS}}] {self._done}/{self._total} jobs"
        if self._failed:
            line += f", {self._failed} failed"
        line += f", {self._done / max(time.monotonic() - self._start, 1e-3):.1f}/s"
        self._width = max(self._width, len(line))
        columns = 80
        with contextlib.suppress(AttributeError, OSError, ValueError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or columns
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It must not cost a job.
            sys.stderr.write(f"\r{line.ljust(self._width)[: columns - 1]}{end}")
            sys.stderr.flush()
