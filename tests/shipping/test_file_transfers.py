"""Transfers over a link that is cut, slow or lying, and their memory."""

import asyncio
import contextlib
import itertools
import socket
import threading
import tracemalloc

import msgpack
import pytest
from harness import PATIENCE
from raw import open_socket
from shipping_support import LARGE, make_tree, tree_of
from watching import peak_memory, until

import tracewire
import tracewire.aio


def relay(url, alter):
    """For one connection, passes on what `alter` makes of each message, until that is None."""
    listener = socket.create_server(("127.0.0.1", 0))

    def pump(source, sink):
        unpacker = msgpack.Unpacker()
        try:
            while data := source.recv(1 << 16):
                unpacker.feed(data)
                for message in map(alter, unpacker):
                    if message is None:
                        return
                    sink.sendall(msgpack.packb(message))
        except ConnectionError:
            pass
        finally:
            for end in source, sink:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def serve():
        with listener:
            near = listener.accept()[0]
        with near, open_socket(url) as far:
            back = threading.Thread(target=pump, args=(far, near), daemon=True)
            back.start()
            pump(near, far)
            back.join()

    address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    threading.Thread(target=serve, daemon=True).start()
    return address


def on_third_piece(change):
    """Changes the list whose last item is the third piece of a file, whichever way it goes."""
    count = itertools.count(1)

    def alter(message):
        holder = message[3] if message[0] == 0 else message
        is_piece = holder and isinstance(holder[-1], bytes)
        return None if is_piece and next(count) == 3 and not change(holder) else message

    return alter


def cut(holder):
    return False


def damage(holder):
    holder[-1] = holder[-1][::-1]
    return True


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [(cut, tracewire.TransportError, "127.0.0.1"), (damage, OSError, "checksum is wrong")],
)
def test_a_cut_or_damaged_transfer_leaves_the_old_file(
    connect, url, workspace, board, state, on_board, tmp_path, change, kind, words
):
    board.upload(make_tree(tmp_path / "f", LARGE))
    make_tree(tmp_path / "f", LARGE[::-1])
    for method, args in ("upload", [tmp_path / "f"]), ("download", ["f", tmp_path / "f"]):
        address = relay(url, on_third_piece(change))
        with connect(address, workspace) as client, pytest.raises(kind, match=words):
            getattr(client, method)(*args)
        assert tree_of(on_board) == {"f": LARGE}
        assert tree_of(tmp_path) == {"f": LARGE[::-1]}
        until(lambda: not list(state.glob("tmp/*/staging-*")))


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{}/escaped", ""])
def test_a_name_from_the_daemon_cannot_lead_outside(connect, url, workspace, board, tmp_path, name):
    def rename(message):
        if isinstance(message[-1], dict) and "download" in message[-1]:
            message[-1]["files"][0]["path"] = name.format(tmp_path)
        return message

    board.upload(make_tree(tmp_path / "d", {"f": b"f"}))
    with (
        connect(relay(url, rename), workspace) as client,
        pytest.raises(tracewire.TransportError, match="could lead outside the folder"),
    ):
        client.download("d", tmp_path / "copy")
    assert tree_of(tmp_path) == {"d": {"f": b"f"}}


def test_pieces_do_not_wait_for_each_other(connect, url, workspace, tmp_path):
    requests, all_sent = itertools.count(1), threading.Event()

    def hold_answers(message):
        if message[0] == 0 and message[2] == "tw.upload_write" and next(requests) == 5:
            all_sent.set()
        is_written = message[0] == 1 and message[2:] == [None, None]
        return None if is_written and not all_sent.wait(PATIENCE) else message

    with connect(relay(url, hold_answers), workspace) as client:
        assert client.upload(make_tree(tmp_path / "f", LARGE)) == "f"


@pytest.mark.unsanitized(reason="freed memory is held back")
def test_memory_does_not_grow_with_the_file(start_daemon, tmp_path):
    daemon = start_daemon("--allow-upload")
    with open(tmp_path / "big", "wb") as file:
        file.truncate(48 << 20)
    before = peak_memory(daemon.pid)
    with tracewire.connect(daemon.url) as board:
        tracemalloc.start()
        try:
            board.download(board.upload(tmp_path / "big"), tmp_path / "back")
            assert tracemalloc.get_traced_memory()[1] < 16 << 20
        finally:
            tracemalloc.stop()
    assert peak_memory(daemon.pid) - before < 28 << 20
    assert (tmp_path / "back").stat().st_size == 48 << 20


def test_tasks_share_a_board_and_a_cancelled_one_leaves_nothing(url, state, tmp_path):
    local = make_tree(tmp_path / "f", LARGE)
    with open(tmp_path / "big", "wb") as file:
        file.truncate(32 << 20)

    async def main():
        async with tracewire.aio.connect(url) as board:
            big = asyncio.ensure_future(board.upload(tmp_path / "big"))
            while not any(draft.stat().st_size for draft in state.glob("tmp/*/staging-*/new")):
                await asyncio.sleep(0)
            big.cancel()
            with pytest.raises(asyncio.CancelledError):
                await big
            names = await asyncio.gather(*(board.upload(local, f"f{n}") for n in range(4)))
            assert await board.listdir() == names
            assert not list(state.glob("tmp/*/staging-*"))

    asyncio.run(main())
