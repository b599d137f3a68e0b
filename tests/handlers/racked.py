"""Jobs for the boards of a rack."""

import os

import tracewire


class BusFault(Exception):
    pass


@tracewire.function
def square(n: int) -> int:
    return n * n


@tracewire.function
def lookup(key):
    return {}[key]


@tracewire.function
def wrapped(key, padding=0):
    print("probing the bus")
    try:
        lookup(key)
    except KeyError as error:
        raise BusFault("the bus is silent" + "!" * padding) from error


@tracewire.function
def wait_at(gate: str) -> str:
    with open(gate) as fifo:
        fifo.read()
    return "passed"


@tracewire.function
def crash():
    os.abort()
