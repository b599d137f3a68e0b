"""Who can reach a workspace: its token's holders, and the modules that run in it."""

import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import TRACEWIRED, Daemon
from shipping_support import make_tree, tree_of

import tracewire

COPIER = """
import os
def copy(source, target):
    with open(source) as given, open(target, "w") as made:
        made.write(given.read())
    return os.getuid()
"""


def add_token(name, state):
    command = [TRACEWIRED, "token", "add", name, "--role", "deploy", "--state-dir", state]
    return subprocess.check_output(command, text=True).strip()


def test_each_token_has_workspaces_of_its_own(start_daemon, tmp_path):
    state = tmp_path / "state"
    tokens = [add_token(name, state) for name in ("ann@lab", "bob")]
    url = start_daemon("--allow-upload", "--state-dir", state).url
    ann, bob = (tracewire.connect(url, token=token, workspace="w") for token in tokens)
    with ann, bob:
        ann.upload(make_tree(tmp_path / "f", b"1"))
        assert (ann.listdir(), bob.listdir()) == (["f"], [])
    owners = {"token-ann%40lab": {"w": {"f": b"1"}}, "token-bob": {"w": {}}}
    assert tree_of(state / "workspaces") == owners
    assert stat.S_IMODE((state / "workspaces" / "token-bob" / "w").stat().st_mode) == 0o700


def test_a_module_works_in_the_workspace_and_is_not_loaded_through_a_link(
    board, on_board, tmp_path
):
    module = board.load_module(board.upload(make_tree(tmp_path / "copier.py", COPIER)))
    module.copy(board.upload(make_tree(tmp_path / "in", b"1")), "out")
    board.download("out", tmp_path)
    assert tree_of(tmp_path / "out") == b"1"
    (on_board / "link.py").symlink_to(tmp_path / "copier.py")
    for name in "link.py", "../copier.py", str(tmp_path / "copier.py"):
        with pytest.raises(PermissionError, match="outside the workspace"):
            board.load_module(name)


@pytest.mark.namespaces
def test_modules_of_another_user_reach_their_files_but_no_token(write, tmp_path):
    config = write("c.toml", '[modules]\nuser = "nobody"\n')
    copier = make_tree(tmp_path / "copier.py", COPIER)
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users.
        Path(folder).chmod(0o755)
        state = Path(folder, "state")
        token = add_token("ann", state)
        with Daemon(
            "--allow-upload", "--state-dir", state, "--config", config, umask=0o77
        ) as daemon:
            for workspace in None, "w":
                with tracewire.connect(daemon.url, token=token, workspace=workspace) as board:
                    module = board.load_module(board.upload(copier, "d/copier.py"))
                    assert module.copy("d/copier.py", "d/out") == 65534
                    assert board.listdir("d") == ["copier.py", "out"]
                    board.deploy(copier, "service")
                    with pytest.raises(PermissionError, match="tokens"):
                        board.service.copy(str(state / "tokens"), "/dev/null")
