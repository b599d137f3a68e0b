"""The Python client and the worker agree with vectors.txt, which the C++ codec is held to too."""

from pathlib import Path

import msgpack
import numpy as np
import pytest
from harness import Daemon
from raw import Raw

import tracewire

LINES = Path(__file__).with_name("vectors.txt").read_text(encoding="utf-8").splitlines()
VECTORS = [line.split(" ") for line in LINES if not line.startswith("#")]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    handler = tmp_path_factory.mktemp("vectors") / "mirror.py"
    handler.write_text(
        "import tracewire\n"
        "@tracewire.function\ndef echo(value): return value\n"
        "@tracewire.function\ndef show(value): return ascii(value)\n"
    )
    with Daemon("--python", handler) as running:
        yield running


@pytest.mark.parametrize(("hex_bytes", "expression"), VECTORS, ids=[v[0] for v in VECTORS])
def test_a_vector_means_its_value(daemon, hex_bytes, expression):
    value, data = eval(expression, {"np": np}), bytes.fromhex(hex_bytes)
    with Raw(daemon.url) as raw, tracewire.connect(daemon.url) as board:
        raw.socket.sendall(b"\x94\x00\x09" + msgpack.packb("mirror.show") + b"\x91" + data)
        assert raw.answer(9) == (None, ascii(value))
        assert board.call("mirror.show", value) == ascii(value)
        assert ascii(board.call("mirror.echo", value)) == ascii(value)
