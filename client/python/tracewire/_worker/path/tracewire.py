"""Stands first on a worker's `sys.path`, and puts the real package in its own place.

The package's parent folder may hold anything, so it stays off the path. An entry on the path, and
not an import hook, is also what multiprocessing hands to the interpreters that it spawns.
"""

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader


def _replace_self() -> None:
    folder = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    loader = SourceFileLoader("tracewire", os.path.join(folder, "__init__.py"))
    package = type(sys)("tracewire")
    package.__spec__ = ModuleSpec("tracewire", loader, origin=loader.path, is_package=True)
    package.__spec__.submodule_search_locations = package.__path__ = [folder]
    package.__file__, package.__loader__, package.__package__ = loader.path, loader, "tracewire"
    sys.modules["tracewire"] = package
    loader.exec_module(package)


_replace_self()
