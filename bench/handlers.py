"""The Python side of the benchmarks. peers.py serves the same functions through RPyC."""

import os
import time

import tracewire


@tracewire.function
def add(a: int, b: int) -> int:
    return a + b


@tracewire.function
def fail(depth: int) -> None:
    if depth <= 1:
        raise KeyError("no such channel")
    # Two places, so that the frames are not folded into one.
    if depth % 2:
        fail(depth - 1)
    else:
        fail(depth - 1)


@tracewire.function
def echo(value: object) -> object:
    return value


@tracewire.function
def size(tensor: tracewire.Tensor) -> int:
    return len(memoryview(tensor.data))


@tracewire.function
def nap(seconds: float) -> None:
    time.sleep(seconds)


@tracewire.function
def crash() -> None:
    os.abort()
