"""pdb in the terminal of a caller: at a `breakpoint()`, or on the frames of a failure.

A debugger belongs to one call. pyhost sets its trace function only while that call's code runs, so
no other call is traced, and nothing is left once it has ended.
"""

from __future__ import annotations

import contextlib
import io
import os
import pdb
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import _handlers
from .._errors.classes import record_of
from .._errors.tracebacks import ORIGIN
from . import postmortem, sources

worker = _handlers.worker
Stack = list[tuple[FrameType, int]]

_MOST_UNSENT_CHARS = 16384
_MOST_EXCEPTIONS = 100
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Terminal(io.TextIOBase):
    """Both input and output. What is written goes out with the next question, in one round trip."""

    encoding = "utf-8"

    def __init__(self, call: object) -> None:
        self._call = call
        self._unsent = ""

    def write(self, text: str) -> int:
        self._unsent += text
        if len(self._unsent) > _MOST_UNSENT_CHARS:
            self.send()
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        text, newline, prompt = self._unsent.rpartition("\n")
        line = self._ask(text + newline, prompt)
        return f"{line}\n" if isinstance(line, str) else ""

    def send(self) -> None:
        if self._unsent:
            self._ask(self._unsent, None)

    def _ask(self, text: str, prompt: str | None) -> object:
        self._unsent = ""
        callback = worker.terminal(self._call)
        return callback and worker.call_back(callback, (text, prompt), {})


class _Debugger(pdb.Pdb):
    def __init__(self, call: object) -> None:
        self._call = call
        terminal: Any = _Terminal(call)
        self._terminal = terminal
        super().__init__(stdin=terminal, stdout=terminal, nosigint=True, readrc=False)
        self.breaks = {}  # Those of another call's debugger are not ours.

    def close(self) -> None:
        """Called by pyhost, once the call is over."""
        if self.breaks:
            self.clear_all_breaks()
        self.forget()
        self.botframe = self.stopframe = self.returnframe = None
        vars(self).pop("curframe_locals", None)

    def preloop(self) -> None:
        sources.pin(frame for frame, _ in self.stack)
        super().preloop()

    def postloop(self) -> None:
        self._terminal.send()

    def onecmd(self, line: str) -> bool:
        """What an expression prints, or asks, is the terminal's too."""
        streams = sys.stdin, sys.stdout, sys.stderr
        sys.stdin = sys.stdout = sys.stderr = self._terminal
        try:
            return super().onecmd(line)
        finally:
            sys.stdin, sys.stdout, sys.stderr = streams

    def do_run(self, arg: str) -> None:
        """A handler cannot be restarted from here."""
        self.error("a handler cannot be restarted; call it again")

    do_restart = do_run


class _Live(_Debugger):
    """Sees the frames of one handler, and none of tracewire's."""

    def begin(self, frame: FrameType) -> None:
        self.reset()
        for self.botframe in _own_frames(frame):
            self.botframe.f_trace = self.trace_dispatch
        self.set_step()
        sys.settrace(self.trace_dispatch)

    def trace_dispatch(self, frame: FrameType, event: str, arg: Any) -> Any:
        if not worker.terminal(self._call):  # A thread of the handler's has outlived the call.
            sys.settrace(None)
            return None
        return super().trace_dispatch(frame, event, arg)

    def stop_here(self, frame: FrameType) -> bool:
        if self.returnframe is not None and self.stopframe is None:
            return False  # `return` in the handler itself, which no Python frame has called.
        return super().stop_here(frame) and any(it is self.botframe for it in _own_frames(frame))

    def do_quit(self, arg: str) -> bool | None:
        """q(uit) | exit
        Fail the call; or continue, if its function is not interruptible."""
        return super().do_quit(arg) if worker.is_interruptible(self._call) else self._go_on()

    do_q = do_exit = do_quit

    def do_EOF(self, arg: str) -> bool | None:
        """The end of input is as `quit`."""
        self.message("")
        return self.do_quit(arg)

    def _go_on(self) -> bool:
        self.clear_all_breaks()
        self.set_continue()
        return True


