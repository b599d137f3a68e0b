"""The Python side of the benchmarks. Each peer serves its own add, fail and digest."""

import os
import time

import work

import tracewire


@tracewire.function
def add(a: int, b: int) -> int:
    return a + b


@tracewire.function
def fail(depth: int) -> None:
    work.descend(depth - 1)


@tracewire.function
def digest(tensor: tracewire.Tensor) -> int:
    return work.digest(tensor.data)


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
