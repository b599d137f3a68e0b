"""Handlers that wait, hang, crash and call each other, for the daemon's own tests."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
import time

import tracewire

marks = []


def wait_at(gate):
    with open(gate) as fifo:
        fifo.read()


@tracewire.function
def echo(value=None):
    return value


@tracewire.function
def blob(size):
    return bytes(size)


@tracewire.function
def length(value):
    return len(value)


@tracewire.function
def pid():
    return os.getpid()


@tracewire.function
def variable(name):
    return os.environ.get(name)


@tracewire.function
def mark(text):
    marks.append(text)


@tracewire.function
def marked():
    return marks


@tracewire.function
def fail(text):
    secret = "kept on the board"
    raise ValueError(text + secret[:0])


@tracewire.function
def say(text):
    print(text)


@tracewire.function
def wait(gate):
    try:
        wait_at(gate)
    except tracewire.Interrupted:
        print("wait was interrupted")
        raise
    return os.getpid()


@tracewire.function
async def wait_async(gate):
    import asyncio

    await asyncio.to_thread(wait_at, gate)
    return "woken"


@tracewire.function(interruptible=False)
def flash(gate):
    wait_at(gate)
    print("flash is whole")


@tracewire.function(interruptible=False)
def flash_with_progress(gate, progress):
    wait_at(gate)
    print("progress gave", progress(100))


@tracewire.function
def hoard():
    kept = []
    while True:
        kept.append("x" * 100 + str(len(kept)))


@tracewire.function
def blobs(size):
    while True:
        yield bytes(size)


@tracewire.function
def relay(name, *args):
    return tracewire.call(name, *args)


@tracewire.function
def wait_then_relay(gate, name, *args):
    wait_at(gate)
    return tracewire.call(name, *args)


@tracewire.function
def recurse(here, there):
    return tracewire.call(there, there, here)


@tracewire.function
def count(end):
    yield from range(end)


@tracewire.function
def apply(function, value):
    return function(value)


@tracewire.function
def sleep():
    time.sleep(600)


@tracewire.function
def spin():
    turns = 0
    while True:
        turns += 1


@tracewire.function
def lock():
    held = threading.Lock()
    held.acquire()
    held.acquire()


@tracewire.function
def backtrack():
    re.match(r"(a+)+b", "a" * 64)


@tracewire.function
def stubborn():
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(600)


@tracewire.function
def fail_when_stopped():
    try:
        time.sleep(600)
    finally:
        raise OSError("the relay stuck while cleaning up")


@tracewire.function
def segfault(gate=None):
    if gate:
        wait_at(gate)
    print("about to read address 8", file=sys.stderr)
    ctypes.string_at(8, 4)


@tracewire.function
def abort_at(depth):
    return abort_at(depth - 1) if depth else os.abort()


@tracewire.function
def leave(status):
    os._exit(status)


@tracewire.function
def killed():
    os.kill(os.getpid(), signal.SIGKILL)


@tracewire.function
def allocate(size):
    return len(bytearray(size))


@tracewire.function
def start_children():
    """One ordinary child, and one that has left its session and its parent."""
    child = subprocess.Popen(["sleep", "600"])
    script = "setsid sleep 600 >/dev/null 2>&1 & echo $!"
    return [child.pid, int(subprocess.check_output(["sh", "-c", script]))]


@tracewire.function
def fork_and_return():
    child = os.fork()
    if child == 0:
        return "child"
    os.waitpid(child, 0)
    return "parent"


@tracewire.function
def fork_and_crash():
    if os.fork() == 0:
        time.sleep(600)
    os.abort()
