"""What `time` asks of the board, and what it gives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .. import _errors
from .._instruments.spans import duration
from .exchange import ERROR, RESULT, Step
from .passage import Passage

if TYPE_CHECKING:
    from .board import BoardBase

_SETTINGS = ("number", "repeat", "min_repeat_ms", "warmup", "cooldown_ms", "flush_cache")


class Measurement:
    """Seconds per call. Each of the `samples` is the mean of `number` calls in a row."""

    def __init__(self, samples: list[float], number: int) -> None:
        import statistics

        self.samples = samples
        self.number = number
        self.min = min(samples)
        self.max = max(samples)
        self.mean = statistics.mean(samples)
        self.median = statistics.median(samples)
        self.std = statistics.stdev(samples) if len(samples) > 1 else 0.0

    def __repr__(self) -> str:
        figures = (f"{n} {duration(getattr(self, n))}" for n in ("median", "mean", "std"))
        return f"<{', '.join(figures)}; {len(self.samples)} samples of {self.number} calls>"


async def measure(
    board: BoardBase,
    target: object,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    shadowed: dict[str, Any] | None,
    settings: tuple[object, ...],
) -> Step:
    __tracebackhide__ = True
    if shadowed is not None and not isinstance(shadowed, dict):
        raise TypeError(f"kwargs is a dict of keyword arguments, not {type(shadowed).__name__}")
    kwargs = dict(**kwargs, **(shadowed or {}))
    given = {
        name: _plain(name, value) for name, value in zip(_SETTINGS, settings) if value is not None
    }
    with Passage(board, target, {**board._options, "time": given}) as passage:
        await passage.prepare(args, kwargs)
        await passage.start(args, kwargs)
        kind, answer = await board._attend(passage.link, passage.call, passage.options)
        step = (kind, answer) if kind == ERROR else _read(passage.call.name, answer)
        return passage.conclude(*step)


def _plain(name: str, value: Any) -> object:
    """A number that msgpack takes. Whether it makes sense is for the worker to say."""
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} is a number, not {type(value).__name__}")
    if isinstance(value, int) and abs(value) >= 2**63:
        raise ValueError(f"{name} is out of range")
    return value


def _read(name: str, answer: object) -> Step:
    found = answer if isinstance(answer, dict) else {}
    samples, number = found.get("samples"), found.get("number")
    if (
        isinstance(samples, list)
        and samples
        and type(number) is int
        and all(type(each) in (int, float) and math.isfinite(each) for each in samples)
    ):
        return RESULT, Measurement([float(each) for each in samples], number)
    return ERROR, _errors.ReturnError(
        f"{name} ran, but gave no timings: a daemon on the way to it may be too old for time()"
    )
