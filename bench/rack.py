"""Runs short jobs on many local daemons, in a Pool and on Dask, while daemons are killed.

Every job has to be reported exactly once. A board counts as busy while its handler runs, by the
handler's own clock, out of the whole run: that includes the time for which it was dead.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from stage import BUILD

import tracewire

HANDLER = """
import time, tracewire

@tracewire.function
def work(number: int, seconds: float):
    start = time.monotonic()
    time.sleep(seconds)
    return number, start, time.monotonic()
"""
RETRIES = 10
LEAST_BUSY = 0.9
PATIENCE = 120

Report = tuple[int, float, float]  # A job's number, and when its handler started and ended.


class Rack:
    """Daemons on Unix sockets, so that a restarted one has its address for certain."""

    def __init__(self, folder: Path, count: int) -> None:
        self._folder = folder
        self.urls = [f"unix://{folder}/{n}.sock" for n in range(count)]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        (folder / "jobs.py").write_text(HANDLER)

    def start(self, url: str) -> None:
        command = [
            BUILD.resolve() / "daemon" / "tracewired",
            "--listen",
            url,
            "--python",
            "jobs.py",
        ]
        with open(self._folder / "log", "ab") as log:
            self._processes[url] = subprocess.Popen(command, cwd=self._folder, stderr=log)
        with tracewire.connect(url, PATIENCE, wait=PATIENCE) as board:
            board.functions()

    def kill(self, url: str) -> None:
        process = self._processes.pop(url)
        process.kill()
        process.wait()

    def close(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            process.wait()

    @contextlib.contextmanager
    def troubled(self, interval: float) -> Iterator[list[str]]:
        """Kills and restarts one daemon after each interval. Gives the list of those killed."""
        killed: list[str] = []
        stop, chance = threading.Event(), random.Random(1)

        def trouble() -> None:
            while not stop.wait(interval):
                killed.append(chance.choice(self.urls))
                self.kill(killed[-1])
                self.start(killed[-1])

        thread = threading.Thread(target=trouble)
        thread.start()
        try:
            yield killed
        finally:
            stop.set()
            thread.join()


def job(board: tracewire.Board, item: tuple[int, float]) -> Report:
    report: Report = board.call("jobs.work", *item)
    return report


Runner = Callable[[list[tuple[int, float]]], list[object]]


@contextlib.contextmanager
def in_a_pool(urls: list[str]) -> Iterator[Runner]:
    with tracewire.Pool(urls, retries=RETRIES) as pool:
        yield lambda items: list(pool.map(job, items, return_exceptions=True))


@contextlib.contextmanager
def on_dask(urls: list[str]) -> Iterator[Runner]:
    import distributed

    from tracewire.dask import Boards

    def run(items: list[tuple[int, float]]) -> list[object]:
        futures = boards.map(job, items)
        distributed.wait(futures)
        return list(client.gather(futures, errors="skip"))

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 40}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
        Boards(client, urls, retries=RETRIES) as boards,
    ):
        yield run


def measure(name: str, run: Runner, rack: Rack, options: argparse.Namespace) -> bool:
    with rack.troubled(options.kill_every) as killed:
        start = time.monotonic()
        outcomes = run([(number, options.job_ms / 1000) for number in range(options.jobs)])
        seconds = time.monotonic() - start
    reports = [each for each in outcomes if isinstance(each, tuple)]
    counts = collections.Counter(number for number, _, _ in reports)
    lost = sum(number not in counts for number in range(options.jobs))
    twice = sum(count > 1 for count in counts.values())
    busy = sum(end - begin for _, begin, end in reports) / (seconds * options.boards)
    print(
        f"{name}: {options.jobs} jobs of {options.job_ms:g} ms on {options.boards} boards in "
        f"{seconds:.1f} s ({options.jobs / seconds:.0f}/s), {len(killed)} daemons killed: "
        f"{lost} lost, {twice} reported twice, boards busy {busy:.1%}",
        flush=True,
    )
    is_idle = name == "pool" and options.job_ms >= 100 and busy < LEAST_BUSY
    return not (lost or twice or is_idle)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boards", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--job-ms", type=float, default=100)
    parser.add_argument("--kill-every", type=float, default=1, metavar="SECONDS")
    parser.add_argument("--only", choices=["pool", "dask"])
    options = parser.parse_args()
    passed = True
    with (
        tempfile.TemporaryDirectory(prefix="rack-") as folder,
        contextlib.closing(Rack(Path(folder), options.boards)) as rack,
    ):
        for url in rack.urls:
            rack.start(url)
        for name, way in (("pool", in_a_pool), ("dask", on_dask)):
            if options.only in (None, name):
                with way(rack.urls) as run:
                    passed &= measure(name, run, rack, options)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
