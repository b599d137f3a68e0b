"""Shows an emulated Python the board's modules. cross/emulate puts it into the sysroot.

qemu looks in the sysroot for open() but not for statx() or execve(), so Python would miss the
files that only the board has, and start the host's Python as its child. No variable says this,
since the host's Python would inherit it.
"""

import os
import sys

sysroot = os.environ["QEMU_LD_PREFIX"]
standard = os.path.dirname(os.__file__)
if not standard.startswith(sysroot):
    own = (f"{standard}/lib-dynload", "/usr/lib/python3/dist-packages")
    sys.path[:] = [
        sysroot + entry if entry in own else entry
        for entry in sys.path
        if not entry.startswith("/usr/local/lib/")
    ]
    sys.path.append(sysroot + standard)
if sys.executable.startswith("/usr/bin/"):
    sys.executable = sysroot + sys.executable
