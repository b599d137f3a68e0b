"""`tracewire.dask`, on a cluster of a scheduler process and two worker processes."""

import subprocess
import sys
from pathlib import Path

from racking import ENVIRONMENT


def test_on_a_real_cluster(rack):
    # Importing Dask changes how every exception is pickled, so its client gets a process apart.
    folder = Path(__file__).parent
    path = f"{ENVIRONMENT['PYTHONPATH']}:{folder.parent}"
    ended = subprocess.run(
        [sys.executable, folder / "dask_client.py", rack.inventory],
        env={**ENVIRONMENT, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stdout) == (0, "all is well\n"), ended.stderr[-8000:]


def test_without_dask_the_import_names_the_extra():
    program = "import sys; sys.modules['dask'] = None; import tracewire.dask"
    ended = subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, capture_output=True)
    assert b"pip install 'tracewire[dask]'" in ended.stderr
