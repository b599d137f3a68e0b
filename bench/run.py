"""Measures tracewire beside raw sockets and RPyC, and prints the tables of docs/performance.md.

The rows take turns for several rounds, so that a change in the machine's speed meets all of them.
Each figure is the median of the rounds' medians.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

import msgpack
import numpy as np
import rpyc
import stage

import tracewire

TENSOR = np.ones(4 << 20, np.float32)


class Row(NamedTuple):
    name: str
    measure: Callable[[], float]
    beside: str | None = None


def timed(count: int, action: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        times = []
        for _ in range(count + count // 10 + 1):
            start = time.perf_counter()
            action()
            times.append(time.perf_counter() - start)
        return statistics.median(times[-count:])

    return measure


def from_cpp(*arguments: object) -> Callable[[], float]:
    command = [str(word) for word in (stage.BUILD / "bench" / "round-trip", *arguments)]
    return lambda: float(subprocess.check_output(command))


def failing(function: Callable[..., object], *arguments: object) -> Callable[[], None]:
    def action() -> None:
        try:
            function(*arguments)
        except KeyError:
            return
        raise AssertionError("the call did not fail")

    return action


def rows(stack: contextlib.ExitStack, count: int) -> list[Row]:
    def link_to(*peer: object) -> socket.socket:
        port = int(stack.enter_context(stage.peer(*peer)).address)
        link = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def ping_pong() -> object:
        pong.send(msgpack.packb([0, 1, "handlers.add", [1, 2]]))
        return msgpack.unpackb(pong.recv(4096))

    def copy() -> None:
        sink.sendall(TENSOR.data)
        sink.recv(1)

    served = stack.enter_context(stage.daemon("--python", stage.HANDLERS, "--plugin", stage.PLUGIN))
    inline = stack.enter_context(stage.daemon("--inline-plugin", stage.PLUGIN))
    call = stack.enter_context(tracewire.connect(served.address)).call
    call_inline = stack.enter_context(tracewire.connect(inline.address)).call
    pong, sink = link_to("ping_pong"), link_to("sink", TENSOR.nbytes)
    port = int(stack.enter_context(stage.peer("rpyc")).address)
    root = stack.enter_context(rpyc.connect("127.0.0.1", port)).root
    rpyc_add, rpyc_fail = root.add, root.fail

    c, python = "raw C ping-pong", "raw Python ping-pong"
    rival, raw_copy = "failing call, 10 frames, RPyC", "16 MiB, raw socket copy"
    few, fewer = max(count // 5, 1), max(count // 200, 1)
    return [
        Row(c, from_cpp("raw", count)),
        Row("C++ → inline plugin", from_cpp("call", count, inline.address, "native.add"), c),
        Row("C++ → plugin", from_cpp("call", count, served.address, "native.add"), c),
        Row("C++ → Python", from_cpp("call", count, served.address, "handlers.add"), c),
        Row(python, timed(count, ping_pong)),
        Row(
            "Python → inline plugin", timed(count, lambda: call_inline("native.add", 1, 2)), python
        ),
        Row("Python → plugin", timed(count, lambda: call("native.add", 1, 2)), python),
        Row("Python → Python", timed(count, lambda: call("handlers.add", 1, 2)), python),
        Row("Python → Python, RPyC", timed(few, lambda: rpyc_add(1, 2)), python),
        Row(rival, timed(few, failing(rpyc_fail, 10))),
        Row("failing call, 10 frames", timed(few, failing(call, "handlers.fail", 10)), rival),
        Row(raw_copy, timed(fewer, copy)),
        Row("16 MiB tensor → plugin", timed(fewer, lambda: call("native.size", TENSOR)), raw_copy),
        Row(
            "16 MiB tensor → Python", timed(fewer, lambda: call("handlers.size", TENSOR)), raw_copy
        ),
    ]


def measure_rows(cores: set[int], rounds: int, count: int) -> dict[str, str]:
    """Every process inherits the cores from this one."""
    os.sched_setaffinity(0, cores)
    with contextlib.ExitStack() as stack:
        table = rows(stack, count)
        samples = [{row.name: row.measure() for row in table} for _ in range(rounds)]
    seconds = {row.name: statistics.median(one[row.name] for one in samples) for row in table}
    return {
        row.name: f"{seconds[row.name] * 1e6:,.0f} µs | "
        + (f"{seconds[row.name] / seconds[row.beside]:.2f}" if row.beside else "1")
        for row in table
    }


def print_memory() -> None:
    print("\n| idle process | RSS | PSS |\n|---|--:|--:|")
    with (
        stage.daemon("--python", stage.HANDLERS) as python,
        stage.daemon("--plugin", stage.PLUGIN) as native,
        stage.peer("rpyc") as rival,
    ):
        workers = []
        for server, name in ((python, "handlers.add"), (native, "native.add")):
            with tracewire.connect(server.address) as board:
                board.call(name, 1, 2)
                workers.append(board.call("tw.status")["services"][0]["workers"][0]["pid"])
        for name, pid in {
            "`tracewired`": python.pid,
            "Python worker": workers[0],
            "native worker": workers[1],
            "a worker's keeper": stage.parent(workers[0]),
            "RPyC server": rival.pid,
        }.items():
            sizes = (f"{stage.memory(pid, field) / 1e6:.1f} MB" for field in ("Rss", "Pss"))
            print(f"| {name} | {' | '.join(sizes)} |")


def print_recovery(count: int) -> None:
    times = []
    with stage.daemon("--python", stage.HANDLERS) as server:
        board = tracewire.connect(server.address)
        for _ in range(count):
            start = time.perf_counter()
            with contextlib.suppress(tracewire.Crashed):
                board.call("handlers.crash")
            board.call("handlers.add", 1, 2)
            times.append((time.perf_counter() - start) * 1e3)
        board.close()
    print(
        f"\nFrom a call that crashes to the next result: median {statistics.median(times):.0f} ms, "
        f"worst {max(times):.0f} ms of {count}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=3000, help="small calls in each round")
    options = parser.parse_args()

    cores = os.sched_getaffinity(0)
    pinned = measure_rows({min(cores)}, options.rounds, options.calls)
    free = measure_rows(cores, options.rounds, options.calls)
    print(f"| round trip | one core | ratio | {len(cores)} cores | ratio |\n|---|--:|--:|--:|--:|")
    for name in pinned:
        print(f"| {name} | {pinned[name]} | {free[name]} |")
    print_memory()
    print_recovery(3 * options.rounds)


if __name__ == "__main__":
    main()
