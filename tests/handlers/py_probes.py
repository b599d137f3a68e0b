"""Instruments that write what happens to them into the file `events`, beside a few handlers.

A hook raises while a file such as `A.enter` exists, and an instrument vetoes while `A.veto` does.
"""

import asyncio
import os
from pathlib import Path

import tracewire

FOLDER = Path(os.environ.get("PROBE_FOLDER", "."))


def note(text):
    with open(FOLDER / "events", "a") as events:
        print(text, file=events)


class Probe:
    def reach(self, hook, detail=""):
        name = type(self).__name__
        note(f"{name}.{hook} {detail}".strip())
        if (FOLDER / f"{name}.{hook}").exists():
            raise OSError(f"{name} broke in {hook}")

    def enter(self):
        self.reach("enter")

    def exit(self):
        self.reach("exit")

    def should_run(self, call):
        self.reach("should_run")
        return not (FOLDER / f"{type(self).__name__}.veto").exists()

    def before(self, call):
        self.reach("before")

    def after(self, call, result):
        self.reach("after")

    def failed(self, call, error):
        self.reach("failed")


@tracewire.instrument
class A(Probe):
    pass


@tracewire.instrument
class B(Probe):
    name = "the second"


@tracewire.instrument
class C(Probe):
    pass


@tracewire.instrument
class Witness:
    def before(self, call):
        call.role = tracewire.caller().role

    def after(self, call, result):
        note(f"{call.role}: {call.name} {call.args} {call.kwargs} -> {result!r}")

    def failed(self, call, error):
        origin = "rebuilt" if isinstance(error, tracewire.RemoteError) else "real"
        note(f"{call.name}: {origin} {type(error).__name__} {getattr(error, 'held', None)}")


@tracewire.function
def work(*args, **kwargs):
    note("work")
    return len(args)


@tracewire.function(required=True)
def halt():
    note("halt")


@tracewire.function
def fail():
    error = KeyError("the handler's own")
    error.held = {1}
    raise error


@tracewire.function
async def fail_later():
    await asyncio.sleep(0)
    fail()


@tracewire.function
def fail_in_stream():
    yield 1
    fail()


@tracewire.function
def relay(name, *args):
    return tracewire.call(name, *args)
