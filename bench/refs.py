"""Measures a chain of dependent calls over a slow link, and what many refs cost.

The link is relay.py, with the delay in each direction.
"""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import stage

import tracewire

CHAIN = 100
ROUNDS = 9


def median_seconds(action: Callable[[], object], rounds: int = ROUNDS) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def chain(delay: float) -> None:
    def submitted() -> None:
        total: object = 0
        for _ in range(CHAIN):
            total = ref = board.submit("handlers.add", total, 1)
        assert ref.result() == CHAIN

    def called() -> None:
        total = 0
        for _ in range(CHAIN):
            total = board.call("handlers.add", total, 1)

    with (
        stage.daemon("--python", stage.HANDLERS) as daemon,
        stage.slow_link(daemon.address.rpartition(":")[2], delay) as port,
        tracewire.connect(f"tcp://127.0.0.1:{port}") as board,
    ):
        trip = median_seconds(lambda: board.call("tw.ping"))
        print(f"| {CHAIN} dependent calls, {delay * 1e3:g} ms each way | ms | round trips |")
        print("|---|---|---|")
        for name, action, rounds in (("submit", submitted, ROUNDS), ("call", called, 1)):
            seconds = median_seconds(action, rounds)
            print(f"| `{name}` | {seconds * 1e3:.1f} | {seconds / trip:.2f} |")


def many(count: int) -> str:
    """A row for one chain whose refs are all kept. It needs a fresh process for its memory."""
    with (
        stage.daemon("--python", stage.HANDLERS) as daemon,
        tracewire.connect(daemon.address) as board,
    ):
        refs = [board.submit("handlers.add", 0, 0)]
        refs[0].wait()
        pids = os.getpid(), daemon.pid
        before = [stage.memory(pid) for pid in pids]
        start = time.perf_counter()
        for _ in range(count):
            refs.append(board.submit("handlers.add", refs[-1], 1))
        board.wait_all()
        seconds = time.perf_counter() - start
        client, held = ((stage.memory(pid) - old) / count for pid, old in zip(pids, before))
        assert refs[-1].result() == count
        start = time.perf_counter()
        refs.clear()
        board.call("tw.ping")
        dropping = time.perf_counter() - start
    each = f"{seconds / count * 1e6:.0f} | {dropping / count * 1e6:.1f} | {client:.0f} | {held:.0f}"
    return f"| {count:,} | {seconds:.2f} | {each} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay-ms", type=float, default=10)
    parser.add_argument("--refs", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    chain(options.delay_ms / 1e3)
    print("\n| refs | s | µs each | µs to drop one | bytes each, client | bytes each, daemon |")
    print("|---|---|---|---|---|---|")
    for count in options.refs:
        with ProcessPoolExecutor(1) as fresh:
            print(fresh.submit(many, count).result())


if __name__ == "__main__":
    main()
