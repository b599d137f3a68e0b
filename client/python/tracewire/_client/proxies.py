"""`board.sensor` and `board.sensor.read`: names that are looked up only when they are used.

Making one costs no call. `dir()`, `help()` and `inspect.signature` ask the board.
"""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

from .. import _errors

if TYPE_CHECKING:
    import inspect

    from .board import BoardBase
    from .shared import Home

Description = dict[str, Any]


def well_formed(descriptions: object) -> list[Description]:
    """The answer to `tw.functions`, in which each name, signature and doc is then a string."""
    if not isinstance(descriptions, list) or not all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in descriptions
    ):
        raise _errors.ReturnError("tw.functions: expected a list of descriptions with names")
    for description in descriptions:
        for key, default in (("signature", "(...)"), ("doc", "")):
            if not isinstance(description.get(key), str):
                description[key] = default
    return descriptions


def parameters_of(description: Description) -> list[Description] | None:
    parameters = description.get("parameters")
    if isinstance(parameters, list) and all(isinstance(each, dict) for each in parameters):
        return parameters
    return None


def summarize(description: Description, name: str) -> str:
    """A function's signature and doc, safe to print."""
    doc = textwrap.indent(description["doc"].strip(), "    ")
    return _errors.printable(f"{name}{description['signature']}\n{doc}".rstrip())


class Service:
    """The functions under one prefix."""

    def __init__(self, board: BoardBase, name: str) -> None:
        self.__board = board
        self.__name = name

    def __getitem__(self, name: str) -> Function:
        if not isinstance(name, str):
            raise TypeError(f"a function's name is a str, not {type(name).__name__}")
        return Function(self.__board, f"{self.__name}.{name}")

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(f"no attribute {name!r}; a function of that name is [{name!r}]")
        function = self.__dict__[name] = self[name]
        return function

    def __dir__(self) -> list[str]:
        return [name for name in self.__members() if name.isidentifier()]

    def __repr__(self) -> str:
        return f"<tracewire service {self.__name} on {self.__board.url}>"

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        members = self.__members()
        return "\n\n".join(summarize(members[name], name) for name in sorted(members))

    def __members(self) -> dict[str, Description]:
        prefix = self.__name + "."
        found = self.__board._describe()
        return {d["name"][len(prefix) :]: d for d in found if d["name"].startswith(prefix)}


class Function:
    """One function of a board."""

    _home: Home | None = None  # A module's function exists on one connection only.

    def __init__(self, board: BoardBase, name: str) -> None:
        self._board = board
        self.__name__ = self.__qualname__ = name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._board.call(self.__name__, *args, **kwargs)

    def __get__(self, instance: object, owner: object = None) -> Function:
        return self  # With this method, `help` takes the object for a function.

    def __repr__(self) -> str:
        return f"<tracewire function {self.__name__} on {self._board.url}>"

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        description = self._description()
        return summarize(description, self.__name__) if description else None

    @property
    def __signature__(self) -> inspect.Signature:
        from inspect import Parameter, Signature

        kinds = {
            "positional": Parameter.POSITIONAL_ONLY,
            "either": Parameter.POSITIONAL_OR_KEYWORD,
            "variadic": Parameter.VAR_POSITIONAL,
            "keyword": Parameter.KEYWORD_ONLY,
            "keywords": Parameter.VAR_KEYWORD,
        }
        parameters = parameters_of(self._description() or {})
        try:
            if parameters is not None:
                return Signature(
                    [
                        Parameter(p["name"], kinds[p["kind"]], default=_default(p))
                        for p in parameters
                    ]
                )
        except (LookupError, TypeError, ValueError):
            pass  # Python cannot spell it.
        return Signature(
            [
                Parameter("args", Parameter.VAR_POSITIONAL),
                Parameter("kwargs", Parameter.VAR_KEYWORD),
            ]
        )

    def _description(self) -> Description | None:
        return next((d for d in self._board._describe() if d["name"] == self.__name__), None)


def _default(parameter: Description) -> object:
    from inspect import Parameter

    has_default = parameter.get("optional") and parameter["kind"] not in ("variadic", "keywords")
    return parameter.get("default", ...) if has_default else Parameter.empty
