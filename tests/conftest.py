"""Fixtures that start real daemons and build real plugins."""

import itertools
import textwrap

import pytest
from harness import Daemon, compile_plugin


@pytest.fixture
def start_daemon():
    """Starts `tracewired` with the given arguments; every one is stopped after the test."""
    daemons = []

    def start(*arguments, **options):
        daemons.append(Daemon(*arguments, **options))
        return daemons[-1]

    yield start
    for daemon in reversed(daemons):
        daemon.stop()


@pytest.fixture
def write(tmp_path):
    """Writes dedented text to a file in the test's folder, and gives its path."""

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write_file


@pytest.fixture
def build_plugin(write):
    """Compiles C++ text to a plugin. Slow: plugins that tests share belong in tests/plugins."""
    numbers = itertools.count()

    def build(text, *flags, **options):
        return compile_plugin(write(f"plugin{next(numbers)}.cpp", text), *flags, **options)

    return build
