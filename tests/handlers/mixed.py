"""The Python half of calls that cross languages in one worker, with tests/plugins/flowing.cpp."""

import ctypes
import os

import tracewire


@tracewire.function
def down(request):
    return tracewire.call(*request)


@tracewire.function
def double(number):
    return 2 * number


@tracewire.function
def missing_key(*_):
    return {}["gain"]


@tracewire.function
def word():
    return "seven"


@tracewire.function
def use(callback):
    return callback(1)


@tracewire.function
def pid():
    return os.getpid()


@tracewire.function
def abort_in_libc():
    return ctypes.CDLL(None).abort()


@tracewire.function
def lend(address):
    def poke(_):
        return tracewire.call("flowing.write_to", address)

    return tracewire.call("flowing.apply", poke, 1)
