"""Annotations that are strings, for tests/pyhost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NotRequired, TypedDict

import tracewire

if TYPE_CHECKING:
    from decimal import Decimal


@tracewire.function
def mixed(a: float, b: Decimal, c: Later | None = None) -> str:
    return repr((a, b, c))


@tracewire.function
def items(x: Loose) -> Iterator[float]:
    yield x["gain"]


@dataclass
class Later:
    gain: float
    next: Later | None = None


class Loose(TypedDict):
    gain: float
    note: NotRequired[str]
