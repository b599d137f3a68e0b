"""Draws the main figures as bars, in one SVG. Each panel has a linear scale of its own."""

from __future__ import annotations

import html
from collections.abc import Iterator
from typing import NamedTuple

from entrants import INLINE, PYTHON, RAW_C, RAW_PYTHON, WORKER, Entrant, Side
from measure import ONE_CORE, UNPINNED, Figures
from report import number

WIDTH, LABELS, BARS, LINE = 450, 190, 200, 18  # Of a panel, in pixels.
COLOURS = {Side.TRACEWIRE: "#0b6bcb", Side.FLOOR: "#444"}
PEER_COLOUR = "#a9b1ba"


class Panel(NamedTuple):
    title: str
    work: str
    quantity: str
    scale: float
    shown: tuple[Entrant | Side, ...]
    setting: str = ONE_CORE


_NATIVE = (RAW_C, INLINE, WORKER, Side.NATIVE_PEER)
_PYTHON = (RAW_PYTHON, PYTHON, Side.PYTHON_PEER)
PANELS = (
    Panel("Small call in C++, µs", "small", "median", 1e6, _NATIVE),
    Panel(
        "64 calls in flight, thousands a second (more is better)", "flight", "rate", 1e-3, _NATIVE
    ),
    Panel("Small call in Python, µs", "small", "median", 1e6, _PYTHON),
    Panel("Failing call, µs", "fail", "median", 1e6, _PYTHON),
    Panel("16 MiB tensor, ms", "tensor", "median", 1e3, _NATIVE + _PYTHON),
    Panel("Idle server, PSS in MB", "memory", "pss", 1e-6, _NATIVE + _PYTHON, UNPINNED),
)


def _bars(figures: Figures, panel: Panel) -> list[tuple[float, Entrant]]:
    """Best first, and only the better of a peer's two servers."""
    bars = sorted(
        (
            (figures.of(panel.setting, panel.work, who, panel.quantity) * panel.scale, who)
            for who in figures.entrants(panel.setting, panel.work)
            if who in panel.shown or who.side in panel.shown
        ),
        key=lambda bar: -bar[0] if panel.quantity == "rate" else bar[0],
    )
    best: dict[str, tuple[float, Entrant]] = {}
    for value, who in bars:
        library = who.name if who.side is Side.TRACEWIRE else who.name.partition(",")[0]
        best.setdefault(library, (value, who))
    return list(best.values())


def _draw(title: str, bars: list[tuple[float, Entrant]], x: int, y: int) -> Iterator[str]:
    yield f'<text x="{x + 10}" y="{y}" font-weight="bold">{html.escape(title)}</text>'
    longest = max(value for value, _ in bars)
    x += LABELS
    for value, who in bars:
        y += LINE
        length, colour = round(BARS * value / longest) or 1, COLOURS.get(who.side, PEER_COLOUR)
        yield (
            f'<text x="{x - 6}" y="{y}" text-anchor="end">{html.escape(who.name)}</text>'
            f'<rect x="{x}" y="{y - 11}" width="{length}" height="13" fill="{colour}"/>'
            f'<text x="{x + length + 5}" y="{y}">{number(value)}</text>'
        )


def svg(figures: Figures) -> str:
    panels = [(panel.title, bars) for panel in PANELS if (bars := _bars(figures, panel))]
    parts, y = [], LINE + 6
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, (title, bars) in enumerate(pair):
            parts += _draw(title, bars, column * WIDTH, y)
        y += LINE * (2 + max(len(bars) for _, bars in pair))
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH} {y + 10}" '
            f'width="{2 * WIDTH}" font-family="sans-serif" font-size="11">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            f'<text x="10" y="{y}">Times and rates: loopback, all on one core.</text>',
            "</svg>\n",
        )
    )
