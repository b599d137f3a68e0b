"""Handlers for the Python client's tests of refs, instruments, timing and reservations."""

import asyncio
import os
import threading
import time
import weakref
import zlib

import tracewire


class Box:
    """Cannot travel."""

    def __init__(self, items):
        self.items = items
        self.lock = threading.Lock()


@tracewire.function
def echo(value):
    return value


@tracewire.function
def add(a, b):
    return a + b


@tracewire.function(required=True)
def vital():
    return "ran"


@tracewire.function
def fail(tag, *_):
    raise ValueError(tag)


@tracewire.function
def die(*_):
    os._exit(3)


@tracewire.function
def push(target, item):
    (target.items if isinstance(target, Box) else target).append(item)


@tracewire.function
def box(items):
    return Box(list(items))


@tracewire.function(interruptible=False)
def late_box(started, gate):
    """Removes `started` once it is freed."""
    open(started, "w").close()
    meet(os.devnull, gate)
    box = Box([])
    weakref.finalize(box, os.remove, started)
    return box


@tracewire.function
def unbox(box):
    return box.items


@tracewire.function
def mix(seed, inputs, changed=()):
    """A digest of all that it is given, which it also appends to each of `changed`."""
    lists = [each.items if isinstance(each, Box) else each for each in (*inputs, *changed)]
    digest = zlib.crc32(repr([seed, *lists]).encode()) % 1000
    for each in lists[len(inputs) :]:
        each.append(digest)
    return [digest]


@tracewire.function
async def gate(path, value=None):
    """Ends once the file exists."""
    while not os.path.exists(path):
        await asyncio.sleep(0.005)
    return value


@tracewire.function
def meet(mine, theirs):
    """Ends only if the other call runs at the same time."""
    open(mine, "w").close()
    while not os.path.exists(theirs):
        time.sleep(0.005)


@tracewire.function
def nap(seconds=0.0, repeat=None):
    time.sleep(seconds)
    if repeat not in (None, "mine"):
        raise ValueError(repeat)


@tracewire.function
def relay(name, *args):
    time.sleep(0.01)
    return tracewire.call(name, *args)


@tracewire.function
def count(limit=None):
    n = 0
    while n != limit:
        yield n
        n += 1


@tracewire.function
def say(words):
    print(words)


@tracewire.function
def pause(secret):
    breakpoint()
    return secret
