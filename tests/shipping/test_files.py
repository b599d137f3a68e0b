"""upload, download, listdir and remove, in the blocking, the asyncio and the C++ client."""

import errno
import os
import signal

import pytest
from shipping_support import LARGE, files_below, make_tree, tree_of
from watching import until

import tracewire

TREE = {"a.bin": LARGE, "empty": b"", "hollow": {}, "sub": {"é b.txt": b"b", "deep": {"c": b"c"}}}


def test_a_file_goes_under_its_base_name_and_comes_back(client, tmp_path):
    local = make_tree(tmp_path / "from" / "data.bin", LARGE)
    assert client.upload(local) == "data.bin"
    assert client.upload(local, "./x//y.bin") == "x/y.bin"
    assert client.upload(local, "x/") == "x/data.bin"
    assert client.listdir() == ["data.bin", "x"]
    assert client.listdir("x") == ["data.bin", "y.bin"]

    back = make_tree(tmp_path / "back", {"old": b"old"})
    client.download("data.bin", back / "old")
    client.download("x/y.bin", back)
    assert tree_of(back) == {"old": LARGE, "y.bin": LARGE}

    client.remove("x")
    client.remove("data.bin")
    assert client.listdir() == []


def test_a_folder_keeps_its_shape_and_what_may_be_executed(client, tmp_path):
    local = make_tree(tmp_path / "pkg", TREE)
    (local / "empty").chmod(0o755)
    assert client.upload(f"{local}/") == "pkg"
    client.download("pkg", tmp_path / "copy")
    client.download("pkg", f"{make_tree(tmp_path / 'place', {})}/")
    assert tree_of(tmp_path / "copy") == TREE
    assert tree_of(tmp_path / "place") == {"pkg": TREE}
    assert os.access(tmp_path / "copy" / "empty", os.X_OK)
    assert not os.access(tmp_path / "copy" / "a.bin", os.X_OK)


def test_an_upload_replaces_a_folder_and_a_download_fills_one_in(client, tmp_path, on_board):
    client.upload(make_tree(tmp_path / "one", {"kept": b"1", "changed": b"1", "gone": b"1"}), "d")
    kept = (on_board / "d" / "kept").stat().st_ino
    client.upload(make_tree(tmp_path / "two", {"kept": b"1", "changed": b"2"}), "d")
    assert tree_of(on_board) == {"d": {"kept": b"1", "changed": b"2"}}
    assert (on_board / "d" / "kept").stat().st_ino == kept

    kept = (tmp_path / "one" / "kept").stat().st_ino
    (tmp_path / "one" / "changed").chmod(0o600)
    client.download("d", tmp_path / "one")
    assert tree_of(tmp_path / "one") == {"kept": b"1", "changed": b"2", "gone": b"1"}
    assert (tmp_path / "one" / "kept").stat().st_ino == kept
    assert (tmp_path / "one" / "changed").stat().st_mode & 0o777 == 0o600


def test_what_is_unchanged_is_not_sent_again(client, board, tmp_path, on_board):
    def calls_of_an_upload():
        before = board.call("tw.status")["calls"]
        client.upload(local)
        return board.call("tw.status")["calls"] - before - 1

    local = make_tree(tmp_path / "pkg", {"a": LARGE, "b": b"1"})
    client.listdir()
    assert calls_of_an_upload() == 2 + 6
    assert calls_of_an_upload() == 2
    (local / "a").chmod(0o755)
    assert calls_of_an_upload() == 2
    assert os.access(on_board / "pkg" / "a", os.X_OK)
    (on_board / "pkg" / "b").write_bytes(b"2")
    assert calls_of_an_upload() == 2 + 1
    assert tree_of(on_board / "pkg") == tree_of(local)


def test_a_missing_or_mistaken_name_is_the_natural_error(client, tmp_path):
    client.upload(make_tree(tmp_path / "d", {"f": b"f"}))
    for attempt in (
        client.remove,
        client.listdir,
        lambda name: client.download(name, tmp_path / "x"),
    ):
        with pytest.raises(FileNotFoundError, match="No such file or directory: 'd/nope'"):
            attempt("d/nope")
    with pytest.raises(FileNotFoundError, match="absent.txt"):
        client.upload(tmp_path / "absent.txt")
    with pytest.raises(FileNotFoundError, match="absent/f"):
        client.download("d/f", tmp_path / "absent" / "f")
    with pytest.raises(IsADirectoryError, match="'d'"):
        client.upload(tmp_path / "d" / "f", "d")
    with pytest.raises(NotADirectoryError, match="'d/f'"):
        client.upload(tmp_path / "d", "d/f")
    with pytest.raises(NotADirectoryError, match="'d/f'"):
        client.listdir("d/f")
    with pytest.raises(NotADirectoryError, match="d/f"):
        client.download("d", tmp_path / "d" / "f")
    with pytest.raises(tracewire.ArgumentError, match="the workspace itself"):
        client.remove(".")
    with pytest.raises(OSError, match="too long"):
        client.upload(tmp_path / "d", "n" * 256)
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="either a regular file nor a folder"):
        client.download("d/f", tmp_path / "fifo")
    assert sorted(os.listdir(tmp_path)) == ["d", "fifo"]


def test_the_error_has_errno_and_filename(board):
    with pytest.raises(FileNotFoundError) as caught:
        board.remove("nope")
    assert isinstance(caught.value, tracewire.RemoteError)
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, "nope")


