"""Handlers to fail in, and to stop in."""

import asyncio
import bdb
import os
import sys
import threading

import tracewire

events = []


class Device:
    def __init__(self, label):
        self.label = label

    def __del__(self):
        events.append(f"closed {self.label}")


def scale(channel):
    gains = {0: 1.5}
    return gains[channel]


@tracewire.function
def read(channel):
    device = Device(f"adc {channel}")
    return scale(channel + 1) * len(device.label)


@tracewire.function
async def read_later(channel):
    awaited = channel * 100
    await asyncio.sleep(0)
    return scale(awaited)


@tracewire.function
def calibrate(channel):
    try:
        return tracewire.call("py_debugged.read", channel)
    except KeyError as error:
        raise ValueError("not calibrated") from error


@tracewire.function
def relay(channel):
    relayed = channel * 2
    return tracewire.call("py_debugged.read", relayed)


@tracewire.function
def total(count):
    device = Device("stopped")
    sums = [count]
    breakpoint()
    sums.append(scale(0))
    sums.append(len(device.label))
    return sum(sums)


@tracewire.function
async def total_later(count):
    breakpoint()
    await asyncio.sleep(0.001)
    doubled = count * 2
    return int(doubled)


@tracewire.function
def total_in_stream(count):
    breakpoint()
    yield count
    yield count + 1


@tracewire.function
def total_nested(count):
    breakpoint()
    inner = tracewire.call("py_debugged.total", count)
    return inner + 1


@tracewire.function
async def hold_later():
    device = Device("awaited")
    breakpoint()
    return device.label


@tracewire.function
def total_in_thread(count):
    def add():
        breakpoint()
        sums.append(count)

    sums = []
    thread = threading.Thread(target=add)
    thread.start()
    thread.join()
    return sums


@tracewire.function(interruptible=False)
def flash():
    breakpoint()
    events.append("flashed")


@tracewire.function
def hurry():
    for _ in range(3):
        breakpoint()
    return "done"


@tracewire.function
def take_events():
    taken, events[:] = [*events], []
    return taken


@tracewire.function
def state():
    return {"pid": os.getpid(), "trace": repr(sys.gettrace()), "breaks": len(bdb.Breakpoint.bplist)}


@tracewire.function
def keep_for(seconds):
    from tracewire._worker import postmortem

    before, postmortem.KEEP_SECONDS = postmortem.KEEP_SECONDS, seconds
    return before
