"""The daemon that the tests of Python handlers share, and ways to read an error's frames."""

import pytest
from harness import HANDLERS, Daemon

import tracewire

FILES = ["py_plain", "py_typed", "py_postponed", "py_async", "py_nested"]


@pytest.fixture(scope="module")
def daemon():
    files = (word for name in FILES for word in ("--python", HANDLERS / f"{name}.py"))
    with Daemon("--name", "bench", *files) as running:
        yield running


@pytest.fixture
def board(daemon):
    with tracewire.connect(daemon.url) as connected:
        yield connected.options(timeout=10)


def python_frames(error):
    return [frame for frame in error.traceback if frame["language"] == "python"]


def functions_in(error):
    return [frame["function"] for frame in python_frames(error)]
