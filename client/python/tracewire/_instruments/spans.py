"""Trees of timed calls: read from a board, printed, and turned into a trace. No I/O."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _errors

_UNITS = ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
_MAX_SECONDS = 1e9
_MAX_TEXT_CHARS = 200


class Span:
    """One call. `start` is on the client's clock, and lies within the span above."""

    __slots__ = ("calls", "cut", "error", "name", "seconds", "start", "where")

    def __init__(self, name: str, where: str, start: float, seconds: float, error: str) -> None:
        self.name = name
        self.where = where
        self.start = start
        self.seconds = seconds
        self.error = error
        self.calls: list[Span] = []
        self.cut = 0

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def own_seconds(self) -> float:
        """The time in which none of its calls ran. They may overlap."""
        covered, reached = 0.0, self.start
        for call in sorted(self.calls, key=lambda call: call.start):
            covered += max(0.0, call.end - max(reached, call.start))
            reached = max(reached, call.end)
        return max(0.0, self.seconds - covered)


def graft(root: Span, sent: object) -> int:
    """Hangs what a board sent, which is untrusted, under the client's own span. Counts it."""
    if not isinstance(sent, dict):
        return 0
    # The clocks differ, so the way there is taken to be as long as the way back.
    pending = [(root, {**sent, "start": (root.seconds - _seconds(sent.get("seconds"))) / 2})]
    for above, each in pending:
        seconds = min(_seconds(each.get("seconds")), above.seconds)
        start = above.start + min(_seconds(each.get("start")), above.seconds - seconds)
        where = f"{_text(each.get('host'))}:{_text(each.get('pid'))}"
        span = Span(_text(each.get("name")), where, start, seconds, _text(each.get("error")))
        span.cut = each["cut"] if type(each.get("cut")) is int else 0
        above.calls.append(span)
        if isinstance(each.get("calls"), list):
            pending += [(span, call) for call in each["calls"] if isinstance(call, dict)]
    return len(pending)


def walk(roots: Sequence[Span]) -> Iterator[tuple[int, Span]]:
    """Each span with its depth, before its calls."""
    pending = [(0, span) for span in reversed(roots)]
    while pending:
        depth, span = pending.pop()
        yield depth, span
        pending += [(depth + 1, call) for call in reversed(span.calls)]


def table(roots: Sequence[Span]) -> str:
    rows = [("call", "total", "own", "where")]
    for depth, span in walk(roots):
        remarks = [span.where]
        if span.error:
            remarks.append(f"raised {span.error}")
        if span.cut:
            remarks.append(f"({span.cut} calls left out)")
        times = duration(span.seconds), duration(span.own_seconds())
        rows.append(("  " * depth + span.name, *times, "  ".join(remarks)))
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{a:<{width}}  {b:>8}  {c:>8}  {d}" for a, b, c, d in rows)


def trace_events(roots: Sequence[Span]) -> list[dict[str, Any]]:
    """In the Trace Event Format. Spans on one track must nest, so those that overlap get more."""
    origin = min((span.start for span in roots), default=0.0)
    slices = [
        (round((span.start - origin) * 1e9), -round((span.end - origin) * 1e9), depth, span)
        for depth, span in walk(roots)
    ]
    events: list[dict[str, Any]] = []
    # For each process: its number, and for each track the depths and ends of the open spans.
    processes: dict[str, tuple[int, list[list[tuple[int, int]]]]] = {}
    for start, negated_end, depth, span in sorted(slices, key=lambda each: each[:3]):
        if span.where not in processes:
            processes[span.where] = len(processes) + 1, []
            name = {"name": span.where}
            events.append({"ph": "M", "name": "process_name", "pid": len(processes), "args": name})
        pid, tracks = processes[span.where]
        events.append(
            {
                "ph": "X",
                "name": span.name,
                "pid": pid,
                "tid": pid * 100_000 + _place(tracks, start, -negated_end, depth),
                "ts": start / 1000,
                "dur": (-negated_end - start) / 1000,
                "args": {"error": span.error} if span.error else {},
            }
        )
    return events


def _place(tracks: list[list[tuple[int, int]]], start: int, end: int, depth: int) -> int:
    for number, track in enumerate(tracks):
        while track and track[-1][1] <= start:
            track.pop()
        if not track or (track[-1][0] < depth and end <= track[-1][1]):
            track.append((depth, end))
            return number
    tracks.append([(depth, end)])
    return len(tracks) - 1


def duration(seconds: float) -> str:
    """Three digits and a unit."""
    size, unit = next((each for each in _UNITS if seconds >= each[0] * 0.9995), _UNITS[-1])
    number = seconds / size
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f} {unit}"


def kind_of(error: BaseException) -> str:
    return _text(getattr(error, "error_frame", {}).get("kind", type(error).__name__))


def _seconds(value: object) -> float:
    if isinstance(value, (int, float)) and not math.isnan(value):
        return min(max(value, 0.0), _MAX_SECONDS)
    return 0.0


def _text(value: object) -> str:
    return _errors.one_line(str(value)[:_MAX_TEXT_CHARS]) if isinstance(value, (str, int)) else ""
