"""Adds to an error that is on its way, without replacing it."""

from __future__ import annotations

from .classes import DICT
from .rendering import render
from .to_frame import frame_of


def add_note(error: BaseException, note: str) -> None:
    """`error.add_note`, also before Python 3.11."""
    own = DICT.__get__(error)
    notes = own.get("__notes__")
    own["__notes__"] = [*notes, note] if isinstance(notes, (list, tuple)) else [note]


def attach(error: BaseException, heading: str, other: BaseException) -> str:
    """Adds all of `other` to `error` as a note, which it gives."""
    frame = frame_of(other)
    if other.__context__ is error:
        frame.pop("context", None)  # The reader has just seen it.
    note = f"{heading}:\n" + "\n".join(f"  {line}" for line in render(frame).splitlines())
    add_note(error, note)
    return note
