"""The `tracewire` command. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from importlib.util import find_spec

import click

from .. import __version__

# Each has a list, `commands`.
_MODULES = (
    "boards",
    "calling",
    "discovery",
    "doctor",
    "files",
    "health",
    "local",
    "login",
    "measuring",
    "running",
    "symbolize",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="tracewire %(version)s")
def _tracewire() -> None:
    """Call Python and C++ on a Linux board, and get the real error back.

    A URL is tcp://HOST:PORT, tls://HOST:PORT, ssh://USER@HOST, unix:///PATH or the name of a login.
    The port defaults to 7411.
    """


for _name in _MODULES:
    if find_spec(f"{__name__}.{_name}"):
        for _command in import_module(f"{__name__}.{_name}").commands:
            _tracewire.add_command(_command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A narrow locale must not cost a result.
            stream.reconfigure(errors="backslashreplace")
    # On Windows, click would expand `*` and `%NAME%` in what is meant for the board.
    _tracewire(prog_name="tracewire", windows_expand_args=False)
