"""Lets `pickle` and `copy` take a rebuilt error, whose class cannot be imported by name."""

from __future__ import annotations

from . import attributes, untrusted
from .classes import DICT, RemoteError, record_of
from .from_frame import rebuild
from .to_frame import remote_part

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .untrusted import Frame


def reduce(error: BaseException) -> tuple[Any, ...]:
    record = record_of(error)
    sent = untrusted.named(record.frame, "attributes") if record else {}
    # What this process has attached is pickled as it is, where a frame would keep only a repr.
    attached = attributes.changes(error, sent, {})
    return restore, (remote_part(error), type(error) is RemoteError, attached)


def restore(frame: Frame, outermost: bool, attached: dict[str, Any]) -> BaseException:
    """Pickles name this function, so its place and parameters stay as they are."""
    error = rebuild(frame, outermost=outermost)
    DICT.__get__(error).update(attached)
    return error
