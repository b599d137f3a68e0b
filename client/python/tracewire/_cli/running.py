"""`tracewire run`: upload, load and call, once or at each save."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable

import click

from .. import _errors
from .._client.blocking import Board
from .calling import TakesArguments, arguments_of, call_and_print, calling_options, observed
from .common import Connect, Exit, explain, fail, on_board, text

_POLL_SECONDS = 0.1


@click.command(cls=TakesArguments, short_help="Upload a file, load it and call a function.")
@on_board(timeout=None, workspace=True)
@click.argument("file", type=click.Path(exists=True))
@click.argument("function", required=False)
@click.argument("arguments", nargs=-1)
@click.option("--watch", is_flag=True, help="Do it again each time FILE is saved.")
@calling_options
def run(
    connect: Connect,
    file: str,
    function: str | None,
    arguments: list[str],
    watch: bool,
    out: str | None,
    output: bool,
    profile: str | None,
    pdb: bool,
) -> None:
    """Upload FILE, load it, and call its FUNCTION with arguments as for `call`.

    FILE is a .py file, a package's folder, a plugin, a .cpp file, or whatever a loader on the board
    takes. Without FUNCTION, `main` is called; if there is none, the functions are listed.

    \b
      tracewire run tcp://board conv.py bench size=64 --watch
    """
    args, kwargs = arguments_of(arguments)
    board = connect().options(output=output)

    def once() -> None:
        with contextlib.redirect_stdout(sys.stderr):
            module = board.options(debug=pdb).load_module(_upload(board, file))
        name = function or "main"
        if function is None and name not in dir(module):
            print(module.__doc__)
            return
        if name not in dir(module):
            name = name.removeprefix(f"{module.__name__}.")
        with observed(board, profile, pdb) as view:
            call_and_print(view, module[name], args, kwargs, out)

    if watch:
        _watch(file, once)
    else:
        once()


def _upload(board: Board, file: str) -> str:
    try:
        return board.upload(file)
    except (_errors.RemoteError, _errors.TransportError):
        raise
    except (OSError, ValueError) as error:
        fail(Exit.USAGE, f"cannot upload {file}: {error}")


def _watch(file: str, once: Callable[[], None]) -> None:
    """Goes on after any failure, until Ctrl-C."""
    while True:
        seen = _state(file)
        try:
            once()
        except (_errors.RemoteError, _errors.TransportError) as error:
            explain(error)
        except SystemExit:
            pass  # The reason has been printed.
        sys.stdout.flush()
        print(f"tracewire: watching {text(file)}; Ctrl-C ends", file=sys.stderr, flush=True)
        # An editor may save in several steps, and the file may be missing in between.
        before = seen
        while (now := _state(file)) == seen or now != before or not now:
            before = now
            time.sleep(_POLL_SECONDS)


def _state(path: str) -> dict[str, tuple[int, ...]]:
    """Differs whenever the file, or one in the folder, has been written."""
    paths = [] if os.path.isdir(path) else [path]
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name != "__pycache__" and name[0] != "."]
        paths += [os.path.join(folder, name) for name in names if name[0] != "."]
    state: dict[str, tuple[int, ...]] = {}
    for each in paths:
        with contextlib.suppress(OSError):
            found = os.stat(each)
            state[each] = found.st_mtime_ns, found.st_size, found.st_ino
    return state


commands = [run]
