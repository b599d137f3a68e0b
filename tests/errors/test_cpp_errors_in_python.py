"""C++ exceptions as a Python caller sees them, and Python ones that pass through C++."""

import errno
import traceback

import pytest
from harness import HANDLERS, Daemon, plugin
from likeness import assert_alike, caught, failing, printed, raised_by

import tracewire
from tracewire import error_class


@pytest.fixture(scope="module")
def board():
    files = ["--python", HANDLERS / "failing.py", "--python", HANDLERS / "relaying.py"]
    with (
        Daemon(*files, "--plugin", plugin("throwing"), "--name", "npu") as daemon,
        tracewire.connect(daemon.url) as board,
    ):
        yield board


@pytest.mark.parametrize(
    ("how", "kind", "natural"),
    [
        ("out_of_range", "std::out_of_range", IndexError),
        ("invalid_argument", "std::invalid_argument", ValueError),
        ("bad_alloc", "std::bad_alloc", MemoryError),
        ("system_error", "std::system_error", OSError),
        ("custom", "npu::Stall", IndexError),
    ],
)
def test_a_cpp_exception_is_caught_by_its_natural_class_and_its_cpp_names(
    board, how, kind, natural
):
    with pytest.raises(natural) as raised:
        board.call("throwing.fail", how)
    error = raised.value
    assert isinstance(error, error_class(kind))
    assert isinstance(error, error_class("std::exception"))
    assert printed(error).endswith(f"\n{kind}: {error.message}\n")
    frames = traceback.extract_tb(error.__traceback__)
    assert any("throwing.cpp@npu" in f.filename and "fail" in f.name for f in frames)


def test_a_system_error_keeps_its_code(board):
    error = caught(board.call, "throwing.fail", "system_error")
    assert (error.errno, error.code, error.category) == (errno.ENODEV, errno.ENODEV, "generic")
    assert str(error) == "open: No such device"


def test_a_nested_exception_is_the_cause(board):
    with pytest.raises(RuntimeError, match="cannot configure") as raised:
        board.call("throwing.nested")
    assert isinstance(raised.value.__cause__, ValueError)
    assert "std::invalid_argument: no such mode\n\nThe above" in printed(raised.value)


def test_a_missing_stack_is_stated(board):
    error = caught(board.call, "throwing.unrecorded")
    assert (error.kind, error.traceback) == ("npu::Stall", [])
    assert "stack" in error.__notes__[0]


def test_a_cpp_error_passes_through_python_unchanged(board):
    direct = caught(board.call, "throwing.fail", "system_error").error_frame
    passed = caught(board.call, "relaying.forward", "throwing.fail", "system_error").error_frame
    assert passed["traceback"][0]["function"] == "forward"
    assert passed["traceback"][-1] == direct["traceback"][-1]
    for frame in (direct, passed):
        del frame["id"], frame["traceback"]
    assert passed == direct


def test_a_python_error_passes_through_cpp_unchanged(board):
    for name in failing.CASES:
        remote = raised_by(board.call, "relaying.forward", "throwing.forward", "failing.run", name)
        assert_alike(raised_by(failing.run, name), remote)
        languages = [frame["language"] for frame in remote.error_frame["traceback"]]
        assert (languages[:2], languages[-1]) == (["python", "native"], "python"), name
