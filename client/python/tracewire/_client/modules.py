"""Code that a connection has loaded on the board, with its functions as attributes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .. import _errors
from . import common
from .exchange import RESULT, Step
from .passage import Passage
from .proxies import Description, Function, summarize, well_formed
from .shared import Home

if TYPE_CHECKING:
    from .board import BoardBase


class Module:
    """What `load_module` gives. It has no attribute but its functions, so it shadows none."""

    __module__ = "tracewire"

    def __init__(self, board: BoardBase, name: str, home: Home) -> None:
        self.__name__ = name
        self.__url = board.url
        self.__functions = {
            full[len(name) + 1 :]: _ModuleFunction(board, description, home)
            for full, description in home.functions.items()
        }

    def __getitem__(self, name: str) -> Function:
        if not isinstance(name, str):
            raise TypeError(f"a function's name is a str, not {type(name).__name__}")
        if name not in self.__functions:
            raise self.__missing(name)
        return self.__functions[name]

    def __getattr__(self, name: str) -> Function:
        if name.startswith(("__", "_Module__")):
            raise AttributeError(f"no attribute {name!r}; a function of that name is [{name!r}]")
        return self[name]

    def __dir__(self) -> list[str]:
        return [name for name in self.__functions if name.isidentifier()]

    def __repr__(self) -> str:
        return f"<tracewire module {_errors.one_line(self.__name__)} on {self.__url}>"

    def __missing(self, name: str) -> BaseException:
        import difflib

        near = difflib.get_close_matches(name, self.__functions)
        if near:
            hint = f"did you mean {' or '.join(near)}?"
        elif self.__functions:
            hint = f"it has {', '.join(sorted(self.__functions)[:20])}"
        else:
            hint = "it has none: a Python function needs @tracewire.function"
        message = f"the module {self.__name__} has no function {name}; {hint}"
        return _errors.rebuild(
            {
                "kind": "tracewire.NoSuchFunction",
                "message": _errors.one_line(message),
                "bases": ["AttributeError"],  # For hasattr.
                "attributes": {"suggestions": [f"{self.__name__}.{each}" for each in near]},
            }
        )


class _ModuleFunction(Function):
    def __init__(self, board: BoardBase, description: Description, home: Home) -> None:
        super().__init__(board, description["name"])
        self._home = home
        self._known = description

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._board.call(self, *args, **kwargs)

    __doc__ = vars(Function)["__doc__"]

    def _description(self) -> Description:
        return self._known


async def load(board: BoardBase, remote: str | os.PathLike[str]) -> Step:
    __tracebackhide__ = True
    from . import files  # It is slow to import.

    path = remote if isinstance(remote, str) else os.fspath(remote).replace(os.sep, "/")
    with Passage(board, "tw.load_module", board._options) as passage:
        await passage.prepare((), {}, "load_module()")
        await passage.start((path,), {})
        step = await board._attend(passage.link, passage.call, passage.options)
        with files.minding_losses(board, passage.link.protocol, path):
            answer = common.unwrap(*passage.conclude(*step))
    if not isinstance(answer, dict) or not isinstance(answer.get("name"), str):
        raise _errors.ReturnError("tw.load_module: expected a map with the module's name")
    name, descriptions = answer["name"], well_formed(answer.get("functions"))
    home = Home(board._shared, passage.link, f"the module {_errors.one_line(name)}")
    home.functions = {d["name"]: d for d in descriptions if d["name"].startswith(f"{name}.")}
    board._shared.modules[name] = home
    board._shared.refresh()
    module = Module(board, name, home)
    summaries = [summarize(d, full[len(name) + 1 :]) for full, d in sorted(home.functions.items())]
    module.__doc__ = "\n\n".join(summaries)
    return RESULT, module
