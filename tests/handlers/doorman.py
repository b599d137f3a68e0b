"""What the tests of connecting call. Results are text, which each client can print."""

import time

import tracewire


@tracewire.function
def echo(value):
    return value


@tracewire.function
def who():
    caller = tracewire.caller()
    return f"{caller.name}:{caller.role}"


@tracewire.function
def linger():
    print("lingering", flush=True)
    time.sleep(600)


@tracewire.function
def count(n):
    yield from range(n)
