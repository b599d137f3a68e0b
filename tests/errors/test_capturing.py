"""Whatever is raised, its frame is made of plain values and fits the protocol's limits."""

import collections
import enum
import sys

import numpy as np
import pytest
from likeness import capture, caught, crossed, failing, printed, size

import tracewire

FRAME_LIMIT = 4 * 2**20


def test_what_is_no_value_travels_as_its_repr():
    point = collections.namedtuple("Point", "x y")(1, 2)
    loop = []
    loop.append(loop)
    code = enum.IntEnum("Code", "BUSY").BUSY
    args = (point, collections.Counter("aa"), bytearray(b"x"), code, np.int8(3), np.float32(0.5))
    sent = capture(ValueError(*args, {1}, 2**64, 1j, KeyError(1), loop))["args"]
    assert repr(sent[:6]) == "[(1, 2), {'a': 2}, b'x', 1, 3, 0.5]"
    assert sent[6:10] == ["{1}", "18446744073709551616", "1j", "KeyError(1)"]
    assert sent[10][0].startswith("[[[")


def test_an_integer_too_long_to_print_costs_only_itself():
    frame = capture(KeyError("key", 10**5000))
    assert frame["args"] == ["key", "<int object: repr() raised ValueError>"]


def test_large_values_are_cut_and_say_so():
    error = ValueError("text")
    error.samples, error.image, error.table = list(range(10**5)), bytes(10**7), set(range(10**5))
    frame = capture(error)
    found = frame["attributes"]
    assert found["samples"][-2:] == [9999, "[... 90000 items cut ...]"]
    assert len(found["image"]) == 256 * 1024
    assert found["table"].endswith("...<cut>")
    assert frame["cut"] == [f"the attribute {name} was cut to fit" for name in ("samples", "image")]


def test_huge_outer_errors_do_not_crowd_out_the_root_cause():
    error = caught(failing.carets)
    for _ in range(40):
        error, error.__cause__ = ValueError("𝄞" * 300_000), error
    frame = capture(error)
    assert size(frame) <= FRAME_LIMIT
    while "cause" in frame:
        assert "the message was cut to fit" in frame["cut"]
        frame = frame["cause"]
    assert (frame["kind"], frame["traceback"][-1]["function"]) == ("KeyError", "carets")


def test_a_huge_group_keeps_its_first_members_and_its_cause():
    group = ExceptionGroup("many", [caught(failing.carets) for _ in range(5000)])
    group.__cause__ = OSError("root")
    frame = capture(group)
    assert size(frame) <= FRAME_LIMIT
    assert (len(frame["members"]), frame["cause"]["message"]) == (999, "root")
    assert frame["cut"] == ["4001 of its 5000 members were left out"]


def test_a_chain_of_causes_that_are_also_contexts_is_sent_once():
    def fail(depth):
        try:
            fail(depth - 1) if depth else {}["root"]
        except Exception as error:
            raise ValueError(depth) from error

    error = crossed(caught(fail, 150))
    while error.__cause__:
        assert error.__cause__ is error.__context__
        error = error.__cause__
    assert repr(error) == "KeyError('root')"


def test_capturing_with_little_stack_left_still_names_the_error():
    error = KeyError("root")
    for number in range(60):
        error, error.__cause__ = ValueError(number), error

    def near_the_limit():
        try:
            frame = near_the_limit()
        except RecursionError:
            return 12
        if isinstance(frame, int):
            return frame - 1 or capture(error)
        return frame

    frame = near_the_limit()
    assert (frame["kind"], frame["message"]) == ("ValueError", "59")
    assert "left out" in str(frame)


def test_odd_notes_and_broken_properties_cost_nothing_else():
    class Odd(Exception):
        broken = property(lambda self: sys.exit())
        working = property(lambda self: 1)

    error = Odd("text")
    error.__notes__ = ["note", 5]
    frame = capture(error)
    assert (frame["notes"], frame["attributes"]) == (["note", "5"], {"working": 1})


def test_an_attribute_error_does_not_send_its_object():
    error = crossed(caught(getattr, sys, "splt"))
    assert (error.name, error.obj) == ("splt", None)
    assert "split" not in printed(error)


def test_each_error_has_its_own_id_and_our_frames_are_left_out():
    error = caught(tracewire.error_class, "")
    first, second = capture(error), capture(error)
    assert first["id"] != second["id"]
    assert [frame["function"] for frame in first["traceback"]] == ["caught"]


def test_a_reloaded_file_shows_its_new_source(write):
    for source in ("1 / 0", "10 // 0"):
        path = write("handler.py", source)
        frame = capture(caught(exec, compile(source, str(path), "exec")))
        assert frame["traceback"][-1]["source"] == source


def locals_of(**variables):
    error = caught(exec, "1 / 0", {}, variables)
    return capture(error, detail="locals")["traceback"][-1]["locals"]


def test_locals_are_bounded():
    found = locals_of(small=[1, ("a",)], big=b"x" * 10**7, **{f"v{n}": n for n in range(200)})
    assert found["small"] == "[1, ('a',)]"
    assert found["big"] == "b'" + "x" * 198 + "...<cut>"
    assert found["..."] == "<102 more variables cut>"


@pytest.mark.parametrize(
    "variables",
    [
        {"password": "hunter2"},
        {"AWS_SECRET": "hunter2"},
        {"apiKey": "hunter2"},
        {"db_pass": "hunter2"},
        {"config": {"port": 1, "db": {"token": "it's hunter2"}}},
        {"headers": {"Authorization": "Bearer hunter2"}},
        {"headers": [("Authorization", "Bearer hunter2"), (b"cookie", b"hunter2")]},
        {"command": ["mysql", "--password", "hunter2"]},
        {"options": {"auth": ("me", "hunter2")}},
        {"record": collections.namedtuple("Login", "user password")("me", "hunter2" * 500)},
        {"url": "postgres://me:hunter2@db/x"},
    ],
)
def test_secrets_in_locals_are_hidden(variables):
    (shown,) = locals_of(**variables).values()
    assert "hunter2" not in shown
    assert "<hidden>" in shown


def test_ordinary_names_are_not_hidden():
    names = ["key", "keys", "author", "passed", "tokenizer", "monkey"]
    assert locals_of(**dict.fromkeys(names, 1)) == dict.fromkeys(names, "1")
