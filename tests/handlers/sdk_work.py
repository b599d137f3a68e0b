"""What the C++ SDK's tests of refs, instruments and measuring call.

tests/plugins/sdk_native.cpp has its own `add`, `fail`, `push` and `total`.
"""

import asyncio
import json
import os
import pathlib
import threading

import tracewire

opened = set()
ran = []


@tracewire.function
def add(a: int, b: int) -> int:
    return a + b


@tracewire.function
def fail(message: str, *inputs):
    raise ValueError(message)


@tracewire.function
def push(items: list, item: int) -> None:
    if item < 0:
        raise ValueError("a negative item")
    items.append(item)


@tracewire.function
def total(groups: dict[str, list[int]]) -> int:
    return sum(sum(group) for group in groups.values())


@tracewire.function
async def gate(name, value=0):
    """Ends once `open_gate` has been called with the same name."""
    while name not in opened:
        await asyncio.sleep(0.002)
    return value


@tracewire.function
def open_gate(name):
    opened.add(name)


@tracewire.function
def note(name):
    ran.append(name)


@tracewire.function
def runs(name):
    return ran.count(name)


@tracewire.function(required=True)
def vital():
    return "ran"


@tracewire.function
def make_lock():
    return threading.Lock()


@tracewire.function
def acquire(lock):
    return lock.acquire(blocking=False)


@tracewire.function
def die():
    os._exit(3)


@tracewire.function
def say(text):
    print(text)


@tracewire.function
def twice(a):
    return tracewire.call("sdk_native.add", tracewire.call("sdk_native.add", a, 0), a)


@tracewire.function
def repeated(name, *, repeat):
    ran.extend([name] * repeat)


@tracewire.function
def read_json(path):
    return json.loads(pathlib.Path(path).read_text())
