"""A call with all that may surround it: a module, a reservation, instruments, refs, the debugger.

Written once, as coroutines, for both Boards; under the blocking one they never suspend. A remote
error is handed back as a step, so that its traceback gains few of the client's frames. A call that
needs none of this takes a shorter way in its Board.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from . import common, debugging
from .exchange import ERROR, RESULT, Exchange, Step
from .handles import RefUse
from .instruments import Call, Hooks, in_hook
from .proxies import Function, well_formed

if TYPE_CHECKING:
    from .board import BoardBase
    from .common import AnyLink
    from .shared import Home

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_SITE_CHARS = 500
# The options that a daemon of the first release would ignore.
_FEATURES = {"time": "time()", "trace": "Timing", "debug": "debug=True", "ref": "refs"}


class Passage:
    """Use it with `with`: `prepare`, `start`, attend to `call`, and `conclude`."""

    link: AnyLink

    def __init__(
        self,
        board: BoardBase,
        target: object,
        options: dict[str, Any],
        home: Home | None = None,
        kind: type[Exchange] = Exchange,
    ) -> None:
        if isinstance(target, Function):
            name, home = target.__name__, target._home
        elif isinstance(target, str):
            name = target
        else:
            raise TypeError(f"a function's name is a str, not {type(target).__name__}")
        self.board = board
        self.options = options
        self.call = kind(name)
        self.hooks: Hooks | None = None
        self._home = home or board._shared.modules.get(name.rpartition(".")[0])
        self._id = -1  # The request's, once it is queued with refs.

    def __enter__(self) -> Passage:
        return self

    def __exit__(self, _: object, passing: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        if self.call.id >= 0:
            self.link.finish(self.call)
        if isinstance(passing, GeneratorExit):  # A stream was left early, which is no failure.
            common.unwrap(*self.conclude(RESULT, None))
        elif passing is not None:
            self.conclude(ERROR, passing)

    async def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any], needs: str = "") -> None:
        """Finds the link, and runs the instruments' first hooks."""
        __tracebackhide__ = True
        board, name = self.board, self.call.name
        self.link = await self._find_link()
        members = board._shared.instruments
        if members and (in_hook.get() or name.rpartition("/")[2].startswith("tw.")):
            members = ()
        if members and any(getattr(each.instrument, "_traces", False) for each in members):
            self.options = {**self.options, "trace": True}
        if "methods" not in self.link.protocol.hello:
            for feature in (needs, *map(_FEATURES.get, self.options)):
                if feature:
                    common.require(self.link.protocol, feature)
        if members:
            self.hooks = Hooks(members, Call(name, args, kwargs))
            votes = any(hasattr(each.instrument, "should_run") for each in members)
            if votes and not await self._is_required():
                self.hooks.vote()
            self.hooks.before()
        self.call.refs = RefUse(self.link.protocol, site)
        if "debug" in self.options:
            self.call.terminal = debugging.terminal

    async def start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Queues the request. Attends to the submitted calls that it waits for, if any."""
        __tracebackhide__ = True
        call, board, protocol = self.call, self.board, self.link.protocol
        common.begin(call, protocol, args, kwargs, self.options)
        if call.refs is None or not call.refs.named:
            return
        book = board._shared.book(self.link, board._lane())
        size = len(call.request[0]) if call.request else 0
        await book.room(board, size, submitting=False, deadline=call.deadline)
        self._id = call.id
        protocol.launch(call)
        for ref in call.refs.named.values():
            await book.wait(board, ref._writer, call.deadline, also=call)

    def conclude(self, kind: int, value: Any) -> Step:
        """Takes the call's last step, and gives what its caller is to get."""
        if self.call.id >= 0:
            self.link.finish(self.call)
        if kind == ERROR and self._id >= 0:
            book, id, self._id = (
                self.board._shared.book(self.link, self.board._lane()),
                self._id,
                -1,
            )
            if isinstance(value, Exception):
                book.raised(value, id)
            book.report(id)  # Given up, it may yet fail the refs that it changes.
        if kind == ERROR and self.call.terminal is not None:
            debugging.remember(value, debugging.whereabouts(self.board, self.link, self.call.name))
        return (kind, value) if self.hooks is None else self.hooks.conclude(self.call, kind, value)

    async def _find_link(self) -> AnyLink:
        __tracebackhide__ = True
        board, home = self.board, self._home
        if home is None:
            return await board._connect()
        if home.shared() is board._shared and not await board._is_usable(home.link):
            raise home.lost()
        link = await board._connect()
        if link is not home.link:
            raise home.foreign()
        return link

    async def _is_required(self) -> bool:
        name, known = self.call.name, self.board._shared.required
        if self._home is not None and name in self._home.functions:
            return self._home.functions[name].get("required") is True
        if name not in known:
            options = {key: item for key, item in self.options.items() if key == "timeout"}
            kind, value = await perform(self.board, "tw.functions", (), {}, options)
            if kind == ERROR:
                return False
            known.update(
                {each["name"]: each.get("required") is True for each in well_formed(value)}
            )
        return known.setdefault(name, False)


async def perform(
    board: BoardBase,
    target: object,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: dict[str, Any],
    *,
    home: Home | None = None,
    needs: str = "",
) -> Step:
    """One call. `needs` names the feature, if a daemon of the first release lacks it."""
    __tracebackhide__ = True
    with Passage(board, target, options, home) as passage:
        await passage.prepare(args, kwargs, needs)
        await passage.start(args, kwargs)
        return passage.conclude(*await board._attend(passage.link, passage.call, passage.options))


def site() -> str:
    """Where the caller's own code stands."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    code = frame.f_code
    return f"{code.co_filename}:{frame.f_lineno} in {code.co_name}"[-_MAX_SITE_CHARS:]
