"""What a handler needs in Python to call its caller or another function, and to clean up."""

from __future__ import annotations

import sys

from .. import _handlers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Callback:
    """A function of the caller's. Calling it blocks, and works until the handler's call ends."""

    __slots__ = ("_handle",)

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _handlers.worker.call_back(self._handle, args, kwargs)

    def __repr__(self) -> str:
        return "<tracewire callback>"


def clean_up(function: Callable[[], Any]) -> None:
    """Runs what was given to `on_disconnect`."""
    outcome = function()
    if hasattr(outcome, "cr_frame"):
        import asyncio

        asyncio.run(outcome)


def swap_running_loop(loop: object) -> object:
    """Sets the thread's running loop, and gives the one before.

    Handlers that run during a blocking call must not find themselves in its caller's loop.
    """
    events = sys.modules.get("asyncio.events")
    if not hasattr(events, "_set_running_loop"):
        return None
    before = events._get_running_loop()  # type: ignore[union-attr]
    events._set_running_loop(loop)  # type: ignore[union-attr]
    return before
