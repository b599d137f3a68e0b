"""What only the asyncio client does."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tracewire


def with_board(url, scenario):
    async def main():
        async with tracewire.aio.connect(url) as board:
            return await scenario(board)

    return asyncio.run(main(), debug=True)


def test_connect_can_be_awaited_or_made_a_task(url):
    async def main():
        for connecting in (
            tracewire.aio.connect(url),
            asyncio.create_task(tracewire.aio.connect(url)),
        ):
            async with await connecting as board:
                assert await board.sensor.read(1) == 1.25
            with pytest.raises(tracewire.TransportError, match="the board was closed"):
                await board.call("tw.ping")

    asyncio.run(main())


def test_calls_overlap_and_finish_in_any_order(url):
    async def scenario(board):
        slow = asyncio.create_task(board.call("desk.doze", 60))
        values = [bytes([n]) * (900_000 if n % 20 == 0 else n) for n in range(100)]
        assert await asyncio.gather(*(board.call("desk.echo", v) for v in values)) == values
        assert not slow.done()
        slow.cancel()

    with_board(url, scenario)


def test_cancelling_a_task_cancels_its_call(url):
    async def scenario(board):
        started = asyncio.Event()
        call = asyncio.create_task(board.call("desk.sleep", "task", started.set))
        await started.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert await board.options(timeout=10).call("desk.has_stopped", "task")

    with_board(url, scenario)


def test_cancelling_at_any_turn_of_a_large_call_leaves_the_connection_usable(url):
    async def scenario(board):
        for turns in range(0, 60, 3):
            call = asyncio.create_task(board.call("desk.echo", bytes(2_000_000)))
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            assert await board.options(timeout=10).call("desk.echo", turns) == turns

    with_board(url, scenario)


def test_breaking_out_of_async_for_stops_the_handler(url):
    async def scenario(board):
        async for item in board.stream("desk.count", tag="async for"):
            if await board.desk.echo(item) == 20:
                break
        while not await board.options(timeout=10).call("desk.has_stopped", "async for"):
            pass
        return item

    assert with_board(url, scenario) == 20


def test_async_callback_may_call_the_board(url):
    async def scenario(board):
        async def factorial(n):
            if n == 0:
                return 1
            return n * await board.options(timeout=20).call("desk.apply", factorial, n - 1)

        return await factorial(5)

    assert with_board(url, scenario) == 120


def test_raising_makes_no_reference_cycle(url):
    async def caller(board):
        local = asyncio.Event()
        try:
            await board.call("sensor.read", 9)
        except KeyError:
            return weakref.ref(local)

    async def scenario(board):
        return (await caller(board))()

    gc.disable()
    try:
        assert with_board(url, scenario) is None
    finally:
        gc.enable()


def test_board_works_on_other_loops_and_threads(url):
    board = asyncio.run(tracewire.aio.connect(url))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: asyncio.run(board.desk.echo(n)), range(8))) == list(range(8))
    assert dir(board.sensor) == ["channels", "read"]
    asyncio.run(board.close())
