"""`tracewire call`."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from typing import Any, TextIO

import click

from .._tensor import BFLOAT, widened
from . import npy
from .common import Connect, Exit, fail, on_board
from .json_values import as_tensor, parse_arguments, to_json

_NEGATIVE = re.compile(r"-(\.?[0-9]|Infinity$)")


class _TakesNegativeNumbers(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Behind a space, click does not take one for an option.
        shielded = {f" {word}": word for word in args if _NEGATIVE.match(word)}
        rest = super().parse_args(ctx, [f" {w}" if f" {w}" in shielded else w for w in args])
        ctx.params["arguments"] = [shielded.get(w, w) for w in ctx.params.get("arguments") or ()]
        return rest


def _writable(context: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
    """Better to hear of it before the call than after."""
    if path == "-":
        raise click.BadParameter("expected the name of a file, not -")
    if path is not None and not os.path.isdir(os.path.dirname(path) or "."):
        raise click.BadParameter(f"there is no folder {os.path.dirname(path)}")
    return path


_FILE: Any = {
    "type": click.Path(dir_okay=False, writable=True, readable=False),
    "callback": _writable,
}


@click.command(cls=_TakesNegativeNumbers, short_help="Call a function.")
@on_board(timeout=None)
@click.argument("name")
@click.argument("arguments", nargs=-1)
@click.option("--out", help="Write the result to a file: .npy, raw bytes, or JSON.", **_FILE)
@click.option("--output/--no-output", default=True, help="Show what the handler prints (default).")
@click.option("--save-error", help="If the call fails, save the error for `show`.", **_FILE)
def call(connect: Connect, name: str, arguments: list[str], out: str | None, output: bool) -> None:
    """Call the function NAME, and print its result as JSON; a stream gives a line for each item.

    Each argument is JSON, a bare word (a string), @FILE.npy (a tensor), or KEY=ANY_OF_THESE.

    \b
      tracewire call tcp://board sensor.read 2 gain=-0.5
      tracewire call tcp://board kernels.scale @x.npy '[1, 2]' --out y.npy
    """
    try:
        args, kwargs = parse_arguments(arguments)
    except ValueError as error:
        fail(Exit.USAGE, str(error))
    board = connect().options(output=output)
    stdout = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        if out is not None:
            _save(board.call(name, *args, **kwargs), out, stdout)
            return
        with contextlib.closing(board.stream(name, *args, **kwargs)) as items:
            for item in items:
                _print(item, stdout)


def _json(value: object, encoding: str) -> str:
    try:
        return to_json(value, encoding=encoding)
    except RecursionError:
        fail(Exit.OUTPUT, "the result is nested too deeply for JSON")


def _print(value: object, stdout: TextIO) -> None:
    print(_json(value, stdout.encoding or "utf-8"), file=stdout, flush=True)


def _save(result: object, path: str, stdout: TextIO) -> None:
    tensor = as_tensor(result)
    suffix = os.path.splitext(path)[1].lower()
    if tensor is None and suffix == ".npy":
        _print(result, stdout)  # The call has run, so its result is not to be lost.
        fail(Exit.OUTPUT, f"cannot write {path}: the result is no tensor")
    if tensor is not None and tensor.code == BFLOAT and suffix != ".json":
        print(f"tracewire: .npy has no bfloat16, so {path} holds float32", file=sys.stderr)
        tensor = widened(tensor)
    try:
        with open(path, "wb") as file:
            if tensor is not None and suffix != ".json":
                npy.write(file, tensor)
            elif isinstance(result, bytes) and suffix != ".json":
                file.write(result)
            else:
                file.write(_json(result, "utf-8").encode() + b"\n")
    except OSError as error:
        fail(Exit.OUTPUT, f"the call succeeded, but cannot write {path}: {error.strerror}")


commands = [call]
