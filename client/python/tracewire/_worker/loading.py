"""Imports a handler file or package, and finds its functions, loaders and instruments."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

from .. import _handlers
from . import sources
from .process import report
from .signatures import Handler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import SourceFileLoader
    from types import ModuleType

    Options = dict[str, bool]

UNMARKED: Options = {"interruptible": True, "required": False}

_folders: list[str] = []
# The loader of each suffix, from the files of a service.
loaders: dict[str, Callable[[str], object]] = {}


def load(path: str) -> tuple[list[Handler], list[str], list[tuple[str, type]]]:
    """A service's file: its functions, the suffixes that it loads, and its instruments by name."""
    path = os.path.abspath(path)
    os.stat(path)
    stem = os.path.basename(path if os.path.isdir(path) else os.path.splitext(path)[0])
    sources.watch_imports()
    _add_folder(os.path.dirname(os.path.realpath(path)))
    _add_folder(os.path.dirname(path))
    earlier = len(_handlers.loaders)
    module = import_path(stem, path, sources.Loader)
    _report_hidden_siblings(os.path.dirname(path), stem)

    handlers = marked_handlers(stem, module)
    its_loaders = dict(_handlers.loaders[earlier:])
    loaders.update(its_loaders)
    instruments = [
        (f"{stem}.{name}", value)
        for name, value in [*vars(module).items()]
        if issubclass(type(value), type)
        and any(_handlers.INSTRUMENT_MARK in vars(base) for base in value.__mro__)
    ]
    if not (handlers or its_loaders or instruments):
        report(f"{path} serves nothing: no function in it is marked with @tracewire.function")
    return handlers, [*its_loaders], instruments


def is_within(name: object, package: str) -> bool:
    """Whether that is the name of the module `package`, or of one inside it."""
    return isinstance(name, str) and name.partition(".")[0] == package


def marked_handlers(stem: str, module: ModuleType) -> list[Handler]:
    """What is marked in a file; or in a package, and in the submodules that it has imported."""
    package = module.__name__
    names = sorted(sys.modules) if "__path__" in vars(module) else []
    parts = [module, *(sys.modules[name] for name in names if name.startswith(f"{package}."))]
    found: dict[str, Handler] = {}
    for part in parts:
        served = {id(handler.function) for handler in found.values()}
        for name, value in [*getattr(part, "__dict__", {}).items()]:
            own = [mark for home, mark in marks_of(value).items() if is_within(home, package)]
            if not own and (part.__name__, name) in _handlers.marked:
                report(
                    f"{stem}.{name} is not served: something has replaced the marked function; "
                    "put @tracewire.function above its other decorators"
                )
            elif own and id(value) not in served:
                if name in found:
                    report(f"{part.__name__}.{name} is not served: {stem}.{name} is another")
                else:
                    found[name] = Handler(f"{stem}.{name}", value, own[0])
    return [*found.values()]


def marks_of(value: object) -> dict[str, Options]:
    try:
        marks = getattr(value, _handlers.MARK, None) if callable(value) else None
    except Exception:  # A proxy may refuse every attribute.
        return {}
    return marks if type(marks) is dict else {}


def place_in_path() -> int:
    """After the standard library, which a `signal.py` must not hide, and before what pip put in."""
    installed = (index for index, entry in enumerate(sys.path) if sources.is_installed(entry))
    return next(installed, len(sys.path))


def _add_folder(folder: str) -> None:
    if folder in _folders:
        return
    if folder not in sys.path:
        sys.path.insert(place_in_path(), folder)
    _folders.append(folder)


def import_path(stem: str, path: str, make_loader: type[SourceFileLoader]) -> ModuleType:
    """Under its stem, unless that is the name of another module."""
    folder = path if os.path.isdir(path) else None
    if folder:
        path = os.path.join(folder, "__init__.py")
        if not os.path.isfile(path):
            raise ImportError(f"{folder} is no package: it has no __init__.py", path=folder)
    name, number = stem.replace(".", "_"), 0
    while (owner := _file_of(name)) is not None and not _is_same(owner, path):
        number += 1
        name = f"{stem.replace('.', '_')}_{number}"
    if name in sys.modules:
        return sys.modules[name]

    loader = make_loader(name, path)
    module = type(sys)(name)
    module.__spec__ = ModuleSpec(name, loader, origin=path)
    module.__file__, module.__loader__, module.__package__ = path, loader, name if folder else ""
    if folder:
        module.__spec__.submodule_search_locations = module.__path__ = [folder]
    sys.modules[name] = module
    try:
        exec(loader.get_code(name), vars(module))  # type: ignore[arg-type]
    except BaseException:
        sys.modules.pop(name, None)
        raise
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
