"""Calls sensor.py and kernels.cpp on the daemon whose URL is the argument."""

import sys
import traceback

import tracewire

with tracewire.connect(sys.argv[1]) as board:
    print("sensor.read(1, gain=2.0) =", board.call("sensor.read", 1, gain=2.0))
    print("kernels.add(1, 2) =", board.call("kernels.add", 1, 2))

    print("\nAn error in Python, on the board:")
    try:
        board.call("sensor.read", 9)
    except KeyError:
        traceback.print_exc(file=sys.stdout)

    print("\nAn error in C++, on the board:")
    try:
        board.call("kernels.tap", 9)
    except IndexError:
        traceback.print_exc(file=sys.stdout)
