"""What the Python client and the command are tested against."""

import asyncio
import dataclasses
import enum
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, Optional

import tracewire

stopped = []


@tracewire.function
def echo(value):
    """Gives its argument back."""
    return value


@tracewire.function
def arguments(*args, **kwargs):
    return [list(args), kwargs]


@tracewire.function
def spell(value):
    """What the handler was given, in a form that no codec takes part in."""
    return ascii(value)


@tracewire.function
def zeros(size):
    return tracewire.Tensor(bytearray(size), "uint8")


@tracewire.function
def fail_while_handling():
    try:
        {}["first"]
    except KeyError:
        raise ValueError("second")  # noqa: B904


@tracewire.function
def crash():
    os._exit(9)


@tracewire.function
def sleep(tag, started=None):
    try:
        print("asleep", flush=True)
        if started:
            started()
        time.sleep(60)
    finally:
        stopped.append(tag)


@tracewire.function
async def doze(seconds):
    await asyncio.sleep(seconds)
    return seconds


@tracewire.function
def has_stopped(tag):
    return tag in stopped


@tracewire.function
def count(limit: Optional[int] = None, tag: str = "") -> Iterator[int]:  # noqa: UP045, RUF100
    try:
        yield from itertools.islice(itertools.count(), limit)
    finally:
        stopped.append(tag)


@tracewire.function
def blocks(sizes, then_fail=False):
    for index, size in enumerate(sizes):
        yield bytes([index]) * size
    if then_fail:
        raise OSError("the sensor fell off")


@tracewire.function
def chatty():
    for index in range(3):
        print(f"before {index}")
        yield index


@tracewire.function
def say(*pieces):
    for fd, data in pieces:
        stream = sys.stdout if fd == 1 else sys.stderr
        stream.buffer.write(data)
        stream.flush()
    return len(pieces)


@tracewire.function
def apply(function, *args, **kwargs):
    return function(*args, **kwargs)


@tracewire.function
def apply_all(plan):
    return [step(plan["start"]) for step in plan["steps"]]


class Mode(enum.Enum):
    SLOW = 1
    FAST = 2


@dataclasses.dataclass
class Point:
    x: float
    y: float
    label: str = ""


@tracewire.function
def move(point: Point, by: tuple[float, float] = (0, 0), *, mode: Mode = Mode.SLOW) -> Point:
    return Point(point.x + by[0] * mode.value, point.y + by[1] * mode.value, point.label)


@tracewire.function
def total(rows: dict[str, list[float]], unit: Literal["V", "mV"] = "V") -> float:
    return sum(map(sum, rows.values())) * (1000.0 if unit == "mV" else 1.0)


@tracewire.function
def rank(tensor: Annotated[tracewire.Tensor, tracewire.TensorSpec(dtype="float32")]) -> int:
    return len(tensor.shape)


@tracewire.function
def twice(step: Callable[[int], int], start: int) -> int:
    return step(step(start))
