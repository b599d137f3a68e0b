"""The program that test_rack_on_dask.py runs, with the path of the rack's inventory."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import dask
import distributed
import pytest
from racking import example
from watching import until

import tracewire
from tracewire.dask import Boards


@contextlib.contextmanager
def cluster():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as processes:

        def start(program, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments]
            quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen([*command, *quiet, "--scheduler-file", file], cwd=folder)
            processes.callback(process.wait)
            processes.callback(process.kill)

        def add_worker(name):
            start("worker", "--name", name, "--nthreads=1", "--no-nanny", "--local-directory=.")

        def address():
            with contextlib.suppress(OSError, ValueError):
                return json.loads(file.read_text())["address"]

        file = Path(folder, "scheduler.json")
        start("scheduler", "--port", "0")
        add_worker("east")
        with distributed.Client(until(address), timeout=60) as client:
            client.wait_for_workers(1)
            yield client, add_worker


def square(board, n):
    return board.call("racked.square", n)


def host(board, *_):
    return board.call("tw.status")["host"]


def resources(client):
    workers = client.scheduler_info()["workers"].values()
    return {w["name"]: {k: n for k, n in w["resources"].items() if n} for w in workers}


def boards_and_hosts_are_one_graph(client, boards):
    assert resources(client)["east"].items() >= {"board": 3, "board:rpi4": 2}.items()
    compiled = client.map(lambda n: n + 1, range(10))
    assert client.submit(sum, boards.map(square, compiled)).result() == 385
    assert boards.submit(square, n=compiled[2]).result() == 9
    assert set(client.gather(boards.map(host, [1] * 6, "rpi4"))) <= {"a", "b"}
    assert dask.delayed(str.upper)(boards.delayed(host, "jetson")()).compute() == "C"
    assert boards.delayed(square)(dask.delayed(len)("abcd")).compute() == 16
    with pytest.raises(ValueError, match="the labels are jetson, rpi4"):
        boards.submit(host, label="rpi5")


def an_error_arrives_whole(client, boards):
    def probe(board, padding):
        board.call("racked.wrapped", 7, padding)

    for padding, fetch in [
        (0, lambda: boards.submit(probe, 0).result()),
        (20_000, lambda: client.gather(client.submit(str, boards.submit(probe, 20_000)))),
        (0, lambda: boards.delayed(probe)(0).compute()),
    ]:
        with pytest.raises(tracewire.error_class("racked.BusFault")) as caught:
            fetch()
        error = caught.value
        assert str(error) == "the bus is silent" + "!" * padding
        assert isinstance(error.__cause__, KeyError) and error.__cause__.args == (7,)
        assert traceback.extract_tb(error.__traceback__)[-1].name == "wrapped"
        printed = "".join(traceback.format_exception(error))
        for line in ("return {}[key]", "raise BusFault(", "in probe", "racked.BusFault: the bus"):
            assert line in printed, printed
    crashed = boards.submit(lambda board: board.racked.crash()).exception()
    assert isinstance(crashed, tracewire.Crashed) and crashed.signal_name == "SIGABRT"
    assert type(boards.submit(lambda board: 1 / 0).exception()) is ZeroDivisionError


def a_worker_serves_only_its_share(client, inventory):
    with Boards(client, inventory, workers={"west": "jetson"}) as boards:
        share = {"board": 1, "board:c": 1, "board:jetson": 1}
        assert resources(client) == {"east": {}, "west": share}
        assert client.gather(boards.map(host, range(3))) == ["c"] * 3


def the_manuals_example_runs(client, inventory):
    text = example("tune.py").replace("scheduler:8786", client.scheduler.address)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(text.replace("boards.toml", inventory), {"__name__": "__main__"})
    assert printed.getvalue() == "0.5\n"


if __name__ == "__main__":
    with cluster() as (client, add_worker):
        with Boards(client, sys.argv[1]) as boards:
            add_worker("west")  # One that joins later gets the boards too.
            until(lambda: resources(client).get("west"))
            boards_and_hosts_are_one_graph(client, boards)
            an_error_arrives_whole(client, boards)
        a_worker_serves_only_its_share(client, sys.argv[1])
        the_manuals_example_runs(client, sys.argv[1])
    print("all is well")
