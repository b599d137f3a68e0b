"""Saves an error as strict JSON, and opens it again.

Every release opens the files of every earlier one: add keys freely, and raise `VERSION` only for
a change that an older reader would misread. What JSON lacks is an object with one `$` key.
"""

from __future__ import annotations

import os

from .from_frame import rebuild
from .to_frame import frame_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

FORMAT = "tracewire-error"
VERSION = 1


def dump_error(error: BaseException, file: str | os.PathLike[str] | IO[Any] | None = None) -> str:
    """Gives the error as JSON text, and writes that to `file` (a path or an open file) if given.

    Any exception can be saved. `load_error` and `tracewire show` read the result.
    """
    import io
    import json

    if not isinstance(error, BaseException):
        raise TypeError(f"dump_error: expected an exception first, got {type(error).__name__}")
    document = {"format": FORMAT, "version": VERSION, "error": _encode(frame_of(error))}
    text = json.dumps(document, indent=1, allow_nan=False) + "\n"
    if isinstance(file, (str, os.PathLike)):
        with open(file, "wb") as stream:
            stream.write(text.encode())
    elif file is not None:
        is_binary = isinstance(file, (io.RawIOBase, io.BufferedIOBase))
        file.write(text.encode() if is_binary or "b" in str(getattr(file, "mode", "")) else text)
    return text


def load_error(source: str | bytes | os.PathLike[str] | IO[Any]) -> BaseException:
    """Rebuilds what `dump_error` saved, from a path, an open file, or the JSON text itself.

    A string is JSON if it starts with `{`, and a path otherwise. Raises ValueError if the content
    is no saved error.
    """
    if isinstance(source, bytes) or (isinstance(source, str) and _looks_like_json(source)):
        name, content = "the text", source
    elif isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as stream:
            name, content = os.fspath(source), stream.read()
    elif hasattr(source, "read"):
        name, content = str(getattr(source, "name", "the file")), source.read()
    else:
        got = type(source).__name__
        raise TypeError(f"load_error: expected a path, an open file or JSON text, got {got}")
    return rebuild(_frame_in(content, name))


def _looks_like_json(text: str) -> bool:
    return text.lstrip("\ufeff \t\r\n").startswith("{")


def _frame_in(content: str | bytes, name: str) -> object:
    import json

    try:
        document = json.loads(content.lstrip("\ufeff") if isinstance(content, str) else content)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}"')
        version = document.get("version")
        if type(version) is not int or not isinstance(document.get("error"), dict):
            raise ValueError('it lacks "version" or "error"')
        if version <= VERSION:
            return _decode(document["error"])
    except (ValueError, TypeError, RecursionError) as problem:
        raise ValueError(f"{name} is not a saved tracewire error: {problem}") from None
    raise ValueError(
        f"{name} has format version {version}, and this tracewire reads up to {VERSION}: upgrade it"
    )


def _encode(value: Any) -> Any:
    if isinstance(value, dict):
        if all(isinstance(key, str) and _is_unicode(key) and key[:1] != "$" for key in value):
            return {key: _encode(item) for key, item in value.items()}
        return {"$map": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": [_encode(item) for item in value]}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, str) and not _is_unicode(value):
        # Escaped as JSON allows, two lone surrogates in a row would come back as one character.
        return {"$str": value.encode("utf-8", "surrogatepass").hex()}
    if isinstance(value, float) and value - value != 0:
        return {"$float": repr(value)}
    return value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1:
        ((tag, content),) = value.items()
        if tag == "$map":
            return {_decode(key): _decode(item) for key, item in content}
        if tag == "$tuple":
            return tuple(_decode(item) for item in content)
        if tag == "$bytes":
            return bytes.fromhex(content)
        if tag == "$str":
            return bytes.fromhex(content).decode("utf-8", "surrogatepass")
        if tag == "$float":
            return float(str(content))
    return {key: _decode(item) for key, item in value.items()}


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
