"""What every Python server does for its callers. It imports nothing that would add to its size."""

from __future__ import annotations

MESSAGE = "no such channel"


def descend(frames: int) -> None:
    if frames <= 1:
        raise KeyError(MESSAGE)
    # Two places, so that the frames are not folded into one.
    if frames % 2:
        descend(frames - 1)
    else:
        descend(frames - 1)


def digest(buffer: bytes | memoryview) -> int:
    """The same as in work.hpp."""
    floats = memoryview(buffer).cast("B").cast("f")
    return floats.nbytes + int(sum(floats[::-65536]))
