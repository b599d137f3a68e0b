"""Objects that stay in a native worker, and arguments that a native function changes."""

import time

import msgpack
import numpy
import pytest
from harness import PATIENCE, Daemon, plugin
from raw import Raw

import tracewire
from tracewire import inout


@pytest.fixture(scope="module")
def daemon():
    with Daemon("--plugin", plugin("tooling"), "--allow-upload") as running:
        yield running


@pytest.fixture
def board(daemon):
    with tracewire.connect(daemon.url) as connected:
        wait_for_living(connected, 0)
        yield connected


def wait_for_living(board, count):
    end = time.monotonic() + PATIENCE
    while (living := board.call("tooling.living")) != count and time.monotonic() < end:
        time.sleep(0.005)
    assert living == count


def test_an_object_stays_and_is_freed_with_its_ref(board):
    first, second = board.submit("tooling.counter", 10), board.submit("tooling.constant")
    assert board.call("tooling.bump", first) == 11
    assert board.call("tooling.bump", inout(first)) == 12
    assert board.call("tooling.total", [first, second]) == 19
    del first
    wait_for_living(board, 1)


def test_objects_are_freed_when_their_client_leaves(board, daemon):
    with tracewire.connect(daemon.url) as other:
        kept = other.submit("tooling.counter", 1)
        kept.wait()
        assert board.call("tooling.living") == 1
    wait_for_living(board, 0)


def test_an_object_that_cannot_be_kept_is_refused_and_freed(board):
    with pytest.raises(tracewire.ReturnError, match=r"type tooling::Counter; .* submit\(\)"):
        board.call("tooling.counter", 1)
    with pytest.raises(tracewire.ReturnError, match=r"result\[1\]: cannot send a string"):
        board.submit("tooling.half_sendable").wait()
    wait_for_living(board, 0)


def test_an_object_of_the_wrong_type_is_refused(board):
    expected = "argument 1 .*: expected an object of the type tooling::Counter, got "
    with pytest.raises(tracewire.ArgumentError, match=expected + "an object .* tooling::Other"):
        board.call("tooling.bump", board.submit("tooling.other"))
    with pytest.raises(tracewire.ArgumentError, match=expected + "int 3"):
        board.call("tooling.bump", 3)
    with pytest.raises(tracewire.ArgumentError, match="argument 1 .*tooling::Counter is const"):
        board.call("tooling.bump", board.submit("tooling.constant"))


def test_an_object_of_an_earlier_load_is_refused(board):
    board.load_module(board.upload(plugin("tooling"), "again.so"))
    counter = board.submit("again.counter", 1)
    assert board.call("again.bump", counter) == 2
    board.load_module("again.so")
    with pytest.raises(tracewire.ArgumentError, match="again.bump: .* an earlier load of this"):
        board.call("again.bump", counter)


def test_a_handle_reaches_no_other_clients_object(board, daemon):
    counter = board.submit("tooling.counter", 1)
    counter.wait()
    with Raw(daemon.url) as raw:
        for handle in range(50):
            made_up = msgpack.ExtType(100, handle.to_bytes(8, "little") + b"tooling::Counter")
            error, _ = raw.call("tooling.bump", made_up)
            assert "keeps no such object for this client" in error["message"]
    assert board.call("tooling.bump", counter) == 2


def test_a_reference_parameter_changes_its_ref_only_if_marked(board):
    numbers = board.put([1])
    board.submit("tooling.append", 2, inout(numbers))
    board.submit("tooling.append", 3, numbers)
    assert numbers.result() == [1, 2]


def test_a_part_of_an_argument_and_a_keyword_are_changed(board):
    part, number = board.put([5]), board.put(41)
    lists = {"z": inout(part), "doomed": [], "a": [1]}
    assert board.call("tooling.grow", lists, other=0, count=inout(number)) == 2
    assert (part.result(), number.result()) == ([5, 0], 42)
    with pytest.raises(tracewire.ReturnError, match="argument 1: the function removed a part"):
        board.call("tooling.grow", {"doomed": inout(part)})


def test_a_tensor_is_changed_in_place(board):
    tensor = board.put(numpy.zeros((300, 300), numpy.float32))
    board.submit("tooling.fill", inout(tensor), 2.0)
    board.submit("tooling.fill", tensor, 3.0)
    assert (numpy.asarray(tensor.result()) == 2).all()


def test_a_streams_ref_is_its_list(board):
    assert board.submit("tooling.two").result() == [1, 2]
