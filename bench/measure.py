"""Takes the figures. Entrants take turns in each round, so that a slow moment meets all of them."""

from __future__ import annotations

import collections
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import entrants
import stage
from entrants import Entrant

FRAMES = 10
IN_FLIGHT = 64
CONNECTIONS = 1000
TENSOR_BYTES = 16 << 20
SHAPED_DELAY_SECONDS = 0.001
SHAPED_TENSOR_BYTES = 1 << 20  # The whole one takes 1.3 s to cross, whoever sends it.

ONE_CORE, UNPINNED, SHAPED = "one core", "unpinned", "shaped link"

Plan = dict[str, list[Entrant]]  # By work.


class Effort(NamedTuple):
    rounds: int
    seconds: float  # Of one measurement.


class Figures:
    """Each round's value of each quantity, by setting, work and entrant."""

    def __init__(self) -> None:
        self._rounds: dict[tuple[str, str, str], list[dict[str, float]]]
        self._rounds = collections.defaultdict(list)

    def add(self, setting: str, work: str, who: Entrant, **quantities: float) -> None:
        self._rounds[setting, work, who.name].append(quantities)

    def entrants(self, setting: str, work: str) -> list[Entrant]:
        return [who for who in entrants.ALL if (setting, work, who.name) in self._rounds]

    def rounds(self, setting: str, work: str, who: Entrant, quantity: str) -> list[float]:
        return [one[quantity] for one in self._rounds.get((setting, work, who.name), [])]

    def of(self, setting: str, work: str, who: Entrant, quantity: str = "median") -> float:
        return statistics.median(self.rounds(setting, work, who, quantity))


