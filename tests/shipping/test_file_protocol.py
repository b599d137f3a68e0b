"""The file methods on the wire, for clients other than tracewire's own."""

import hashlib
import os
import platform
import re
import shutil

import pytest
from harness import board_machine
from raw import Raw
from shipping_support import tree_of


def entry(content, path=""):
    return {"path": path, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


@pytest.fixture
def raw(url, workspace):
    with Raw(url, hello=False) as client:
        assert client.call("tw.hello", {"version": 1, "workspace": workspace})[0] is None
        yield client


def begin(raw, content, name="f"):
    return raw.call("tw.upload_begin", name, {"files": [entry(content)]})[1]["upload"]


def test_pieces_may_come_in_any_order_and_nothing_shows_before_the_commit(raw, on_board):
    handle = begin(raw, b"abcdef")
    for offset, piece in (3, b"def"), (0, b"abc"):
        assert raw.call("tw.upload_write", handle, 0, offset, piece) == (None, None)
    assert tree_of(on_board) == {}
    assert raw.call("tw.upload_commit", handle) == (None, None)
    assert tree_of(on_board) == {"f": b"abcdef"}
    [listed] = raw.call("tw.listdir")[1]
    modified = pytest.approx((on_board / "f").stat().st_mtime, abs=1e-3)
    assert listed == {"name": "f", "folder": False, "size": 6, "modified": modified}


@pytest.mark.parametrize(
    ("write", "words"),
    [
        ((0, 0, b"ab"), "Only 2 of 3 bytes have come"),
        ((0, 0, b"abd"), "The checksum is wrong"),
        ((0, 1, b"abc"), "3 bytes at offset 1 do not fit the 3 of 'f'"),
        ((0, -1, b"a"), "at offset -1 do not fit"),
        ((1, 0, b"abc"), "there is no file 1 among the 1"),
    ],
)
def test_a_bad_piece_fails_the_commit(raw, on_board, write, words):
    handle = begin(raw, b"abc")
    raw.call("tw.upload_write", handle, *write)
    assert words in raw.call("tw.upload_commit", handle)[0]["message"]
    assert "there is no upload" in raw.call("tw.upload_commit", handle)[0]["message"]
    assert tree_of(on_board) == {}


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ({}, "exactly one file"),
        ({"files": [entry(b"", "x")]}, "a lone file's path"),
        ({"files": [{**entry(b""), "size": -1}]}, "needs a size"),
        ({"files": [{**entry(b""), "sha256": "00"}]}, "sha256"),
        ({"folder": True, "files": [entry(b"", "../x")]}, "outside the workspace"),
        ({"folder": True, "folders": ["/x"]}, "outside the workspace"),
        ({"folder": True, "files": [entry(b"", "a\0b")]}, "NUL"),
        ({"folder": True, "files": [entry(b"", "x"), entry(b"", "./x")]}, "'x' twice"),
        ({"folder": True, "files": [entry(b"", "x"), entry(b"", "x/y")]}, "Not a directory"),
    ],
)
def test_a_bad_manifest_is_refused(raw, state, manifest, words):
    assert words in raw.call("tw.upload_begin", "d", manifest)[0]["message"]
    assert raw.call("tw.listdir") == (None, [])
    assert not list(state.glob("tmp/*/staging-*"))


def test_a_handle_is_for_its_own_connection(raw, url, workspace):
    handle = begin(raw, b"")
    with Raw(url, hello=False) as other:
        other.call("tw.hello", {"version": 1, "workspace": workspace})
        other.call("tw.transfer_end", handle)
        assert "lost with its connection" in other.call("tw.upload_commit", handle)[0]["message"]
    assert raw.call("tw.upload_commit", handle) == (None, None)


