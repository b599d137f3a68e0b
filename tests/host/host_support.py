"""Looks at errors as the frames that travel."""

import json

import pytest

import tracewire


def failure(call, *arguments, **keywords):
    """The exception that the call raises, and its error frame without this process's frames."""
    with pytest.raises(tracewire.RemoteError) as caught:
        call(*arguments, **keywords)
    frame = json.loads(tracewire.dump_error(caught.value))["error"]
    frame["traceback"] = [
        entry for entry in frame["traceback"] if entry.get("call") or entry["language"] == "native"
    ]
    return caught.value, frame


def names(frame):
    return [entry["function"] for entry in frame.get("traceback", [])]


def sources(frame):
    return [entry.get("source", "").strip() for entry in frame["traceback"]]
