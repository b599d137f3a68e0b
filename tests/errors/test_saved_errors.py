"""`dump_error` and `load_error`."""

import io
import json
import traceback
from pathlib import Path

import pytest
from likeness import caught, crossed, failing

from tracewire import Skipped, dump_error, error_class, error_from_text, load_error

GOLDEN = Path(__file__).with_name("saved_v1.json")
VALUES = (
    b"\xff",
    (1, [2, ()]),
    float("nan"),
    float("-inf"),
    "\ud83d" + "\ude00",
    "\U0001f600",
    {1: 2, (3,): 4},
    {"$tuple": [1]},
    2**64 - 1,
)


def test_a_file_of_the_first_format_still_opens():
    """Never regenerate this file: every later release has to read it as it is."""
    error = load_error(GOLDEN)
    assert isinstance(error, ExceptionGroup)
    assert (error.id, error.__notes__) == ("5f2c9a1e7b3d4c60", ["during the self-test"])
    fault, native = error.exceptions
    assert isinstance(fault, error_class("sensor.BusFault"))
    assert ascii(fault.args) == ascii(VALUES)
    assert (fault.errno, error.__context__) == (5, fault)
    assert isinstance(native, IndexError)
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    assert (frame.lineno, frame.line) == (6, "return bus.read(address)")


def test_every_value_survives_in_strict_json():
    text = dump_error(ValueError(*VALUES))
    assert json.loads(text, parse_constant=pytest.fail)["version"] == 1
    assert ascii(load_error(text).args) == ascii(VALUES)


def test_paths_open_files_and_text_all_work(tmp_path):
    error, path = crossed(caught(failing.carets)), tmp_path / "error.json"
    text = dump_error(error, path)
    streams = [io.StringIO(), io.BytesIO()]
    for stream in streams:
        dump_error(error, stream)
        stream.seek(0)
    windows = text.replace("\n", "\r\n")
    encoded = [text.encode(), windows.encode("utf-8-sig"), windows.encode("utf-16")]
    for source in (path, str(path), text, *streams, *encoded):
        assert load_error(source).error_frame == error.error_frame


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is not a saved tracewire error: Expecting value"),
        ("[]", 'is not a saved tracewire error: it lacks "format"'),
        ("[" * 100_000, "is not a saved tracewire error: maximum recursion"),
        ('{"format": "tracewire-error", "version": 1}', 'it lacks "version" or "error"'),
        ('{"format": "tracewire-error", "version": 1, "error": {"$bytes": 1}}', "is not a saved"),
        ('{"format": "tracewire-error", "version": 2, "error": {}}', "version 2, .* upgrade it"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_with_the_reason(write, content, words):
    with pytest.raises(ValueError, match=f"bad.json .*{words}"):
        load_error(write("bad.json", content))


def test_wrong_arguments_are_named(tmp_path):
    with pytest.raises(TypeError, match="expected an exception first, got str"):
        dump_error("error.json", ValueError())
    with pytest.raises(TypeError, match="expected a path, an open file or JSON text, got dict"):
        load_error({})
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        load_error(tmp_path / "absent.json")


def test_a_reducer_that_calls_reduce_itself_keeps_the_record():
    error = error_from_text(
        'Traceback (most recent call last):\n  File "a.py", line 3, in f\nKeyError: 9\n'
    )
    restore, arguments = error.__reduce__()
    assert restore(*arguments).traceback == error.traceback != []
    assert Skipped("local").__reduce__() == (Skipped, ("local",))
