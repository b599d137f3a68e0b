"""The nine goals, and the verdict on each from the figures."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from entrants import INLINE, PYTHON, RAW_C, RAW_PYTHON, WORKER, Entrant, Side
from measure import Figures

NATIVE_PEERS, PYTHON_PEERS = (Side.NATIVE_PEER,), (Side.PYTHON_PEER,)
PEERS = NATIVE_PEERS + PYTHON_PEERS
NO_EFFECT = 1.1  # Two runs of the same calls differ by about this much.
LINEAR = 15  # The most that ten times the work may cost: it outgrows the caches.

_RELATIONS = {"<": operator.lt, "≤": operator.le, "≥": operator.ge}


class Check(NamedTuple):
    what: str
    ratio: float | None  # None if no peer was measured.
    relation: str
    bound: float
    rival: str = ""

    @property
    def met(self) -> bool | None:
        return None if self.ratio is None else _RELATIONS[self.relation](self.ratio, self.bound)


class View(NamedTuple):
    """The figures of one work in one setting."""

    figures: Figures
    setting: str
    work: str

    def of(self, who: Entrant, quantity: str = "median") -> float:
        return self.figures.of(self.setting, self.work, who, quantity)

    def versus(
        self,
        who: Entrant,
        sides: tuple[Side, ...],
        quantity: str = "median",
        floor: float = 0,
        *,
        what: str,
        relation: str = "<",
        bound: float = 1,
    ) -> Check:
        """Against the best of those peers, with the floor taken from both."""
        peers = [one for one in self.figures.entrants(self.setting, self.work) if one.side in sides]
        if not peers:
            return Check(what, None, relation, bound)
        best = (max if relation == "≥" else min)(peers, key=lambda one: self.of(one, quantity))
        ours, theirs = self.of(who, quantity) - floor, self.of(best, quantity) - floor
        ratio = ours / theirs if theirs > 0 else float("inf")
        return Check(what, ratio, relation, bound, best.name)


def _short(who: Entrant) -> str:
    return who.name.removeprefix("tracewire, ")


def _inline(view: View) -> Iterator[Check]:
    yield Check("time ÷ the raw C ping-pong's", view.of(INLINE) / view.of(RAW_C), "≤", 1.3)


def _small(view: View, who: Entrant, sides: tuple[Side, ...], raw: Entrant) -> Iterator[Check]:
    yield view.versus(who, sides, what="time ÷ the best peer's")
    what = f"time above {raw.name} ÷ the best peer's"
    yield view.versus(who, sides, floor=view.of(raw), what=what, relation="≤", bound=0.5)


def _fail(view: View) -> Iterator[Check]:
    yield view.versus(PYTHON, PYTHON_PEERS, what="time ÷ the best peer's")


def _flight(view: View) -> Iterator[Check]:
    for who in INLINE, WORKER:
        what = f"{_short(who)}: rate ÷ the best peer's"
        yield view.versus(who, PEERS, "rate", what=what, relation="≥", bound=10)
    yield Check(f"{_short(INLINE)}: millions a second", view.of(INLINE, "rate") / 1e6, "≥", 1)


def _tensor(view: View) -> Iterator[Check]:
    for who in WORKER, PYTHON:
        yield Check(
            f"{_short(who)}: rate ÷ the raw copy's", view.of(RAW_C) / view.of(who), "≥", 0.8
        )
        yield view.versus(who, PEERS, what=f"{_short(who)}: time ÷ the best peer's")


def _bulk(view: View) -> Iterator[Check]:
    for who in WORKER, PYTHON:
        ratio = view.of(who, "p99") / view.of(who, "quiet")
        yield Check(f"{_short(who)}: p99 ÷ idle p99", ratio, "≤", 5)


def _idle(view: View) -> Iterator[Check]:
    for who in WORKER, PYTHON:
        yield Check(f"{_short(who)}: KB each", view.of(who, "each") / 1e3, "<", 8)
        ratio = view.of(who) / view.of(who, "quiet")
        yield Check(f"{_short(who)}: time ÷ time with none", ratio, "≤", NO_EFFECT)


def _memory(view: View) -> Iterator[Check]:
    for field in "rss", "pss":
        yield view.versus(
            PYTHON, PYTHON_PEERS, field, what=f"{field.upper()} ÷ the smallest peer's"
        )


class Goal(NamedTuple):
    title: str
    work: str
    checks: Callable[[View], Iterator[Check]]
    # Who must run for it, if not all who do that work.
    needs: Callable[[Entrant], bool] = lambda who: True


GOALS = {
    "inline": Goal(
        "small call, C++ → inline plugin", "small", _inline, lambda who: who in (RAW_C, INLINE)
    ),
    "worker": Goal(
        "small call, C++ → plugin in a worker",
        "small",
        lambda view: _small(view, WORKER, NATIVE_PEERS, RAW_C),
        lambda who: who in (RAW_C, WORKER) or who.side in NATIVE_PEERS,
    ),
    "python": Goal(
        "small call, Python → Python",
        "small",
        lambda view: _small(view, PYTHON, PYTHON_PEERS, RAW_PYTHON),
        lambda who: who in (RAW_PYTHON, PYTHON) or who.side in PYTHON_PEERS,
    ),
    "fail": Goal("failing call, 10 frames", "fail", _fail),
    "flight": Goal("64 calls in flight", "flight", _flight),
    "tensor": Goal("16 MiB tensor", "tensor", _tensor),
    "bulk": Goal("small calls during a bulk transfer", "bulk", _bulk),
    "idle": Goal("1,000 idle connections", "idle", _idle),
    "memory": Goal("idle memory, daemon and Python worker", "memory", _memory),
}
