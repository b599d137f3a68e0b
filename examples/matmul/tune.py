"""Finds the fastest correct variant of kernel.cpp on a board: python tune.py URL

The daemon needs --allow-upload. CXX names the compiler, which has to build for that board.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tracewire

HERE = Path(__file__).parent
SIZE = 256
TIMEOUT = 2
VARIANTS = {
    "naive": "-DINDEX=int",
    "narrow_index": "-DINDEX=std::uint8_t",
    "packed": "-DPACKED",
    "tile_8": "-DTILE=8",
    "tile_48": "-DTILE=48",
    "tile_64": "-DTILE=64",
}


def build(folder):
    """Gives each variant's name and plugin."""
    ask = ["pkg-config", "--cflags", "--libs", "tracewire-plugin"]
    flags = shlex.split(subprocess.check_output(ask, text=True))
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-fPIC", "-g"]
    shared = folder / "plugin.o"
    subprocess.run([*compiler, "-c", HERE / "plugin.cpp", "-o", shared, *flags], check=True)
    for name, choice in VARIANTS.items():
        plugin = folder / f"{name}.so"
        inputs = [choice, HERE / "kernel.cpp", shared]
        subprocess.run([*compiler, "-O3", "-shared", *inputs, "-o", plugin, *flags], check=True)
        yield name, plugin


def measure(board, plugin, a, b):
    """Gives the seconds for one product, or None and why not."""
    module = board.load_module(board.upload(plugin))
    try:
        product = board.options(timeout=TIMEOUT).call(module.run, a, b)
    except (tracewire.Crashed, tracewire.DeadlineExceeded) as error:
        lines = [each["line"] for each in error.traceback if each["file"].endswith("kernel.cpp")]
        place = f" at kernel.cpp:{lines[-1]}" if lines else ""
        return None, ("crashed" if isinstance(error, tracewire.Crashed) else "hung") + place
    if not np.allclose(product, a @ b, atol=1e-3):
        return None, "wrong result"
    with board.reserve():
        seconds = board.time(module.run, a, b, repeat=5).median
    return seconds, f"{seconds * 1e3:.3f} ms"


def main(url):
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    times = {}
    with tracewire.connect(url) as board, tempfile.TemporaryDirectory() as folder:
        print("on {cpu} ({architecture}):".format_map(board.info()))
        for name, plugin in build(Path(folder)):
            seconds, outcome = measure(board, plugin, a, b)
            print(f"{name:14}{outcome}", flush=True)
            if seconds is not None:
                times[name] = seconds
    print("fastest:", min(times, key=times.get))


if __name__ == "__main__":
    main(sys.argv[1])
