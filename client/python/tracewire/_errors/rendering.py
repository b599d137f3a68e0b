"""Renders an error frame for a terminal, in the order and the words of a Python traceback.

The frame is untrusted: any shape renders, and the only control characters in the result are line
feeds, tabs and our own colours.
"""

from __future__ import annotations

from . import untrusted
from .budget import shorten
from .escaping import one_line, printable
from .tracebacks import function_name, location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .untrusted import Frame

_CAUSE = "The above exception was the direct cause of the following exception:"
_CONTEXT = "During handling of the above exception, another exception occurred:"
_BOLD_RED, _RED, _YELLOW, _MAGENTA, _CYAN, _DIM = "1;31", "31", "33", "35", "36", "2"


def render(frame: object, *, color: bool = False) -> str:
    """The whole error, oldest cause first, with no line feed at the end."""
    root = untrusted.well_formed(frame)
    renderer = _Renderer(root, color)
    lines = renderer.chain(root, 0)
    if error_id := untrusted.text(root, "id"):
        lines.append(renderer.paint(f"(error id {one_line(error_id)})", _DIM))
    return "\n".join(lines)


def render_stack(frames: object, *, color: bool = False) -> str:
    """A list of frames, oldest first, with no line feed at the end."""
    return "\n".join(_Renderer({}, color).stack({"traceback": frames}))


def render_members(group: Frame) -> list[str]:
    renderer = _Renderer(group, color=False)
    renderer.seen.add(id(group))
    return renderer.members(group, 0)


