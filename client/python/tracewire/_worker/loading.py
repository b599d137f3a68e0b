"""Imports a handler file, and finds the functions that it serves."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

from .._handlers import MARK, marked
from . import sources
from .process import report
from .signatures import Handler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_folders: list[str] = []


def load(path: str) -> list[Handler]:
    path = os.path.abspath(path)
    os.stat(path)
    stem = os.path.splitext(os.path.basename(path))[0]
    sources.watch_imports()
    _add_folder(os.path.dirname(os.path.realpath(path)))
    _add_folder(os.path.dirname(path))
    module = _import(stem, path)

    handlers = []
    for name, value in [*vars(module).items()]:
        marks = _marks_of(value)
        if module.__name__ in marks:
            handlers.append(Handler(f"{stem}.{name}", value, marks[module.__name__]))
        elif (module.__name__, name) in marked:
            report(
                f"{stem}.{name} is not served: something has replaced the marked function; "
                "put @tracewire.function above its other decorators"
            )
    if not handlers:
        report(f"{path} serves nothing: no function in it is marked with @tracewire.function")
    return handlers


def _marks_of(value: object) -> dict[str, dict[str, bool]]:
    try:
        marks = getattr(value, MARK, None) if callable(value) else None
    except Exception:  # A proxy may refuse every attribute.
        return {}
    return marks if type(marks) is dict else {}


def _add_folder(folder: str) -> None:
    """After the standard library, which a `signal.py` must not hide, and before what pip put in."""
    if folder in _folders:
        return
    if folder not in sys.path:
        installed = (index for index, entry in enumerate(sys.path) if sources.is_installed(entry))
        sys.path.insert(next(installed, len(sys.path)), folder)
    _folders.append(folder)


def _import(stem: str, path: str) -> ModuleType:
    """Under its stem, unless that is the name of another module."""
    name, number = stem.replace(".", "_"), 0
    while (owner := _file_of(name)) is not None and not _is_same(owner, path):
        number += 1
        name = f"{stem.replace('.', '_')}_{number}"
    if name in sys.modules:
        return sys.modules[name]

    loader = sources.Loader(name, path)
    module = type(sys)(name)
    module.__spec__ = ModuleSpec(name, loader, origin=path)
    module.__file__, module.__loader__, module.__package__ = path, loader, ""
    sys.modules[name] = module
    try:
        exec(loader.get_code(name), vars(module))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    _report_hidden_siblings(os.path.dirname(path), stem)
    return module


def _file_of(name: str) -> str | None:
    """What importing `name` gives: None for nothing, and "" for a module with no file."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) or ""
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
            return spec.origin or ""
    return None


def _is_same(one: str, other: str) -> bool:
    return os.path.isabs(one) and os.path.exists(one) and os.path.samefile(one, other)


def _report_hidden_siblings(folder: str, stem: str) -> None:
    """One interpreter has one module of a name, however many folders hold such a file."""
    for name, module in [*sys.modules.items()] if len(_folders) > 1 else ():
        loader = getattr(module, "__dict__", {}).get("__loader__")
        if isinstance(loader, sources.Loader) and name != stem:
            sibling = os.path.join(folder, f"{name}.py")
            if os.path.exists(sibling) and not _is_same(loader.path, sibling):
                report(
                    f"`import {name}` gives {loader.path}, not {sibling}; "
                    "rename one, or serve the folders as separate services"
                )
