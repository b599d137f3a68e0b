"""Shows an emulated Python the board's modules. cross/emulate puts it into the sysroot.

qemu looks in the sysroot for open() but not for statx(), so Python would miss the files that the
host does not have too. No variable says this, since the host's own Python would inherit it.
"""

import os
import sys

sysroot = os.environ["QEMU_LD_PREFIX"]
standard = os.path.dirname(os.__file__)
own = (f"{standard}/lib-dynload", "/usr/lib/python3/dist-packages")
sys.path[:] = [
    sysroot + entry if entry in own else entry
    for entry in sys.path
    if not entry.startswith("/usr/local/lib/")
]
sys.path.append(sysroot + standard)
