"""Makes the instruments that a service's config names, and the calls that their hooks see."""

from __future__ import annotations

from .._handlers import HOOKS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_COROUTINE = 0x80  # A flag of a code object.


class Call:
    """One call, with its arguments as they came. All hooks get the same, and may add attributes."""

    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name, self.args, self.kwargs = name, args, kwargs

    def __repr__(self) -> str:
        return f"<call of {self.name}>"


def make(kind: type) -> tuple[str, dict[str, Any]]:
    """The name of a new instrument of that class, and the hooks that it has."""
    made = kind()
    name = getattr(made, "name", None)
    hooks = {hook: method for hook in HOOKS if (method := getattr(made, hook, None)) is not None}
    for hook, method in hooks.items():
        if getattr(getattr(method, "__code__", None), "co_flags", 0) & _COROUTINE:
            raise TypeError(f"the hook {kind.__name__}.{hook} cannot be `async` on a service")
    return name if isinstance(name, str) else kind.__name__, hooks
