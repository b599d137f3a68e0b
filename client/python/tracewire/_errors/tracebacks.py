"""Turns remote frames into real traceback objects, without compiling or running anything.

Each remote frame becomes the frame of a generator that never starts. Its file is named
`PATH@HOST`, which no search for a local file matches, and its source is served from memory.
"""

from __future__ import annotations

import sys
from itertools import count
from types import FunctionType, TracebackType

from . import untrusted
from .escaping import one_line
from .weak import WeakTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

    from .untrusted import Frame

# In a rebuilt frame's globals: the remote frame, or None if this one only helps to show another.
ORIGIN = "__tracewire_frame__"

MAX_FRAMES = 50_000  # In all tracebacks of one error frame; likewise the repeats.
MAX_REPEATS = 20_000
MAX_CACHED_FRAMES = 2048
MAX_LATEST_FRAMES = 64
MAX_NAME_CHARS = 4096
MAX_SOURCE_CHARS = 4096
MAX_SOURCE_LINE = 1_000_000
MAX_LINES_IN_A_FILE = 2048

_frames: dict[object, tuple[FrameType, int, bool]] = {}
# The latest short traceback and its frames, newest first. To compare costs less than to look up.
_latest: tuple[list[Frame], list[tuple[FrameType, int, bool]]] = ([], [])


class Builder:
    """Makes the tracebacks of one error frame, within a common allowance."""

    def __init__(self) -> None:
        self._frames_left = MAX_FRAMES
        self._repeats_left = MAX_REPEATS

    def build(self, remote_frames: list[Frame]) -> TracebackType | None:
        traceback = None
        left_out = max(len(remote_frames) - self._frames_left, 0)
        self._frames_left -= len(remote_frames) - left_out
        kept = remote_frames[left_out:]
        for remote, (frame, line, is_folded) in zip(reversed(kept), _frames_for(kept)):
            if is_folded:
                traceback = self._unfold(remote, frame, line, traceback)
            else:
                traceback = TracebackType(traceback, frame, 0, line)
        return _gap(traceback, f"{left_out} frames left out") if left_out else traceback

    def _unfold(
        self, remote: Frame, frame: FrameType, line: int, traceback: TracebackType | None
    ) -> TracebackType:
        repeats = untrusted.number(remote, "repeat", 2**64) or 0
        shown = min(repeats, self._repeats_left)
        self._repeats_left -= shown
        traceback = TracebackType(traceback, frame, 0, line)
        if shown < repeats:
            traceback = _gap(traceback, f"{repeats - shown} repeats left out")
        if shown:
            twin = _make_frame(remote, origin=None)
            for _ in range(shown):
                traceback = TracebackType(traceback, twin, 0, line)
        skipped = untrusted.number(remote, "skipped", 2**64)
        return _gap(traceback, f"{skipped} frames left out") if skipped else traceback


def function_name(remote: Frame) -> str:
    return one_line(untrusted.text(remote, "function")[:MAX_NAME_CHARS]) or "??"


def location(remote: Frame) -> str:
    """The source file or, for native code without debug information, the module and offset."""
    place = untrusted.text(remote, "file")
    if not place:
        place = untrusted.text(remote, "module") or "??"
        offset = untrusted.number(remote, "offset", 2**64)
        if offset is not None:
            place += f"+{offset:#x}"
    return one_line(place[:MAX_NAME_CHARS])


def _frames_for(remotes: list[Frame]) -> list[tuple[FrameType, int, bool]]:
    """The frame, its line and whether it is folded, for each of these. Newest first."""
    global _latest
    latest_remotes, made = _latest
    if remotes == latest_remotes:
        return made
    made, all_known = [], True
    for remote in reversed(remotes):
        key = (*remote, *remote.values())
        try:
            made.append(_frames[key])
        except (KeyError, TypeError) as miss:  # TypeError: it has locals, which seldom recur.
            made.append(_add_frame(remote, key if isinstance(miss, KeyError) else None))
            all_known = False
    if all_known and 0 < len(made) <= MAX_LATEST_FRAMES:
        _latest = [dict(remote) for remote in remotes], made
    return made


def _add_frame(remote: Frame, key: object) -> tuple[FrameType, int, bool]:
    frame = _make_frame(remote, origin=dict(remote))
    made = frame, frame.f_code.co_firstlineno, "repeat" in remote or "skipped" in remote
    if key is not None and len(repr(key)) <= 2 * MAX_SOURCE_CHARS:
        if len(_frames) >= MAX_CACHED_FRAMES:
            _frames.clear()
        _frames[key] = made
    return made


