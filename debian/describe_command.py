"""describe_command.py SHARE: writes the man page and the shell completions of `tracewire`.

They are made from the command itself, so they are never out of date.
"""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from tracewire import __version__
from tracewire._cli import _tracewire

COMPLETIONS = {
    "bash": "bash-completion/completions/tracewire",
    "zsh": "zsh/vendor-completions/_tracewire",
    "fish": "fish/vendor_completions.d/tracewire.fish",
}


def roff(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")


def paragraphs(text: str) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        lines = [roff(line) for line in paragraph.split("\n") if line.strip() != "\b"]
        # Click's mark for a paragraph whose lines are to stay as they are.
        yield from [".PP", ".nf", *lines, ".fi"] if "\b" in paragraph else [".PP", *lines]


def section(context: click.Context) -> Iterator[str]:
    command = context.command
    yield ".SS " + roff(" ".join([context.command_path, *command.collect_usage_pieces(context)]))
    yield from paragraphs(command.help or "")
    for option in command.params:
        if record := option.get_help_record(context):
            yield from (".TP", rf"\fB{roff(record[0])}\fR", roff(record[1]))
    yield from paragraphs(command.epilog) if command.epilog else ()
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from section(click.Context(inner, context, name))


def manual() -> Iterator[str]:
    yield f'.TH TRACEWIRE 1 "" "tracewire {__version__}"'
    yield from (".SH NAME", r"tracewire \- call Python and C++ on a Linux board")
    yield from (".SH SYNOPSIS", ".B tracewire", r"\fICOMMAND\fR [\fIARGS\fR]...")
    yield ".SH DESCRIPTION"
    yield from section(click.Context(_tracewire, info_name="tracewire"))
    yield from (".SH SEE ALSO", ".BR tracewired (8)")


def main(share: Path) -> None:
    files = {"man/man1/tracewire.1": "\n".join(manual())}
    for shell, path in COMPLETIONS.items():
        completion = get_completion_class(shell)(_tracewire, {}, "tracewire", "_TRACEWIRE_COMPLETE")
        files[path] = completion.source()
    for path, text in files.items():
        (share / path).parent.mkdir(parents=True, exist_ok=True)
        (share / path).write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
