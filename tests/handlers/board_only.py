"""Failures whose classes and source the client does not have. No test imports this file."""

import asyncio
import concurrent.futures
import gc
import sys
import weakref

import tracewire

CALIBRATION = {1: 0.5}
WATCHED = []


class SensorError(OSError):
    pass


class BusFault(SensorError):
    kind = "electrical"

    def __init__(self, *, bus):
        super().__init__(5, "no acknowledge")
        self.bus = bus

    @property
    def device(self):
        return f"/dev/i2c-{self.bus}"


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit("no text")

    def __repr__(self):
        raise ValueError("no repr")


class Payload:
    pass


@tracewire.function
def read(channel, api_key="hunter2"):
    return CALIBRATION[channel] * 2


@tracewire.function
def bus_fault():
    raise BusFault(bus=1)


@tracewire.function
def unprintable():
    error = Unprintable(1, Unprintable(), {2})
    error.register = 7
    raise error


@tracewire.function
def huge():
    raise ValueError("start" + "x" * 50_000_000 + "end")


@tracewire.function
def stop(kind):
    classes = {
        "asyncio.exceptions.CancelledError": asyncio.CancelledError,
        "concurrent.futures._base.CancelledError": concurrent.futures.CancelledError,
    }
    raise (classes.get(kind) or getattr(sys.modules["builtins"], kind))("stop")


@tracewire.function
def link_failed():
    raise tracewire.TransportError("the camera's daemon is gone", may_have_run=True)


@tracewire.function
def recurse():
    return recurse()


@tracewire.function
def ping():
    return pong()


def pong():
    return ping()


@tracewire.function
def long_chain(length):
    error = KeyError("root")
    for number in range(length - 1):
        error, error.__cause__ = ValueError(number), error
    raise error


@tracewire.function
def deepest():
    """The deepest value in the deepest group."""
    value = ()
    for _ in range(300):
        value = {"key": (value,)}
    error = KeyError("root")
    for number in range(200):
        error.value = value
        error = ExceptionGroup(str(number), [error])
    raise error


@tracewire.function
def group():
    try:
        read(9)
    except KeyError as error:
        failure = ExceptionGroup("two sensors failed", [error, ValueError("too hot")])
    failure.add_note("during the self-test")
    raise failure


@tracewire.function
def hold():
    gc.disable()
    payload = Payload()
    WATCHED.append(weakref.ref(payload))
    read(9)


@tracewire.function
def is_held():
    held = WATCHED.pop()() is not None
    gc.enable()
    return held


@tracewire.function
def front(text):
    try:
        raise ConnectionError("status 500")
    except ConnectionError:
        raise tracewire.error_from_text(text)  # noqa: B904
