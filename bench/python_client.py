"""`python_client.py URL SERVICE`: tracewire's Python client."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable

import numpy as np
import stopwatch

import tracewire


class Client(stopwatch.Client):
    def __init__(self, url: str, service: str) -> None:
        board = tracewire.connect(url)
        self.add, self.fail, self.echo, self.digest, self.crash = (
            functools.partial(board.call, f"{service}.{name}")
            for name in ("add", "fail", "echo", "digest", "crash")
        )

    def sender(self, tensor: memoryview) -> Callable[[], int]:
        return functools.partial(self.digest, np.asarray(tensor))

    def check_frames(self, depth: int) -> None:
        names = []
        try:
            self.fail(depth)
        except KeyError as error:
            names = [
                frame.name for frame in traceback.extract_tb(error.__traceback__) if frame.line
            ]
        if names[-depth:] != ["fail"] + ["descend"] * (depth - 1):
            raise AssertionError(f"not {depth} frames with their source: {names}")

    def recover(self) -> int:
        with contextlib.suppress(tracewire.Crashed):
            self.crash()
            raise AssertionError("the worker did not crash")
        return self.add(1, 2)


if __name__ == "__main__":
    stopwatch.obey(lambda: Client(*sys.argv[1:]))
