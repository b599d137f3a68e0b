"""The nine goals, and the verdict on each from the figures."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from entrants import ALL, INLINE, PYTHON, RAW_C, RAW_PYTHON, TVM, WORKER, Entrant, Side
from measure import Figures

NATIVE_PEERS = [who for who in ALL if who.side is Side.NATIVE_PEER]
PYTHON_PEERS = [who for who in ALL if who.side is Side.PYTHON_PEER]
PEERS = NATIVE_PEERS + PYTHON_PEERS
NO_EFFECT = 1.1  # Two runs of the same calls differ by about this much.
LINEAR = 15  # The most that ten times the work may cost: it outgrows the caches.

# TVM counts in the verdict. It is so far ahead that it would hide how the others compare.
_PYTHON_FIELDS = {
    "the best peer's": PYTHON_PEERS,
    "the best but TVM's": [who for who in PYTHON_PEERS if who is not TVM],
}
_RELATIONS = {"<": operator.lt, "≤": operator.le, "≥": operator.ge}


class Ratio(NamedTuple):
    value: float | None  # None if it needs a peer, and none was measured.
    rival: str = ""


class Check(NamedTuple):
    what: str
    relation: str
    bound: float
    ratio: Ratio

    @property
    def met(self) -> bool | None:
        value = self.ratio.value
        return None if value is None else _RELATIONS[self.relation](value, self.bound)


class View(NamedTuple):
    """The figures of one work in one setting."""

    figures: Figures
    setting: str
    work: str

    def of(self, who: Entrant, quantity: str = "median") -> float:
        return self.figures.of(self.setting, self.work, who, quantity)

    def versus(
        self, who: Entrant, peers: list[Entrant], quantity: str = "median", floor: float = 0
    ) -> Ratio:
        """Against the best of those peers, with the floor taken from both."""
        peers = [one for one in peers if one in self.figures.entrants(self.setting, self.work)]
        if not peers:
            return Ratio(None)
        best = (max if quantity == "rate" else min)(peers, key=lambda one: self.of(one, quantity))
        ours, theirs = self.of(who, quantity) - floor, self.of(best, quantity) - floor
        return Ratio(ours / theirs if theirs > 0 else math.inf, best.name)


def _short(who: Entrant) -> str:
    return who.name.removeprefix("tracewire, ")


def _inline(view: View) -> Iterator[Check]:
    yield Check("time ÷ raw C's", "≤", 1.3, Ratio(view.of(INLINE) / view.of(RAW_C)))


def _worker(view: View) -> Iterator[Check]:
    yield Check("time ÷ the best peer's", "<", 1, view.versus(WORKER, NATIVE_PEERS))
    overhead = view.versus(WORKER, NATIVE_PEERS, floor=view.of(RAW_C))
    yield Check("time above raw C ÷ the best peer's", "≤", 0.5, overhead)


def _python(view: View) -> Iterator[Check]:
    for whose, peers in _PYTHON_FIELDS.items():
        yield Check(f"time ÷ {whose}", "<", 1, view.versus(PYTHON, peers))
        overhead = view.versus(PYTHON, peers, floor=view.of(RAW_PYTHON))
        yield Check(f"time above raw Python ÷ {whose}", "≤", 0.5, overhead)


def _fail(view: View) -> Iterator[Check]:
    for whose, peers in _PYTHON_FIELDS.items():
        yield Check(f"time ÷ {whose}", "<", 1, view.versus(PYTHON, peers))


def _flight(view: View) -> Iterator[Check]:
    for who in INLINE, WORKER:
        ratio = view.versus(who, PEERS, "rate")
        yield Check(f"{_short(who)}: rate ÷ the best peer's", "≥", 10, ratio)
    millions = Ratio(view.of(INLINE, "rate") / 1e6)
    yield Check(f"{_short(INLINE)}: millions a second", "≥", 1, millions)


def _tensor(view: View) -> Iterator[Check]:
    for who in WORKER, PYTHON:
        ratio = Ratio(view.of(RAW_C) / view.of(who))
        yield Check(f"{_short(who)}: rate ÷ raw C's", "≥", 0.8, ratio)
        yield Check(f"{_short(who)}: time ÷ the best peer's", "<", 1, view.versus(who, PEERS))


def _bulk(view: View) -> Iterator[Check]:
    for who in WORKER, PYTHON:
        ratio = Ratio(view.of(who, "p99") / view.of(who, "quiet"))
        yield Check(f"{_short(who)}: p99 ÷ idle p99", "≤", 5, ratio)


def _idle(view: View) -> Iterator[Check]:
    for who in WORKER, PYTHON:
        yield Check(f"{_short(who)}: KB each", "<", 8, Ratio(view.of(who, "each") / 1e3))
        ratio = Ratio(view.of(who) / view.of(who, "quiet"))
        yield Check(f"{_short(who)}: time ÷ time with none", "≤", NO_EFFECT, ratio)


def _memory(view: View) -> Iterator[Check]:
    for field in "rss", "pss":
        ratio = view.versus(PYTHON, PYTHON_PEERS, field)
        yield Check(f"{field.upper()} ÷ the smallest peer's", "<", 1, ratio)


class Goal(NamedTuple):
    title: str
    work: str
    checks: Callable[[View], Iterator[Check]]
    needs: Sequence[Entrant] = ALL  # Of those who do that work.


GOALS = {
    "inline": Goal("small call, C++ → inline plugin", "small", _inline, [RAW_C, INLINE]),
    "worker": Goal("small call, C++ → plugin", "small", _worker, [RAW_C, WORKER, *NATIVE_PEERS]),
    "python": Goal(
        "small call, Python → Python", "small", _python, [RAW_PYTHON, PYTHON, *PYTHON_PEERS]
    ),
    "fail": Goal("failing call, 10 frames", "fail", _fail),
    "flight": Goal("64 calls in flight", "flight", _flight),
    "tensor": Goal("16 MiB tensor", "tensor", _tensor),
    "bulk": Goal("small calls during a bulk transfer", "bulk", _bulk),
    "idle": Goal("1,000 idle connections", "idle", _idle),
    "memory": Goal("idle memory, daemon and Python worker", "memory", _memory),
}
