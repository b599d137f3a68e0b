"""The commands that need no connection: `serve` and `show`."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from pathlib import Path

import click

from .. import _errors
from .common import Exit, fail, has_color, reported


class _TakesAnything(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--", *args])


@click.command(cls=_TakesAnything, add_help_option=False)
@click.argument("arguments", nargs=-1)
def serve(arguments: tuple[str, ...]) -> None:
    """Start tracewired with these arguments."""
    beside = os.path.dirname(os.path.abspath(sys.argv[0]))
    program = shutil.which("tracewired") or shutil.which("tracewired", path=beside)
    if program is None:
        fail(
            Exit.NO_DAEMON,
            "tracewired is not on PATH. It is a Linux program that pip does not install.\n"
            "Build and install it on the board, in a checkout of tracewire:\n"
            "  meson setup build && sudo meson install -C build",
        )
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and exec would pass that on.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        fail(Exit.NO_DAEMON, f"cannot run {program}: {error.strerror}")


@click.command(short_help="Print a saved error.")
@click.argument("file")
@reported
def show(file: str) -> None:
    """Print an error that `call --save-error` or `tracewire.dump_error` saved. - is stdin."""
    try:
        error = _errors.load_error(sys.stdin.buffer if file == "-" else Path(file))
    except OSError as problem:
        fail(Exit.USAGE, f"cannot read {file}: {problem.strerror}")
    except ValueError as problem:
        fail(Exit.USAGE, str(problem))
    print(_errors.render(_errors.frame_of(error), color=has_color(sys.stdout)))


commands = [serve, show]