def test_no_name_or_link_reaches_outside(client, tmp_path, on_board):
    outside = make_tree(tmp_path / "outside", {"secret": b"secret"})
    local = make_tree(tmp_path / "f", b"f")
    client.upload(local, "d/f")
    (on_board / "link").symlink_to(outside)
    (on_board / "d" / "leak").symlink_to(outside / "secret")
    for name in ("../f", "d/../../f", f"{outside}/secret", "link/secret", "link/new/f", "d/leak"):
        with pytest.raises(PermissionError, match="outside the workspace"):
            client.upload(local, name)
        with pytest.raises(PermissionError, match="outside the workspace"):
            client.download(name, tmp_path / "got")
    for attempt, name in [
        (client.listdir, "link"),
        (client.listdir, ".."),
        (client.remove, "link/secret"),
    ]:
        with pytest.raises(PermissionError, match="outside the workspace"):
            attempt(name)
    with pytest.raises(PermissionError, match="'d/leak'"):
        client.download("d", tmp_path / "got")
    os.mkfifo(on_board / "fifo")
    with pytest.raises(OSError, match="Neither a regular file nor a folder: 'fifo'"):
        client.download("fifo", tmp_path / "got")
    for name in ("link", "d", "fifo"):
        client.remove(name)
    assert tree_of(tmp_path) == {"f": b"f", "outside": {"secret": b"secret"}}


def test_a_local_link_counts_only_within_its_folder(client, tmp_path, on_board):
    local = make_tree(tmp_path / "pkg", {"lib.so.1": b"so"})
    (local / "lib.so").symlink_to("lib.so.1")
    client.upload(local)
    assert tree_of(on_board / "pkg") == {"lib.so": b"so", "lib.so.1": b"so"}
    with pytest.raises(PermissionError, match="link is in the way"):
        client.download("pkg", local)
    (local / "out").symlink_to(make_tree(tmp_path / "pkg-secret", b"secret"))
    with pytest.raises(PermissionError, match="link leads outside the folder"):
        client.upload(local)
    (local / "out").unlink()
    (local / "loop").symlink_to(".")
    with pytest.raises(OSError, match="link leads to a folder that it is in"):
        client.upload(local)


def test_a_private_workspace_is_unseen_and_ends_with_its_connection(connect, url, state, tmp_path):
    with connect(url) as one, connect(url) as other:
        one.upload(make_tree(tmp_path / "mine.txt", b"1"))
        assert other.listdir() == []
        assert "mine.txt" in files_below(state)
    until(lambda: "mine.txt" not in files_below(state))


def test_a_file_that_went_with_a_connection_says_so(connect, start_daemon, tmp_path):
    place = [f"unix://{tmp_path}/s"]
    daemon = start_daemon("--allow-upload", listen=place)
    with connect(daemon.url) as client:
        client.upload(make_tree(tmp_path / "f", b"1"))
        daemon.stop()
        start_daemon("--allow-upload", listen=place)
        with pytest.raises(FileNotFoundError, match="lost with"):
            client.download("f", tmp_path / "g")


def test_a_named_workspace_outlives_the_daemon_only_with_a_state_folder(start_daemon, tmp_path):
    scratch = make_tree(tmp_path / "tmp", {})
    local = make_tree(tmp_path / "f", b"1")
    for flags, lasting in ([], []), (["--state-dir", tmp_path / "state"], ["f"]):
        for ending in signal.SIGTERM, signal.SIGKILL:
            options = {"env": {**os.environ, "TMPDIR": str(scratch)}}
            daemon = start_daemon("--allow-upload", *flags, **options)
            with tracewire.connect(daemon.url, workspace="w") as board:
                board.upload(local)
            with start_daemon("--allow-upload", **options):  # It sweeps, but not what is in use.
                pass
            with tracewire.connect(daemon.url, workspace="w") as board:
                assert board.listdir() == ["f"]
            daemon.process.send_signal(ending)
            daemon.process.wait()
            with start_daemon("--allow-upload", *flags, **options) as daemon:
                until(lambda: not [*scratch.iterdir(), *tmp_path.glob("state/tmp/*")])
                with tracewire.connect(daemon.url, workspace="w") as board:
                    assert board.listdir() == lasting


@pytest.mark.parametrize("name", ["..", "a/b", ".hidden", "x" * 129])
def test_a_bad_workspace_name_is_refused(url, name):
    with pytest.raises(tracewire.ArgumentError, match="cannot name a workspace"):
        tracewire.connect(url, workspace=name)


def test_a_quota_refuses_at_once_and_counts_what_is_replaced(
    connect, start_daemon, write, tmp_path
):
    config = write("c.toml", "[limits]\nmax_workspace_bytes = 2_000_000\n")
    with connect(start_daemon("--allow-upload", "--config", config).url) as client:
        client.upload(make_tree(tmp_path / "f", LARGE))
        client.upload(make_tree(tmp_path / "f", LARGE[::-1]))
        with pytest.raises(tracewire.LimitExceeded, match=r"'g'.*2000000 \(max_workspace_bytes\)"):
            client.upload(tmp_path / "f", "g")
        assert client.listdir() == ["f"]
        client.remove("f")
        assert client.upload(tmp_path / "f", "g") == "g"


def test_transfers_keep_to_a_small_daemons_limits(connect, start_daemon, write, tmp_path):
    config = write("c.toml", "[limits]\nmax_calls_in_flight = 2\nmax_queued_bytes = 100_000\n")
    with connect(start_daemon("--allow-upload", "--config", config).url) as client:
        client.download(client.upload(make_tree(tmp_path / "pkg", TREE)), tmp_path / "copy")
    assert tree_of(tmp_path / "copy") == TREE