def test_a_kept_file_cannot_be_written_and_is_checked_again_if_it_changes(raw, on_board):
    handle = begin(raw, b"abc")
    raw.call("tw.upload_write", handle, 0, 0, b"abc")
    raw.call("tw.upload_commit", handle)
    error, _ = raw.call("tw.upload_write", begin(raw, b"abc"), 0, 0, b"xyz")
    assert "not among the missing" in error["message"]
    assert tree_of(on_board) == {"f": b"abc"}
    handle = begin(raw, b"abc")
    (on_board / "f").write_bytes(b"abcd")
    assert "The checksum is wrong" in raw.call("tw.upload_commit", handle)[0]["message"]


def test_a_download_keeps_to_the_file_that_it_began_with(raw, on_board):
    raw.call("tw.listdir")
    (on_board / "f").write_bytes(b"abc")
    manifest = raw.call("tw.download_begin", "f")[1]
    assert manifest["files"] == [{**entry(b"abc"), "executable": False}]
    raw.call("tw.remove", "f")
    assert raw.call("tw.download_read", manifest["download"], 0, 1, 100) == (None, b"bc")
    error, _ = raw.call("tw.download_read", manifest["download"], 0, 0, 1 << 40)
    assert "a size of up to 4194304" in error["message"]


def test_open_uploads_count_against_the_quota(start_daemon, write):
    config = write("c.toml", "[limits]\nmax_workspace_bytes = 2_000_000\n")
    with Raw(start_daemon("--allow-upload", "--config", config).url) as raw:
        handle = begin(raw, bytes(1_500_000))
        error, _ = raw.call("tw.upload_begin", "g", {"files": [entry(bytes(600_000))]})
        assert error["attributes"] == {"setting": "max_workspace_bytes", "limit": 2_000_000}
        raw.call("tw.transfer_end", handle)
        forgotten = begin(raw, bytes(1_500_000), "g")
        assert begin(raw, bytes(1_500_000), "g")
        assert "it has ended" in raw.call("tw.upload_commit", forgotten)[0]["message"]


def test_long_disk_work_holds_up_no_call_bounds_its_queue_and_can_be_cancelled(
    start_daemon, write, tmp_path
):
    config = write("c.toml", "[limits]\nmax_queued_bytes = 100_000\n")
    daemon = start_daemon("--allow-upload", "--config", config, "--state-dir", tmp_path / "state")
    with Raw(daemon.url) as raw:
        raw.call("tw.listdir")
        [folder] = tmp_path.glob("state/tmp/*/private-*")
        with open(folder / "sparse", "wb") as file:
            file.truncate(1 << 40)
        summing = raw.request("tw.download_begin", "sparse")
        waiting = [raw.request("tw.listdir") for _ in range(200)]
        error, _ = raw.answer(waiting[-1])
        assert (error["kind"], error["attributes"]["setting"]) == (
            "tracewire.Overloaded",
            "max_queued_bytes",
        )
        assert raw.call("tw.ping") == (None, "pong")
        raw.send(2, "tw.cancel", [summing])
        assert raw.answer(summing)[0]["kind"] == "tracewire.Cancelled"
        assert raw.answer(waiting[0])[1][0]["size"] == 1 << 40


def test_info_needs_no_upload_and_describes_this_machine(start_daemon):
    with Raw(start_daemon("--name", "rig", env={**os.environ, "CXX": "cc -O1"}).url) as raw:
        assert "--allow-upload" in raw.call("tw.listdir")[0]["message"]
        info = raw.call("tw.info")[1]
        assert info["software"] == raw.hello["software"]
    assert (info["host"], info["architecture"]) == ("rig", board_machine())
    assert (info["kernel"], info["compiler"]) == (platform.release(), shutil.which("cc"))
    assert info["system"] == platform.freedesktop_os_release()["PRETTY_NAME"]
    assert info["cores"] == len(os.sched_getaffinity(0))
    assert info["memory"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 0 < info["memory_available"] < info["memory"]
    assert re.fullmatch(r"3\.\d+\.\d+", info["python"])
    assert info["cpu"]
