"""The client's side of the debugger: the terminal that the board's pdb uses, and `post_mortem`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _errors
from .._errors.classes import record_of
from . import common

if TYPE_CHECKING:
    from .board import BoardBase
    from .common import AnyLink


def terminal(text: object = "", prompt: object = None) -> str | None:
    """Shows the text. With a prompt, gives the line that is typed, or None at the end of input."""
    if isinstance(text, str):
        common.show(1, text)
    if not isinstance(prompt, str):
        return None
    while True:
        try:
            return input(_errors.printable(prompt))
        except KeyboardInterrupt:
            common.show(1, "\n")  # As in a local pdb, it drops the line and no more.
        except (EOFError, OSError, RuntimeError):  # Also where there is no standard input.
            return None


def whereabouts(board: BoardBase, link: AnyLink, name: str) -> tuple[BoardBase, AnyLink, str]:
    """Where the frames of a failed call of `name` are kept."""
    return board, link, name[: name.rfind("/") + 1]


def remember(error: BaseException, kept: object) -> None:
    record = record_of(error)
    if record is not None and record.kept is None:
        record.kept = kept


def post_mortem(error: BaseException) -> Any:
    """Runs pdb, in this terminal, on the board's frames of a call made with `debug=True`.

    For an error of an asyncio Board, await it.
    """
    __tracebackhide__ = True
    from .passage import perform  # They use this module.
    from .shared import Home

    if not isinstance(error, BaseException):
        raise TypeError(f"post_mortem takes an exception, not {type(error).__name__}")
    record = record_of(error)
    if record is None or record.kept is None or not isinstance(record.frame.get("id"), str):
        raise ValueError(
            f"no board keeps frames for this {type(error).__name__}; they are kept for the error "
            "that a handler raises in a call made with board.options(debug=True)"
        )
    board, link, hops = record.kept
    home = Home(board._shared, link, "the state of the failed handler")
    arguments = (record.frame["id"],)
    options = {"debug": True, "output": True}
    return board._finish(perform(board, f"{hops}tw.debug", arguments, {}, options, home=home))
