"""Times a Python client on the orders that stage.py sends it, as stopwatch.hpp does in C++.

An order is a line, `WORK SIZE SECONDS LEAST`, and is answered with a line:

- Most work is repeated for a quarter of SECONDS to warm up, then for SECONDS and at least LEAST
  calls. The answer: calls to warm up, calls, seconds, CPU seconds, median, p99 and worst.
- `hold` opens other connections until it has SIZE, and makes a call on each.
- `load` answers after the first tensor, and sends more until the next line; then, bytes a second.
"""

from __future__ import annotations

import functools
import select
import sys
import time
from collections.abc import Callable

import work


class Client:
    """One connection. The attributes are the library's own callables, with nothing around them."""

    add: Callable[[int, int], int]
    fail: Callable[[int], None]
    failure: type[Exception] = KeyError
    echo: Callable[[object], object]

    def sender(self, tensor: memoryview) -> Callable[[], int]:
        """Gives a call of the server's `digest`. What it prepares first is not timed."""
        raise NotImplementedError

    def check_frames(self, depth: int) -> None:
        """Raises if a library that rebuilds a failure's frames has left some out."""

    def recover(self) -> int:
        """Crashes the server, and then adds 1 and 2."""
        raise NotImplementedError


def _checked_call(client: Client, name: str, size: int) -> tuple[Callable[[], object], object]:
    """Gives a call, and what it must return."""

    def fail() -> bool:
        try:
            client.fail(size)
        except client.failure as error:
            # Not str(), which is where some peers format a traceback.
            return work.MESSAGE in repr(error.args)
        return False

    if name == "small":
        return functools.partial(client.add, 1, 2), 3
    if name == "fail":
        client.check_frames(size)
        return fail, True
    if name == "crash":
        return client.recover, 3
    if name == "tensor":
        tensor = _tensor(size)
        return client.sender(tensor), work.digest(tensor)
    value: object = None
    if name == "list":
        value = list(range(1 << 16, (1 << 16) + size))
    elif name == "nest":
        for level in range(size):
            value = [level, value]
    else:
        raise ValueError(f"no such work: {name}")
    return functools.partial(client.echo, value), value


def _tensor(size: int) -> memoryview:
    import numpy as np

    return np.resize(np.arange(1021, dtype=np.float32), size // 4).data


def _laps(call: Callable[[], object], wanted: object, seconds: float, least: int) -> list[float]:
    laps, clock = [], time.perf_counter
    ended = clock()
    deadline = ended + seconds
    while ended < deadline or len(laps) < least:
        started = clock()
        result = call()
        ended = clock()
        if result != wanted:
            raise AssertionError(f"got {result!r:.200}, not {wanted!r:.200}")
        laps.append(ended - started)
    return laps


def _measure(call: Callable[[], object], wanted: object, seconds: float, least: int) -> None:
    warm_up = _laps(call, wanted, seconds / 4, 1)
    cpu, begun = time.process_time(), time.perf_counter()
    laps = _laps(call, wanted, seconds, least)
    totals = time.perf_counter() - begun, time.process_time() - cpu
    laps.sort()
    calls = len(laps)
    print(len(warm_up), calls, *totals, laps[calls // 2], laps[calls * 99 // 100], laps[-1])


def _load(send: Callable[[], object], wanted: object, size: int) -> None:
    _laps(send, wanted, 0, 1)
    print("loading", flush=True)
    begun, sent = time.perf_counter(), 0
    while not sent or not select.select([sys.stdin], [], [], 0)[0]:
        sent += size * len(_laps(send, wanted, 0, 1))
    sys.stdin.readline()
    print(sent / (time.perf_counter() - begun))


def obey(connect: Callable[[], Client]) -> None:
    client, held = connect(), []
    prepared = functools.cache(functools.partial(_checked_call, client))
    while order := sys.stdin.readline().split():
        name, size, seconds, least = order[0], int(order[1]), float(order[2]), int(order[3])
        if name == "hold":
            while len(held) < size:
                held.append(connect())
                _laps(*_checked_call(held[-1], "small", 0), 0, 1)
            print("held")
        elif name == "load":
            _load(*prepared("tensor", size), size)
        else:
            _measure(*prepared(name, size), seconds, least)
        sys.stdout.flush()


def main(serve: Callable[..., None], connect: Callable[[int], Client]) -> None:
    """`serve [VARIANT]` prints a loopback port and serves it; `call PORT` obeys orders."""
    if sys.argv[1] == "serve":
        serve(*sys.argv[2:])
    else:
        obey(lambda: connect(int(sys.argv[2])))