class _PostMortem(_Debugger):
    def examine(self, error: BaseException) -> None:
        self._chain = [(member, _stack_of(member)) for member in _chain_of(error)]
        self._shown = next((n for n, (_, stack) in enumerate(self._chain) if stack), -1)
        if self._shown < 0:
            raise LookupError(f"this {type(error).__name__} passed no Python frame on the board")
        if len(self._chain) > 1:
            self.message(f"The chain has {len(self._chain)} errors: `exceptions` lists them.")
        sources.pin(frame for frame, _ in self._chain[self._shown][1])
        self.reset()
        self.interaction(None, self._chain[self._shown][0].__traceback__)

    def close(self) -> None:
        super().close()
        self._chain = []

    def trace_dispatch(self, frame: FrameType, event: str, arg: Any) -> Any:
        """The command `debug` sets this when it ends, but these frames will not run again."""
        sys.settrace(None)

    def get_stack(self, f: object, t: object) -> tuple[Stack, int]:
        stack = self._chain[self._shown][1]
        return stack, len(stack) - 1

    def do_exceptions(self, arg: str) -> None:
        """exceptions [number]
        List the error with its causes, contexts and members, or go to the frames of one."""
        if not arg:
            for number, (error, _) in enumerate(self._chain):
                lines = "".join(traceback.format_exception_only(type(error), error)).splitlines()
                summary = next(line for line in lines if not line.startswith(" "))
                self.message(f"{'>' if number == self._shown else ' '} {number:>2} {summary}")
        elif not arg.isdecimal() or int(arg) >= len(self._chain):
            self.error(f"expected a number from 0 to {len(self._chain) - 1}")
        elif not self._chain[int(arg)][1]:
            self.error("that error has no frames in this worker")
        else:
            self._shown = int(arg)
            self.setup(None, self._chain[self._shown][0].__traceback__)
            sources.pin(frame for frame, _ in self.stack)
            self.print_stack_entry(self.stack[self.curindex])


def stop_at(call: object, frame: FrameType, header: str | None) -> None:
    debugger = worker.attach(call, _Live(call))
    if not isinstance(debugger, _Live):
        return  # An expression that was typed after a failure has reached a breakpoint.
    if header is not None:
        debugger.message(header)
    sources.pin(_own_frames(frame))
    debugger.begin(frame)


def examine(error_id: str) -> None:
    """Serves `tw.debug`."""
    call = worker.debugged()
    if not call:
        raise ValueError("tw.debug needs the option `debug`, for its terminal")
    kept = postmortem.kept_for(error_id)
    if not kept:
        raise LookupError(
            f"no frames are kept for the error {error_id}. A Python handler's are, if its call had "
            f"the option `debug`: for {postmortem.KEEP_SECONDS / 60:g} minutes, for the latest "
            f"{postmortem.MOST_KEPT} errors, and until that client disconnects"
        )
    worker.attach(call, _PostMortem(call)).examine(kept[0])


def _is_machinery(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((_PACKAGE, "<frozen importlib."))


def _own_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From this frame up to its handler's."""
    while frame is not None and not frame.f_code.co_filename.startswith(_PACKAGE):
        yield frame
        frame = frame.f_back


def _raised_as(error: BaseException) -> list[BaseException]:
    """The exception, and what it was in the handlers of this worker that it came from."""
    record = record_of(error)
    kept = postmortem.kept_for(record.frame.get("id")) if record else []
    place = next((n for n, known in enumerate(kept) if known is error), -1)
    return [error, *kept[place + 1 :]]


def _stack_of(error: BaseException) -> Stack:
    """Without the stand-ins for frames of other processes, which have no objects."""
    return [
        (frame, line)
        for raised in _raised_as(error)
        for frame, line in traceback.walk_tb(raised.__traceback__)
        if ORIGIN not in frame.f_globals and not _is_machinery(frame)
    ]


def _chain_of(error: BaseException) -> list[BaseException]:
    chain = [error]
    for member in chain:
        original = _raised_as(member)[-1]
        linked = [original.__cause__, original.__context__]
        with contextlib.suppress(Exception):  # Only a group is sure to have exceptions there.
            linked += getattr(original, "exceptions", ())[:_MOST_EXCEPTIONS]
        for other in linked:
            is_new = isinstance(other, BaseException) and all(other is not it for it in chain)
            if other is not None and is_new and len(chain) < _MOST_EXCEPTIONS:
                chain.append(other)
    return chain
