"""`symbolize`: gives a stripped board's native frames their files and lines.

A frame is matched with a local ELF file by build id alone, so a stale build is never believed, and
no path that the board names is opened. addr2line reads the debug information.
"""

from __future__ import annotations

import os
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from .. import _errors
from .common import Exit, fail, has_color, list_of, maps_in, reported

# GNU's own reads the debug information of any ELF file, whatever processor it was built for.
_TOOLS = ("addr2line", "llvm-addr2line", "aarch64-linux-gnu-addr2line")
_SECTION_NOTE = 7
_NOTE_BUILD_ID = 3
_MOST_NOTE_BYTES = 4096

# A frame with no file, as Python and as C++ print it.
_PRINTED = (
    re.compile(
        r"Module (?P<module>.+)\+0x(?P<offset>[0-9a-f]{1,16}), in .* "
        r"\(build id (?P<id>[0-9a-f]+)\)$"
    ),
    re.compile(
        r'Module "(?P<module>.+)", offset 0x(?P<offset>[0-9a-f]{1,16}), '
        r"build id (?P<id>[0-9a-f]+), in .*$"
    ),
)
_LIBRARY_CODE = re.compile(r"/include/(tracewire|(.*/)?c\+\+)/")


class _Place(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def is_users(self) -> bool:
        """A board that has the debug information leaves out the rest too. _FUN is GCC's thunk."""
        return not _LIBRARY_CODE.search(self.file) and self.function != "_FUN"

    @property
    def source(self) -> str:
        try:
            lines = Path(self.file).read_text("utf-8", "replace").split("\n")
        except OSError:
            return ""
        return lines[self.line - 1] if self.line <= len(lines) else ""


def _build_id(path: str) -> str | None:
    """None for what is no ELF file, or has no build id."""
    try:
        with open(path, "rb") as file:
            header = file.read(64)
            if header[:4] != b"\x7fELF":
                return None
            order = "<" if header[5] == 1 else ">"
            table, section = (
                ("40xQ10xHH", "4xI16xQQ") if header[4] == 2 else ("32xI10xHH", "4xI8xII")
            )
            start, step, count = struct.unpack_from(order + table, header)
            for index in range(count):
                file.seek(start + index * step)
                kind, offset, size = struct.unpack_from(order + section, file.read(step))
                if kind == _SECTION_NOTE:
                    file.seek(offset)
                    if found := _id_in(file.read(min(size, _MOST_NOTE_BYTES)), order):
                        return found
    except (OSError, struct.error, IndexError, ValueError, OverflowError):
        pass  # A folder of builds holds all sorts of files.
    return None


def _id_in(notes: bytes, order: str) -> str | None:
    while len(notes) >= 12:
        name_size, size, kind = struct.unpack_from(order + "III", notes)
        start = 12 + (name_size + 3) // 4 * 4
        if kind == _NOTE_BUILD_ID and notes[12:start] == b"GNU\0":
            return notes[start : start + size].hex()
        notes = notes[start + (size + 3) // 4 * 4 :]
    return None


def _files_in(paths: Sequence[str]) -> Iterator[str]:
    for path in map(os.path.abspath, paths):
        below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        yield from filter(os.path.isfile, (path, *below))


def _plain_name(function: str) -> str:
    """As a board names it: without its parameters."""
    name = function.replace("(anonymous namespace)::", "")
    if name == "operator()" or "{lambda" in name:
        return "<lambda>"
    return re.split(r"(?<!operator)\(", name, maxsplit=1)[0]


class _Builds:
    """The ELF files under some paths, and what became of the frames looked up in them."""

    def __init__(self, paths: Sequence[str], tool: str) -> None:
        self._tool = tool
        self._files: dict[str, list[str]] = {}
        for path in _files_in(paths):
            if build_id := _build_id(path):
                self._files.setdefault(build_id, []).append(path)
        self._known: dict[tuple[str, int], list[_Place]] = {}
        self.resolved: set[str] = set()
        self.problems: dict[str, str] = {}

    def places(self, module: str, build_id: str, offset: int) -> list[_Place] | None:
        """The user's code at that address, outermost first; None if no build can tell."""
        files = self._files.get(build_id, [])
        if (build_id, offset) not in self._known:
            # A stripped copy has the same id.
            answers = (self._ask(file, offset) for file in files)
            self._known[build_id, offset] = next(filter(None, answers), [])
        if places := self._known[build_id, offset]:
            self.resolved.add(build_id)
            return [place for place in places if place.is_users]
        self.problems[build_id] = (
            f"{files[0]} is the build of {module}, but has no debug information: compile with -g"
            if files
            else f"no file has the build id of {module}, {build_id}"
        )
        return None

    def _ask(self, file: str, offset: int) -> list[_Place]:
        command = [self._tool, "-C", "-f", "-i", "-e", file, hex(offset)]
        try:
            ended = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        except OSError as error:
            fail(Exit.USAGE, f"cannot run {self._tool}: {error.strerror}")
        if ended.returncode != 0:
            fail(Exit.USAGE, f"{self._tool} cannot read {file}: {ended.stderr.strip()}")
        lines = ended.stdout.splitlines()
        return [
            _Place(os.path.normpath(found[1]), int(found[2]), _plain_name(function))
            for function, where in reversed(list(zip(lines[::2], lines[1::2])))
            if (found := re.match(r"(.+):([1-9]\d*)\b", where))
        ]


def _resolve_frame(frame: dict[Any, Any], builds: _Builds) -> list[dict[Any, Any]]:
    build_id, offset = frame.get("build_id"), frame.get("offset")
    if frame.get("file") or not isinstance(build_id, str) or type(offset) is not int or offset < 0:
        return [frame]
    places = builds.places(str(frame.get("module")), build_id, offset)
    if places is None:
        return [frame]
    frames = [{**frame, **place._asdict(), "source": place.source} for place in places]
    for inlined in frames[1:]:
        inlined.update(skipped=0, repeat=0)
    return frames


def _resolve_error(root: dict[Any, Any], builds: _Builds) -> None:
    waiting, seen = [root], set()
    while waiting:
        error = waiting.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        frames = maps_in(error.get("traceback"))
        error["traceback"] = [new for frame in frames for new in _resolve_frame(frame, builds)]
        waiting += maps_in(
            [error.get("cause"), error.get("context"), *list_of(error.get("members"))]
        )


def _resolve_line(line: str, builds: _Builds) -> Iterator[str]:
    start = line.find("Module ")
    found = next(filter(None, (form.match(line, start) for form in _PRINTED if start >= 0)), None)
    places = found and builds.places(found["module"], found["id"], int(found["offset"], 16))
    if places is None:
        yield line
        return
    for place in places:
        yield f'{line[:start]}File "{place.file}", line {place.line}, in {place.function}'
        if source := place.source.strip():
            yield f"{line[:start]}  {source}"


@click.command(short_help="Turn a stripped board's frames into files and lines.")
@click.argument("file")
@click.argument("builds", nargs=-1, type=click.Path(exists=True))
@click.option("--addr2line", "tool", metavar="PROGRAM", help="Read debug information with this.")
@reported
def symbolize(file: str, builds: tuple[str, ...], tool: str | None) -> None:
    """Print an error with the files and lines that a stripped board could not give it.

    FILE is a saved error, or any text with a printed one, such as the daemon's log; - is stdin.
    BUILDS are unstripped files, or folders to search for them; the default is the current folder.
    """
    tool = tool or next(filter(shutil.which, _TOOLS), None)
    if tool is None:
        fail(Exit.USAGE, "addr2line is not on PATH: install binutils or LLVM, or give --addr2line")
    try:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as problem:
        fail(Exit.USAGE, f"cannot read {file}: {problem.strerror}")
    if content.startswith(b"\x7fELF"):
        fail(Exit.USAGE, f"{file} is a build: give the error first, and the builds after it")

    known = _Builds(builds or (".",), tool)
    text = content.decode("utf-8-sig", "backslashreplace")
    if text.lstrip().startswith("{"):
        try:
            error = _errors.frame_of(_errors.load_error(text))
        except ValueError as problem:
            fail(Exit.USAGE, f"{file}: {problem}")
        _resolve_error(error, known)
        print(_errors.render(error, color=has_color(sys.stdout)))
    else:
        for line in text.splitlines():
            for resolved in _resolve_line(line, known):
                print(_errors.printable(resolved))

    for build_id, sentence in known.problems.items():
        if build_id not in known.resolved:
            print(f"tracewire: {_errors.printable(sentence)}", file=sys.stderr)
    if known.problems and not known.resolved:
        sys.exit(Exit.RAISED)


commands = [symbolize]
