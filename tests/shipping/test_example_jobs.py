"""Runs the two jobs in examples/ as a user would."""

import os
import re
import subprocess
import sys

import pytest
from harness import PLUGIN_INCLUDES, ROOT

EXAMPLES = ROOT / "examples"


def run(job, url, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "client" / "python"), **variables}
    return subprocess.check_output(
        [sys.executable, EXAMPLES / job, url], env=environment, text=True
    )


@pytest.mark.unsanitized(reason="its variants are broken on purpose")
def test_tuning_goes_on_past_variants_that_crash_or_hang(start_daemon, write):
    config = write("c.toml", "[modules]\ngrace = 0.1\n")
    flags = " ".join(PLUGIN_INCLUDES)
    write("tracewire-plugin.pc", f"Name: headers\nDescription:\nVersion: 0\nCflags: {flags}\n")
    daemon = start_daemon("--allow-upload", "--config", config)
    printed = run("matmul/tune.py", daemon.url, PKG_CONFIG_PATH=str(config.parent))
    assert re.search(r"narrow_index +hung at kernel.cpp:\d+", printed)
    assert re.search(r"packed +crashed at kernel.cpp:\d+", printed)
    assert re.search(r"tile_48 +wrong result", printed)
    times = {name: float(ms) for name, ms in re.findall(r"(\w+) +([\d.]+) ms", printed)}
    assert list(times) == ["naive", "tile_8", "tile_64"]
    assert times[re.search(r"fastest: (\w+)", printed)[1]] == min(times.values())


@pytest.mark.unsanitized(reason="onnxruntime is not built for the sanitizers")
def test_a_model_is_served_and_a_wrong_shape_shows_onnxruntimes_words(start_daemon):
    loader = EXAMPLES / "inference" / "onnx_loader.py"
    daemon = start_daemon("--allow-upload", "--python", loader, "--python-venv", sys.prefix)
    printed = run("inference/classify.py", daemon.url)
    assert "inputs: {'points': ['batch', 2]}\nnearest: [1, 0, 2]\n" in printed
    assert "self._session.run(names, feed)" in printed
    assert "InvalidArgument: [ONNXRuntimeError] : 2 : INVALID_ARGUMENT" in printed
    assert "Got: 5 Expected: 2" in printed
