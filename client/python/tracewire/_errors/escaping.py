"""Makes a peer's text safe to show: nothing in it moves the cursor or reorders a line."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_SEPARATORS_AND_OVERRIDES = [*range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_IN_A_LINE = {
    code: ascii(chr(code))[1:-1] for code in _CONTROLS + _SEPARATORS_AND_OVERRIDES if code != 9
}
_IN_A_TEXT = {code: escape for code, escape in _IN_A_LINE.items() if code != 10}


def printable(text: str) -> str:
    """Escapes control characters and lone surrogates. Tabs and line feeds stay."""
    return _escape(text, _IN_A_TEXT)


def one_line(text: str) -> str:
    """As `printable`, and escapes line feeds too."""
    return _escape(text, _IN_A_LINE)


def _escape(text: str, table: dict[int, str]) -> str:
    if text.isprintable():
        return text
    return text.translate(table).encode("utf-8", "backslashreplace").decode()
