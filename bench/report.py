"""Writes the figures and verdicts as Markdown."""

from __future__ import annotations

import os
import platform
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import entrants
import goals
import measure
import stage
from measure import ONE_CORE, SHAPED, UNPINNED, Figures

BEGIN, END = "<!-- bench/run.py writes from here -->", "<!-- to here -->"


class Column(NamedTuple):
    head: str
    quantity: str
    scale: float = 1e6
    spread: bool = False


_MEDIAN = Column("median, µs", "median", spread=True)
_P99 = Column("p99, µs", "p99", spread=True)
_CPU = Column("CPU, µs", "cpu")
TABLES = {
    "small": ("Small calls", _MEDIAN, _P99, _CPU),
    "fail": ("Failing calls", _MEDIAN, _P99, _CPU),
    "flight": (
        "Calls in flight",
        Column("thousands a second", "rate", 1e-3, spread=True),
        *(_MEDIAN, _P99, _CPU),
    ),
    "tensor": (
        "Tensors",
        Column("median, ms", "median", 1e3, spread=True),
        Column("p99, ms", "p99", 1e3, spread=True),
        Column("CPU, ms", "cpu", 1e3),
    ),
    "bulk": (
        "Small calls during a bulk transfer",
        *(_MEDIAN, _P99, Column("idle p99, µs", "quiet"), Column("worst, µs", "worst")),
        Column("bulk, MB/s", "moved", 1e-6),
    ),
    "idle": (
        "Small calls beside idle connections",
        *(Column("KB each", "each", 1e-3), _MEDIAN),
        *(Column("with none, µs", "quiet", spread=True), _P99, _CPU),
    ),
    "memory": (
        "Idle memory",
        Column("processes", "processes", 1),
        Column("RSS, MB", "rss", 1e-6),
        Column("PSS, MB", "pss", 1e-6),
        Column("RSS of the first, MB", "first", 1e-6),
    ),
}


def number(value: float) -> str:
    """Three digits, or all before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(head: Iterable[str], rows: Iterable[Iterable[str]], words: int = 1) -> str:
    """The first columns hold words, and the others numbers."""
    head = list(head)
    rule = "|" + "---|" * words + "--:|" * (len(head) - words)
    first, *others = (f"| {' | '.join(row)} |" for row in (head, *rows))
    return "\n".join((first, rule, *others))


def _cell(rounds: list[float], column: Column) -> str:
    middle = statistics.median(rounds)
    text = number(middle * column.scale)
    if column.spread and len(rounds) > 1:
        text += f" ±{(max(rounds) - min(rounds)) / 2 / middle:.0%}"
    return text


def _verdict(met: bool | None) -> str:
    return {True: "met", False: "**missed**", None: "no peers"}[met]


def _outcome(check: goals.Check) -> str:
    value, rival = check.ratio
    if value is None:
        return _verdict(None)
    return f"{value:.2f} {_verdict(check.met)}".replace("inf", "∞") + (rival and f" ({rival})")


def machine(effort: measure.Effort) -> str:
    model = re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux "
        f"{platform.release().partition('-')[0]}, Python {platform.python_version()}. "
        f"Rounds: {effort.rounds}, of {effort.seconds} s for each entrant."
    )


def verdicts(figures: Figures, names: list[str]) -> Iterator[str]:
    settings = [
        setting
        for setting in (ONE_CORE, UNPINNED)
        if any(figures.entrants(setting, work) for work in TABLES)
    ]
    rows = []
    for goal in (goals.GOALS[name] for name in names):
        found = {
            setting: list(goal.checks(goals.View(figures, setting, goal.work)))
            for setting in settings
            if figures.entrants(setting, goal.work)
        }
        results = {check.met for checks in found.values() for check in checks}
        whole = False if False in results else None if None in results else True
        for at, check in enumerate(next(iter(found.values()), [])):
            cells = (_outcome(found[one][at]) if one in found else "" for one in settings)
            lead = ("", "") if at else (goal.title, _verdict(whole))
            rows.append((*lead, f"{check.what} {check.relation} {check.bound}", *cells))
    if rows:
        yield "### Goals"
        yield _table(("work", "verdict", "goal", *settings), rows, words=3 + len(settings))


def tables(figures: Figures, with_peers: bool) -> Iterator[str]:
    for work, (title, *columns) in TABLES.items():
        settings = [one for one in (ONE_CORE, UNPINNED, SHAPED) if figures.entrants(one, work)]
        if not settings:
            continue
        yield f"### {title}"
        if with_peers and work in entrants.ABSENT:
            yield entrants.ABSENT[work]
        for setting in settings:
            rows = (
                (
                    who.name,
                    *(_cell(figures.rounds(setting, work, who, c.quantity), c) for c in columns),
                )
                for who in figures.entrants(setting, work)
            )
            corner = "server" if work == "memory" else setting
            if setting == SHAPED and work in ("tensor", "bulk"):
                corner += f", {measure.SHAPED_TENSOR_BYTES >> 20} MiB"
            yield _table((corner, *(column.head for column in columns)), rows)


def recovery(sample: stage.Sample) -> Iterator[str]:
    yield "### Recovery"
    yield (
        "From sending a call that aborts a small Python service to the result of the next call: "
        f"a median of {sample.median * 1e3:.0f} ms, and {sample.worst * 1e3:.0f} ms at worst. "
        f"The aim, 250 ms, is {_verdict(sample.worst <= 0.25)}."
    )


def growth(found: Iterable[measure.Growth]) -> Iterator[str]:
    rows = (
        (
            f"{one.size:,} {one.what}",
            *(f"{number(cost)} {one.unit}" for cost in (one.usual, one.tenfold)),
            f"{one.tenfold / one.usual:.1f} {_verdict(one.tenfold <= goals.LINEAR * one.usual)}",
        )
        for one in found
    )
    yield "### Ten times the work"
    yield _table(("usual work", "cost", "at ten times", f"ratio ≤ {goals.LINEAR}"), rows)


def replace_in(page: Path, text: str) -> None:
    old = page.read_text("utf-8")
    before, after = old[: old.index(BEGIN)], old[old.index(END) :]
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{after}", "utf-8")
