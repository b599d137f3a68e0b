"""Bounded text for any object. Nothing here raises, whatever the object's own methods do."""

from __future__ import annotations

from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

MAX_LOCALS = 100
MAX_LOCAL_CHARS = 200
HIDDEN = "<hidden>"

_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    tuple: ("(", ")"),
    set: ("{", "}"),
    frozenset: ("frozenset({", "})"),
    dict: ("{", "}"),
}
_SECRET = (
    r"passw|passphrase|passcode|pwd|secret|token(?!iz)|credential|cookie|bearer|private"
    r"|authoriz|auth(?!or)|(?:api|access|ssh|sign|signing|crypt|encryption|session)[-_]?key"
    r"|[-_]key(?![a-z])|session[-_]?id|(?<![a-z])(?:pass|pw|psk|jwt|dsn)(?![a-z])"
)
# A name that looks secret and its value, as the reprs of maps, records and pairs spell them.
_SECRET_FIELD = (
    rf"""(?i)((?:{_SECRET})[\w-]{{0,40}}(?:['"]?(?:=|: )|['"], ))"""
    r"""(?:b?'(?:\\.|[^'\\])*'?|b?"(?:\\.|[^"\\])*"?|\([^)]*\)?|\[[^\]]*\]?|\{[^}]*\}?"""
    r"""|[^\s,'")}\]]+)"""
)
_URL_PASSWORD = r"(://[^\s/:@]*:)[^\s/@]+(?=@)"


def bounded_repr(value: object, limit: int) -> str:
    """`repr(value)`, cut to about `limit` characters without first building a huge one."""
    return _shorten(_repr(value, limit, 6), limit)


def describe_locals(variables: Mapping[str, object]) -> dict[str, str]:
    """A frame's variables as bounded reprs, without the values of secret-looking names."""
    import re

    shown = [
        (name, value)
        for name, value in list(variables.items())
        if type(name) is str and not name.startswith("__")
    ]
    described = {}
    for name, value in shown[:MAX_LOCALS]:
        if re.search(_SECRET, name, re.IGNORECASE):
            described[name] = HIDDEN
            continue
        # Secrets go before the final cut, which could part one from what gives it away.
        text = _repr(value, 2 * MAX_LOCAL_CHARS, 6)[: 4 * MAX_LOCAL_CHARS]
        for pattern in (_SECRET_FIELD, _URL_PASSWORD):
            text = re.sub(pattern, rf"\1{HIDDEN}", text)
        described[name] = _shorten(text, MAX_LOCAL_CHARS)
    if len(shown) > MAX_LOCALS:
        described["..."] = f"<{len(shown) - MAX_LOCALS} more variables cut>"
    return described


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "...<cut>"


def _repr(value: Any, room: int, depth: int) -> str:
    """Exact up to `room` characters; where it stops early, it is longer than that."""
    cls = type(value)
    try:
        if cls is str or cls is bytes or cls is bytearray:
            return repr(value[: max(room, 0) + 1])
        if cls not in _BRACKETS or not value:
            return str.__str__(repr(value))
        opening, closing = _BRACKETS[cls]
        if depth == 0:
            return f"{opening}...{closing}"
        parts = []
        for item in islice(value, max(room, 0) + 1):
            part = _repr(item, room, depth - 1)
            if cls is dict:
                part += ": " + _repr(value[item], room - len(part), depth - 1)
            parts.append(part)
            room -= len(part) + 2
            if room < -2:
                break
        comma = "," if cls is tuple and len(value) == 1 else ""
        return opening + ", ".join(parts) + comma + closing
    except BaseException as failure:
        return f"<{cls.__name__} object: repr() raised {type(failure).__name__}>"