@contextlib.contextmanager
def cores_of(setting: str) -> Iterator[None]:
    """Every process inherits the cores from this one."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)} if setting == ONE_CORE else cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class Pair:
    """An entrant's server, and a client that has made one call to it."""

    def __init__(self, stack: contextlib.ExitStack, who: Entrant, shaped: bool = False) -> None:
        self._stack, self._who = stack, who
        self.pid, self._port = stack.enter_context(who.serve())
        if shaped:
            self._port = stack.enter_context(stage.slow_link(self._port, SHAPED_DELAY_SECONDS))
        self.client = self.connect()

    def connect(self) -> stage.Client:
        client = self._stack.enter_context(self._who.connect(self._port))
        client.time("small", 0, 0, 1)
        return client

    def time(self, work: str, size: int, seconds: float) -> stage.Sample:
        return self.client.time(work, size, seconds, server=self.pid)

    def memory(self, field: str = "Rss") -> int:
        return sum(stage.memory(pid, field) for pid in stage.family(self.pid))

    def hold(self, connections: int) -> int:
        """Has other clients open idle connections, and gives the server's growth in bytes."""
        # Several, or one would run out of descriptors.
        holders = [self.connect() for _ in range(connections // CONNECTIONS)]
        before = self.memory()
        for holder in holders:
            holder.ask("hold", CONNECTIONS, 0, 0)
        return self.memory() - before


def calls(figures: Figures, setting: str, plan: Plan, effort: Effort) -> None:
    tensor = SHAPED_TENSOR_BYTES if setting == SHAPED else TENSOR_BYTES
    sizes = {"small": 0, "fail": FRAMES, "flight": IN_FLIGHT, "tensor": tensor, "bulk": tensor}
    turns = [(work, who) for work in sizes for who in plan.get(work, [])]
    with contextlib.ExitStack() as stack:
        players = dict.fromkeys(who for _, who in turns)
        pairs = {who: Pair(stack, who, setting == SHAPED) for who in players}
        loaders = {who: pairs[who].connect() for who in plan.get("bulk", [])}
        for _ in range(effort.rounds):
            for work, who in turns:
                if work == "bulk":
                    found = _beside_bulk(pairs[who].client, loaders[who], tensor, effort.seconds)
                else:
                    found = pairs[who].time(work, sizes[work], effort.seconds)._asdict()
                figures.add(setting, work, who, **found)


def _beside_bulk(
    client: stage.Client, loader: stage.Client, size: int, seconds: float
) -> dict[str, float]:
    quiet = client.time("small", 0, seconds / 2)
    loader.ask("load", size, 0, 0)
    busy = client.time("small", 0, seconds * 2)
    return {**busy._asdict(), "quiet": quiet.p99, "moved": float(loader.ask("stop"))}


def idle_connections(figures: Figures, setting: str, who: Entrant, effort: Effort) -> None:
    """Two servers take turns, of which one has the connections."""
    with contextlib.ExitStack() as stack:
        empty, crowded = Pair(stack, who), Pair(stack, who)
        each = crowded.hold(CONNECTIONS) / CONNECTIONS
        for _ in range(effort.rounds):
            quiet, found = (pair.time("small", 0, effort.seconds) for pair in (empty, crowded))
            figures.add(setting, "idle", who, **found._asdict(), quiet=quiet.median, each=each)


def idle_memory(figures: Figures, who: Entrant) -> None:
    """With the client gone, so that it takes no share of the server's libraries."""
    with who.serve() as server:
        with who.connect(server.address) as client:
            client.time("small", 0, 0, 1)
        time.sleep(0.1)  # What was started for that client may end.
        pids = stage.family(server.pid)
        rss, pss = (sum(stage.memory(pid, field) for pid in pids) for field in ("Rss", "Pss"))
        first = stage.memory(server.pid)
    figures.add(UNPINNED, "memory", who, rss=rss, pss=pss, first=first, processes=len(pids))


def recovery(effort: Effort) -> stage.Sample:
    with contextlib.ExitStack() as stack:
        return Pair(stack, entrants.PYTHON).client.time("crash", 0, 0, 4 * effort.rounds + 1)


class Growth(NamedTuple):
    what: str
    size: int
    unit: str  # Of the costs.
    usual: float
    tenfold: float


def growth(effort: Effort) -> Iterator[Growth]:
    """tracewire's cost at the usual size, count and depth, and at ten times each."""
    with contextlib.ExitStack() as stack:
        native, python = Pair(stack, entrants.WORKER), Pair(stack, entrants.PYTHON)
        for what, pair, work, size in (
            ("bytes of a tensor, C++ → plugin", native, "tensor", TENSOR_BYTES),
            ("bytes of a tensor, Python → Python", python, "tensor", TENSOR_BYTES),
            ("integers in a list, there and back", python, "list", 10_000),
            ("calls in flight, until each is answered", native, "flight", IN_FLIGHT),
            ("frames of a failing call", python, "fail", FRAMES),
            ("levels of nested lists, there and back", python, "nest", 20),
        ):
            rounds = [
                [pair.time(work, n, effort.seconds / 2).median * 1e6 for n in (size, 10 * size)]
                for _ in range(min(effort.rounds, 3))
            ]
            yield Growth(what, size, "µs", *map(statistics.median, zip(*rounds)))
    (few, few_cpu), (many, many_cpu) = map(_crowd, (CONNECTIONS, 10 * CONNECTIONS))
    yield Growth("idle connections: the server's memory", CONNECTIONS, "KB", few, many)
    yield Growth(
        "idle connections: its CPU time to take them", CONNECTIONS, "µs", few_cpu, many_cpu
    )


def _crowd(connections: int) -> tuple[float, float]:
    with contextlib.ExitStack() as stack:
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "crowd.toml")
        config.write_text(f"[limits]\nmax_connections = {2 * connections}\n")
        flags = (*entrants.WORKER.server, "--config", config)
        pair = Pair(stack, entrants.WORKER._replace(server=flags))
        pids = stage.family(pair.pid)
        before = sum(map(stage.cpu_seconds, pids))
        grown = pair.hold(connections)
        return grown / 1e3, (sum(map(stage.cpu_seconds, pids)) - before) * 1e6
