"""MessagePack-RPC clients that know nothing of tracewire."""

import asyncio
import json
import subprocess

import aio_msgpack_rpc
import pytest
from harness import PATIENCE


def test_neovim_calls_functions_and_reads_errors(daemon, write):
    address = daemon.url.removeprefix("tcp://")
    script = write(
        "client.lua",
        f"""
        local link = vim.fn.sockconnect("tcp", "{address}", {{rpc = true}})
        local _, problem = pcall(vim.rpcrequest, link, "rig.fail", "no signal")
        io.stdout:write(vim.fn.json_encode({{
          vim.rpcrequest(link, "kernels.add", 1, 2),
          vim.rpcrequest(link, "rig.echo", {{key = {{1.5, "two"}}}}),
          problem,
        }}))
        """,
    )
    command = ["nvim", "--headless", "--clean", "-n", "-c", f"luafile {script}", "-c", "quit"]
    ended = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE, check=True
    )
    total, echoed, problem = json.loads(ended.stdout)
    assert (total, echoed) == (3, {"key": [1.5, "two"]})
    assert "ValueError: no signal" in problem
    assert 'rig.py", line' in problem


def test_aio_msgpack_rpc_calls_functions_and_reads_errors(daemon):
    async def talk():
        port = int(daemon.url.rpartition(":")[2])
        client = aio_msgpack_rpc.Client(*await asyncio.open_connection("127.0.0.1", port))
        try:
            sums = await asyncio.gather(*(client.call("kernels.add", n, 1) for n in range(20)))
            assert sums == list(range(1, 21))
            with pytest.raises(aio_msgpack_rpc.error.RPCResponseError) as caught:
                await client.call("kernels.tap", 9)
            return str(caught.value)
        finally:
            client.close()

    problem = asyncio.run(talk())
    assert problem.startswith("std::out_of_range: ")
    assert 'kernels.cpp", line' in problem
