"""Imports the user's own files so that what runs, and what a traceback shows, is what was read.

Python takes cached bytecode for current if the source has the same size and was changed in the same
second, and reads a traceback's lines only when it is printed. Both go wrong where files are edited
under a running service. The standard library and installed packages are left as they are.
"""

from __future__ import annotations

import os
import sys
from importlib import machinery

from .. import _handlers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STANDARD_LIBRARY = os.path.dirname(os.__file__)
_PACKAGE = os.path.dirname(os.path.dirname(__file__))

# The text of each file that linecache has not been told of yet.
_unpinned: dict[str, bytes] = {}
_pinned: dict[str, Any] = {}


class Loader(machinery.SourceFileLoader):
    """Reads its file once for each import, and keys the cached bytecode by the contents."""

    _source: bytes | None = None

    def get_code(self, fullname: str) -> Any:
        self._source = source = super().get_data(self.path)
        _unpinned[self.path] = source
        _handlers.worker.remember_source(self.path, source)
        try:
            return super().get_code(fullname)
        finally:
            self._source = None

    def get_data(self, path: str) -> bytes:
        if path == self.path and self._source is not None:
            return self._source
        return super().get_data(path)

    def path_stats(self, path: str) -> Any:
        from binascii import crc32

        source = self.get_data(path)
        return {"mtime": crc32(source), "size": len(source)}


_make_finder = machinery.FileFinder.path_hook(
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (Loader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


def is_installed(folder: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(folder.split(os.sep))


def _is_users(folder: str) -> bool:
    ours = (STANDARD_LIBRARY + os.sep, _PACKAGE + os.sep)
    return not is_installed(folder) and not (folder + os.sep).startswith(ours)


def _find_in(folder: str) -> Any:
    if not _is_users(folder):
        raise ImportError("left to the next hook")
    return _make_finder(folder)


def watch_imports() -> None:
    if _find_in not in sys.path_hooks:
        sys.path_hooks.insert(0, _find_in)
        for folder in [*filter(_is_users, sys.path_importer_cache)]:
            del sys.path_importer_cache[folder]


def pin() -> None:
    """Makes linecache give the lines that were imported. Not done sooner, as it imports much."""
    import linecache

    for path in [*_unpinned]:
        if (source := _unpinned.pop(path, None)) is not None:
            # With no time of change, an entry is never checked against its file.
            _pinned[path] = (len(source), None, _lines(source), path)
    linecache.cache.update(_pinned)


def _lines(source: bytes) -> list[str]:
    import io
    import tokenize

    try:
        encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
    except SyntaxError:
        encoding = "utf-8"
    return io.TextIOWrapper(io.BytesIO(source), encoding, "replace").readlines()