def _gap(traceback: TracebackType | None, text: str) -> TracebackType:
    frame = _new_frame("<tracewire>", 0, f"[{text}]", _NO_COLUMNS, {ORIGIN: None})
    return TracebackType(traceback, frame, 0, 0)


def _make_frame(remote: Frame, origin: Frame | None) -> FrameType:
    line = untrusted.number(remote, "line", 2**30) or 0
    text = untrusted.text(remote, "source")
    shown = one_line(text[:MAX_SOURCE_CHARS]) if 0 < line <= MAX_SOURCE_LINE else ""
    # After a separator, the rest of a host's name would be taken for a local file's base name.
    host = one_line(untrusted.text(remote, "host")[:255].replace("/", "_").replace("\\", "_"))
    source = _source_with(f"{location(remote)}@{host or 'remote'}", line, shown)
    position = _position(remote, line, shown) if shown == text else _NO_COLUMNS
    scope = {"__name__": "<remote>", "__loader__": source, ORIGIN: origin}
    frame = _new_frame(source.name, line, function_name(remote), position, scope)
    for name, value in untrusted.named(remote, "locals").items():
        if isinstance(value, str) and not name.startswith("__"):
            frame.f_locals[one_line(name)] = _Repr(one_line(value))
    return frame


def _stub() -> Iterator[None]:
    yield


def _new_frame(
    file: str, line: int, function: str, position: bytes, scope: dict[str, Any]
) -> FrameType:
    code = _stub.__code__.replace(co_filename=file, co_name=function, co_firstlineno=line)
    if sys.version_info >= (3, 11):
        code = code.replace(co_qualname=function, co_linetable=position * (len(code.co_code) // 2))
    frame: FrameType = FunctionType(code, scope)().gi_frame
    return frame


# Entries of a code object's location table, each for one instruction on the code's first line.
_NO_COLUMNS = b"\xe8\x00"
_WITH_COLUMNS = b"\xf0\x00"


def _position(remote: Frame, line: int, source: str) -> bytes:
    size = len(source.encode())
    column = untrusted.number(remote, "column", size)
    end_column = untrusted.number(remote, "end_column", 2**20)
    if column is None or end_column is None:
        return _NO_COLUMNS
    more_lines = max((untrusted.number(remote, "end_line", line + 10_000) or 0) - line, 0)
    if more_lines and sys.version_info >= (3, 13):
        more_lines, end_column = 0, size  # It would print the other lines, which were not sent.
    if not more_lines and not column <= end_column <= size:
        return _NO_COLUMNS
    return _WITH_COLUMNS + _varint(more_lines) + _varint(column + 1) + _varint(end_column + 1)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 64:
        encoded.append(64 | value & 63)
        value >>= 6
    return bytes([*encoded, value])


class _Repr:
    """Stands for a remote variable where a tool shows a frame's locals."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


class _Lines:
    """Reads as the list of a file's lines, but stores only the known ones."""

    def __init__(self) -> None:
        self.known: dict[int, str] = {}
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int | slice) -> str | list[str]:
        numbers = range(1, self.length + 1)[index]
        if isinstance(numbers, int):
            return self.known.get(numbers, "") + "\n"
        return [self.known.get(number, "") + "\n" for number in numbers]


class _Source:
    """One version of a remote file. It is in `linecache` for as long as a frame refers to it."""

    def __init__(self, name: str) -> None:
        import linecache

        self.name = name
        self._lines = _Lines()
        self._cache: dict[str, Any] = linecache.cache

    def __del__(self) -> None:
        self._cache.pop(self.name, None)

    def add(self, line: int, text: str) -> bool:
        """Takes the line, unless that would change what an earlier traceback shows."""
        known = self._lines.known
        if line not in known and len(known) >= MAX_LINES_IN_A_FILE:
            return False
        if known.setdefault(line, text) != text:
            return False
        if text:
            self._lines.length = max(self._lines.length, line)
        # With no modification time, linecache.checkcache() leaves the entry alone.
        self._cache[self.name] = (0, None, self._lines, self.name)
        return True

    def get_source(self, module_name: str) -> str:
        """As a module's loader: gives the lines back after linecache.clearcache()."""
        return "".join(self._lines[:])


_sources = WeakTable()
_versions = count(2)


def _source_with(name: str, line: int, text: str) -> _Source:
    """A version of the file `name` with this line. Later versions are named `name#2` and so on."""
    with _sources as sources:
        candidates: list[_Source | None] = [sources.get(name), sources.get((name, "newest"))]
        for source in candidates:
            if source is not None and source.add(line, text):
                return source
        unused = name
        while unused in sources:
            unused = f"{name}#{next(_versions)}"
        newest = _Source(unused)
        newest.add(line, text)
        sources[unused] = sources[name, "newest"] = newest
        return newest
