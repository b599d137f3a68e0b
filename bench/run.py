#!/usr/bin/python3
"""Measures tracewire beside its peers and raw sockets, and prints the verdicts and the tables.

It first installs and builds what it needs: tracewire in ./build, unless TRACEWIRE_BUILD names a
build to take as it is, and the peers in ./build-peers or TRACEWIRE_PEERS. docs/performance.md has
the method.
"""

from __future__ import annotations

import argparse
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import chart
import entrants
import goals
import install
import measure
import report
import stage
from measure import ONE_CORE, SHAPED, UNPINNED

ROWS = (*goals.GOALS, "small", "recovery", "growth")
SETTINGS = {"one-core": ONE_CORE, "unpinned": UNPINNED, "shaped": SHAPED}
FULL, QUICK = measure.Effort(rounds=5, seconds=0.1), measure.Effort(rounds=3, seconds=0.05)
SHAPED_ROUNDS = 3  # At most: the link hides the machine's noise.
DOCS = install.ROOT / "docs"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", action="extend", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    add("--on", nargs="+", action="extend", choices=SETTINGS, help="these settings alone")
    add("--quick", action="store_true", help="fewer and shorter rounds, and no shaped link")
    add("--no-peers", action="store_true", help="only tracewire and the floors, in this Python")
    add("--rounds", type=int)
    add("--seconds", type=float, help="the length of one measurement")
    add("--chart", type=Path, metavar="FILE", help="write the chart, as SVG")
    add("--docs", action="store_true", help="put a whole run into docs/performance.md and .svg")
    options = parser.parse_args()
    if options.docs and (options.only or options.on or options.quick or options.no_peers):
        parser.error("--docs takes a whole run, so not --only, --on, --quick or --no-peers")
    if any(value is not None and value <= 0 for value in (options.rounds, options.seconds)):
        parser.error("--rounds and --seconds must be above 0")
    return options


def prepare(with_peers: bool) -> None:
    """With peers, starts again in their venv, so that every Python client runs in the same one."""
    if "TRACEWIRE_BUILD" not in os.environ:
        install.tracewire()
        os.environ["TRACEWIRE_BUILD"] = str(stage.BUILD)
    if not stage.SDK_CLIENT.exists():
        sys.exit(f"{stage.SDK_CLIENT} is missing: build with -Dtests=enabled and no sanitizer")
    if with_peers and not os.environ.get("TRACEWIRE_PEERS_READY"):
        install.peers()
        os.environ["TRACEWIRE_PEERS_READY"] = "1"
        os.execv(install.PEERS_PYTHON, [install.PEERS_PYTHON, *sys.argv])
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are ended.


def plan_of(rows: list[str], with_peers: bool) -> measure.Plan:
    plan: measure.Plan = {}
    for who in entrants.ALL:
        if who in goals.PEERS and not with_peers:
            continue
        wanted = {
            goal.work for name, goal in goals.GOALS.items() if name in rows and who in goal.needs
        }
        for work in who.works.split():
            if work in wanted or work in rows:
                plan.setdefault(work, []).append(who)
    return plan


def take(plan: measure.Plan, settings: list[str], effort: measure.Effort) -> measure.Figures:
    figures = measure.Figures()
    for setting in settings:
        begun = time.monotonic()
        with measure.cores_of(setting):
            if setting == SHAPED:
                fewer = effort._replace(rounds=min(effort.rounds, SHAPED_ROUNDS))
                measure.calls(figures, setting, plan, fewer)
            else:
                measure.calls(figures, setting, plan, effort)
                for who in plan.get("idle", []):
                    measure.idle_connections(figures, setting, who, effort)
        print(f"{setting}: {time.monotonic() - begun:.0f} s", file=sys.stderr)
    for who in plan.get("memory", []):
        measure.idle_memory(figures, who)
    return figures


def sections(
    figures: measure.Figures, rows: list[str], effort: measure.Effort, with_peers: bool
) -> Iterator[str]:
    yield report.machine(effort)
    yield from report.verdicts(figures, [name for name in goals.GOALS if name in rows])
    yield from report.tables(figures, with_peers)
    if "recovery" in rows:
        yield from report.recovery(measure.recovery(effort))
    if "growth" in rows:
        yield from report.growth(measure.growth(effort))


def main() -> None:
    options = parse()
    with_peers = not options.no_peers
    prepare(with_peers)
    rows = options.only or list(ROWS)
    if "small" in rows:
        rows += ["inline", "worker", "python"]
    usual = QUICK if options.quick else FULL
    effort = measure.Effort(options.rounds or usual.rounds, options.seconds or usual.seconds)
    chosen = options.on or [name for name in SETTINGS if name != "shaped" or not options.quick]

    figures = take(plan_of(rows, with_peers), [SETTINGS[name] for name in chosen], effort)
    parts = []
    for part in sections(figures, rows, effort, with_peers):
        print(part, end="\n\n", flush=True)  # At once, so that a later failure does not lose it.
        parts.append(part)
    if options.chart:
        options.chart.write_text(chart.svg(figures), "utf-8")
    if options.docs:
        (DOCS / "performance.svg").write_text(chart.svg(figures), "utf-8")
        report.replace_in(DOCS / "performance.md", "\n\n".join(parts))


if __name__ == "__main__":
    main()
