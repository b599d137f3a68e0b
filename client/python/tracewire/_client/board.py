"""What the blocking and the asyncio Board have in common."""

from __future__ import annotations

import math
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar, Union

from .. import _errors
from . import common, instruments
from .exchange import Exchange, Step
from .passage import perform
from .proxies import Description, Function, Service
from .shared import Home, Shared

if TYPE_CHECKING:
    from .common import AnyLink, Lane

KEEP: Any = type("Keep", (), {"__repr__": lambda _: "<unchanged>"})()

Name = Union[str, Function]
_Board = TypeVar("_Board", bound="BoardBase")


class BoardBase:
    def __init__(
        self, connector: Any, options: dict[str, Any], shared: Shared | None = None
    ) -> None:
        self._connector = connector
        self._options = options
        self._shared = shared or Shared()

    @property
    def url(self) -> str:
        """The URL that this board was connected to."""
        url: str = self._connector.url
        return url

    def options(
        self: _Board, *, timeout: float | None = KEEP, output: bool = KEEP, debug: bool = KEEP
    ) -> _Board:
        """A view of this board, on the same connection, whose calls have these options.

        `timeout` is in seconds, for the whole of each call or stream; None lifts it. With `output`,
        what the handler prints goes to `sys.stdout` and `sys.stderr`. With `debug`, a handler's
        `breakpoint()` stops in this terminal, and its failure can be opened with `post_mortem`.
        """
        options = dict(self._options)
        if timeout is not KEEP:
            options["timeout"] = common.seconds("timeout", timeout)
            if options["timeout"] == math.inf:
                del options["timeout"]
        for name, value in (("output", output), ("debug", debug)):
            if value is not KEEP:
                options[name] = True
                if not value:
                    del options[name]
        return type(self)(self._connector, options, self._shared)

    def instrumented(self: _Board, *added: object) -> instruments.Instrumented[_Board]:
        """A context manager in which these instruments run around each call, on every view."""
        return instruments.Instrumented(self, added)

    def set_instruments(self, *new: object) -> None:
        """Replaces all instruments: the old ones exit, then the new ones enter."""
        __tracebackhide__ = True
        instruments.replace(self, new)

    def __getitem__(self, service: str) -> Service:
        if not isinstance(service, str):
            raise TypeError(f"a service's name is a str, not {type(service).__name__}")
        return Service(self, service)

    def __getattr__(self, service: str) -> Service:
        if service.startswith("_"):
            raise AttributeError(f"no attribute {service!r}; such a service is [{service!r}]")
        return Service(self, service)

    def __dir__(self) -> list[str]:
        services = {each["name"].rpartition(".")[0] for each in self._describe()}
        return sorted({*super().__dir__(), *filter(str.isidentifier, services)})

    def __repr__(self) -> str:
        options = "".join(f" {name}={value}" for name, value in self._options.items())
        return f"<{type(self).__module__}.{type(self).__name__} {self.url}{options}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Board cannot be pickled; pass its url, and connect in the other process")

    def _describe(self) -> list[Description]:
        """The board's functions, or none if it cannot say: dir() and help() should not raise."""
        try:
            return self._fetch_descriptions()
        except (_errors.TransportError, _errors.RemoteError):
            return []

    def _own(self, name: str, *args: Any) -> Any:
        """Calls one of the daemon's own functions that its first release lacked."""
        __tracebackhide__ = True
        return self._finish(perform(self, name, args, {}, self._options, needs=name))

    async def _connect(self) -> AnyLink:
        """The link for a new call. Inside a reservation, that is never a new one."""
        leases = self._shared.leases
        lease = leases.get(self._lane()) if leases else None
        if lease is None or lease.link is None:
            return await self._any_link()
        if not await self._is_usable(lease.link):
            raise Home(self._shared, lease.link, "the reservation").lost()
        return lease.link

    if TYPE_CHECKING:
        # What each kind of Board gives the code that is written once. Blocking, none suspends.

        def call(self, name: Name, /, *args: Any, **kwargs: Any) -> Any: ...
        def _fetch_descriptions(self) -> list[Description]: ...
        def _lane(self) -> Lane: ...
        def _finish(self, work: Coroutine[Any, Any, Step]) -> Any: ...
        async def _any_link(self) -> AnyLink: ...
        async def _is_usable(self, link: Any) -> bool: ...
        async def _advance(self, link: Any, call: Exchange) -> Step: ...
        async def _attend(self, link: Any, call: Exchange, options: dict[str, Any]) -> Step: ...
        async def _pause(self, seconds: float) -> None: ...
