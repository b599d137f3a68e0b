"""A client's instruments: which are set, and the order in which their hooks run. No I/O.

Each `instrumented` block adds a layer to those already set. A call keeps the instruments that it
started with, until they exit. The calls that a hook makes pass through none.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .. import _errors
from .._handlers import HOOKS, INSTRUMENT_MARK
from . import common
from .exchange import ERROR, RESULT, Exchange, Step

if TYPE_CHECKING:
    from .board import BoardBase
    from .shared import Shared

in_hook: ContextVar[bool] = ContextVar("tracewire.in_hook", default=False)

_Board = TypeVar("_Board", bound="BoardBase")


class Call:
    """What a hook is told of a call: its `name`, `args` and `kwargs`."""

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name = name
        self.args = args
        self.kwargs = kwargs
        self._span: object = None  # The board's account of the call, once it has ended.

    def __repr__(self) -> str:
        return f"<tracewire call of {self.name}>"


class Member:
    """An instrument, from one `enter` to its `exit`."""

    def __init__(self, instrument: object) -> None:
        self.instrument = instrument
        self.has_left = False


class Layer:
    def __init__(self) -> None:
        self.instruments: tuple[Member, ...] = ()


def name_of(instrument: object) -> str:
    name = getattr(instrument, "name", None)
    return name if isinstance(name, str) and name else type(instrument).__name__


def checked(instruments: Sequence[Any]) -> tuple[Any, ...]:
    import inspect

    if len(instruments) == 1 and type(instruments[0]) in (list, tuple):
        instruments = instruments[0]
    for each in instruments:
        if isinstance(each, type):
            raise TypeError(f"an instrument is an object, not a class: write {each.__name__}()")
        hooks = {hook: found for hook in HOOKS if (found := getattr(each, hook, None))}
        if not hooks and not hasattr(type(each), INSTRUMENT_MARK):
            raise TypeError(f"{name_of(each)} is no instrument: it has none of {', '.join(HOOKS)}")
        for hook, method in hooks.items():
            if not callable(method) or inspect.iscoroutinefunction(method):
                raise TypeError(f"{name_of(each)}.{hook} must be a plain method, and not async")
    return tuple(instruments)


def _present(members: Sequence[Member]) -> Iterator[object]:
    return (each.instrument for each in members if not each.has_left)


def _run(instrument: object, hook: str, *args: object) -> Step:
    method = getattr(instrument, hook, None)
    if method is None:
        return RESULT, True
    token = in_hook.set(True)
    try:
        answer = method(*args)
        return RESULT, hook == "should_run" and bool(answer)
    except Exception as error:
        _errors.add_note(error, f"in the instrument {name_of(instrument)}, hook {hook}")
        return ERROR, error
    finally:
        in_hook.reset(token)


def _run_all(
    instruments: Iterable[Any], first: BaseException | None, hook: str, *args: object
) -> BaseException | None:
    """Runs every one's hook. Gives `first`, or else the first error, with the rest attached."""
    for each in instruments:
        kind, error = _run(each, hook, *args)
        if kind == ERROR and first is None:
            first = error
        elif kind == ERROR and first is not None and error is not first:
            _errors.attach(first, "an instrument failed too", error)
    return first


def enter(shared: Shared, layer: Layer, instruments: tuple[Any, ...]) -> None:
    __tracebackhide__ = True
    for count, each in enumerate(instruments):
        try:
            kind, error = _run(each, "enter")
            if kind == ERROR:
                raise error
        except BaseException as failure:
            _run_all(instruments[:count], failure, "exit")
            raise
    layer.instruments = tuple(map(Member, instruments))
    shared.refresh()


def leave(board: BoardBase, layers: Sequence[Layer], passing: BaseException | None = None) -> None:
    """Empties the layers. An error of an `exit` is raised, or attached to the one `passing`."""
    __tracebackhide__ = True
    if not any(layer.instruments for layer in layers):
        return
    shared = board._shared
    for book in shared.books_of(board._lane()):
        book.collect()  # Submitted calls that have ended get their hooks first.
    leaving: list[Any] = []
    with shared.lock:
        for layer in layers:
            for member in layer.instruments:
                member.has_left = True
                leaving.append(member.instrument)
            layer.instruments = ()
        shared.refresh()
    error = _run_all(leaving, passing, "exit")
    if error is not None and error is not passing:
        raise error


def replace(board: BoardBase, instruments: Sequence[Any]) -> None:
    __tracebackhide__ = True
    new = checked(instruments)
    layers = list(board._shared.layers)
    leave(board, layers)
    enter(board._shared, layers[-1], new)


class Instrumented(Generic[_Board]):
    """What `instrumented` gives: a context manager, for `with` and for `async with`."""

    def __init__(self, board: _Board, instruments: Sequence[Any]) -> None:
        self._board = board
        self._instruments = checked(instruments)
        self._layers: list[Layer] = []

    def __enter__(self) -> _Board:
        __tracebackhide__ = True
        shared, layer = self._board._shared, Layer()
        with contextlib.ExitStack() as on_failure:
            shared.layers.append(layer)
            on_failure.callback(shared.layers.remove, layer)
            enter(shared, layer, self._instruments)
            self._layers.append(layer)
            on_failure.pop_all()
        return self._board

    def __exit__(self, _: object, passing: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        shared, layer = self._board._shared, self._layers.pop()
        try:
            leave(self._board, [layer], passing)
        finally:
            shared.layers.remove(layer)

    async def __aenter__(self) -> _Board:
        return self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self.__exit__(*exception)


class Hooks:
    """One call's way through the instruments."""

    def __init__(self, members: tuple[Member, ...], call: Call) -> None:
        self._members = members
        self._call = call
        self._passed = 0  # How many have had `before`, and are owed `after` or `failed`.

    def vote(self) -> None:
        __tracebackhide__ = True
        against = []
        for each in _present(self._members):
            kind, answer = _run(each, "should_run", self._call)
            if kind == ERROR:
                raise answer
            if not answer:
                against.append(name_of(each))
        if against:
            error = _errors.Skipped(f"{self._call.name}: vetoed by {', '.join(against)}")
            error.vetoed_by = against
            raise error

    def before(self) -> None:
        __tracebackhide__ = True
        for member in self._members:
            if not member.has_left:
                common.unwrap(*_run(member.instrument, "before", self._call))
            self._passed += 1

    def conclude(self, exchange: Exchange, kind: int, value: Any) -> Step:
        """Gives the call's outcome as the hooks leave it. Acts once."""
        owed, self._passed = _present(self._members[: self._passed]), 0
        self._call._span = exchange.span
        if kind == ERROR:
            return ERROR, _run_all(owed, value, "failed", self._call, value)
        error = _run_all(owed, None, "after", self._call, value)
        return (RESULT, value) if error is None else (ERROR, error)