class _Renderer:
    def __init__(self, root: Frame, color: bool) -> None:
        self._graph = untrusted.Graph(root)
        self._color = color
        self.seen: set[int] = set()

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._color and text else text

    def chain(self, node: Frame, depth: int) -> list[str]:
        if id(node) in self.seen:
            brief = {key: shorten(untrusted.text(node, key), 200) for key in ("kind", "message")}
            return [*self._heading(brief), self.paint("[shown in full elsewhere]", _DIM)]
        chain: list[tuple[Frame, str]] = []
        earlier: Frame | None = node
        joint = ""
        while earlier is not None and id(earlier) not in self.seen:
            self.seen.add(id(earlier))
            chain.append((earlier, joint))
            node, earlier, joint = earlier, self._graph.link(earlier, "cause"), _CAUSE
            if earlier is None and node.get("suppress_context") is not True:
                earlier, joint = self._graph.link(node, "context"), _CONTEXT
        lines = []
        for node, joint in reversed(chain):
            lines += self._error(node, depth)
            if joint:
                lines += ["", joint, ""]
        return lines

    def members(self, node: Frame, depth: int) -> list[str]:
        members = self._graph.members(node)
        if members and depth >= untrusted.MAX_GROUP_DEPTH:
            return [self.paint(f"[{len(members)} members left out]", _YELLOW)]
        lines = []
        for number, member in enumerate(members, 1):
            lines.append(self.paint(f"+---- {number} of {len(members)} ----", _DIM))
            bar = self.paint("|", _DIM)
            lines += [f"{bar} {line}" if line else bar for line in self.chain(member, depth + 1)]
        return [*lines, self.paint("+----", _DIM)] if lines else []

    def stack(self, node: Frame) -> list[str]:
        lines = []
        previous = ("", "")
        for frame in untrusted.maps(node, "traceback"):
            if skipped := untrusted.number(frame, "skipped", 2**64):
                lines.append(self.paint(f"  [{skipped} frames left out]", _YELLOW))
            where = (untrusted.text(frame, "call"), untrusted.text(frame, "host"))
            if where != previous:
                call, host = map(one_line, where)
                title = f"{call} {f'on {host}' if host else 'in another program'}".lstrip()
                lines.append(self.paint(f"  --> {title}", _CYAN))
                previous = where
            lines += self._frame(frame)
        return lines

    def _error(self, node: Frame, depth: int) -> list[str]:
        lines = self.stack(node)
        if lines:
            lines.insert(0, "Traceback (most recent call last):")
        lines += self._syntax(node) + self._heading(node)
        for note in untrusted.texts(node, "notes"):
            lines += printable(note).split("\n")
        for sentence in untrusted.texts(node, "cut"):
            lines.append(self.paint(f"[tracewire: {one_line(sentence)}]", _YELLOW))
        return lines + self.members(node, depth)

    def _heading(self, node: Frame) -> list[str]:
        node = untrusted.well_formed(node)
        kind = self.paint(one_line(node["kind"]), _BOLD_RED)
        return (f"{kind}: {printable(node['message'])}" if node["message"] else kind).split("\n")

    def _frame(self, frame: Frame) -> list[str]:
        place = self.paint(location(frame), _MAGENTA)
        function = self.paint(function_name(frame), _MAGENTA)
        if untrusted.text(frame, "file"):
            line = untrusted.number(frame, "line")
            lines = [f'  File "{place}", {f"line {line}, " if line else ""}in {function}']
        else:
            build_id = one_line(untrusted.text(frame, "build_id"))
            build = self.paint(f" (build id {build_id})", _DIM) if build_id else ""
            lines = [f"  Module {place}, in {function}{build}"]
        source = untrusted.text(frame, "source")
        lines += self._source(source, *_span(frame, source))
        for name, value in untrusted.named(frame, "locals").items():
            if isinstance(value, str):
                lines.append(self.paint(f"      {one_line(name)} = {one_line(value)}", _DIM))
        if repeats := untrusted.number(frame, "repeat", 2**64):
            times = "time" if repeats == 1 else "times"
            lines.append(self.paint(f"  [Previous line repeated {repeats} more {times}]", _YELLOW))
        return lines

    def _syntax(self, node: Frame) -> list[str]:
        """The text that a SyntaxError points at, which is in none of its frames."""
        if "SyntaxError" not in (node.get("kind"), *untrusted.texts(node, "bases")):
            return []
        fields = untrusted.named(node, "attributes")
        text = untrusted.text(fields, "text").rstrip("\r\n")
        if not text:
            return []
        file = self.paint(one_line(untrusted.text(fields, "filename")) or "??", _MAGENTA)
        start = (untrusted.number(fields, "offset") or 0) - 1
        end = max((untrusted.number(fields, "end_offset") or 0) - 1, start + 1)
        where = f'  File "{file}", line {untrusted.number(fields, "lineno") or 0}'
        return [where, *self._source(text, *((start, end) if start >= 0 else (0, 0)))]

    def _source(self, source: str, start: int, end: int) -> list[str]:
        """The line without its indentation, and carets under the characters `start:end`."""
        if not source.strip():
            return []
        before, marked, after = source[:start].lstrip(), source[start:end], source[end:].rstrip()
        if start == end or not (before or after):
            return [f"    {one_line(source.strip())}"]
        before, marked, after = one_line(before), one_line(marked), one_line(after)
        padding = "".join(c if c == "\t" else " " * _width(c) for c in before)
        carets = "^" * max(sum(map(_width, marked)), 1)
        return [f"    {before}{marked}{after}", f"    {padding}{self.paint(carets, _RED)}"]


def _span(frame: Frame, source: str) -> tuple[int, int]:
    """A frame's columns, from bytes to characters."""
    encoded = source.encode("utf-8", "replace")
    start, end = untrusted.number(frame, "column"), untrusted.number(frame, "end_column")
    if untrusted.number(frame, "end_line"):
        end = len(encoded.rstrip())
    if start is None or end is None or not start < end <= len(encoded):
        return 0, 0
    return len(encoded[:start].decode(errors="ignore")), len(encoded[:end].decode(errors="ignore"))


def _width(character: str) -> int:
    if character.isascii():
        return 1
    import unicodedata

    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
