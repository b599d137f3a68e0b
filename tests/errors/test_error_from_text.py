"""`error_from_text`, on what real interpreters print."""

import random
import re

import pytest
import pythons
from likeness import capture, caught, failing, printed

from tracewire import RemoteError, error_class, error_from_text
from tracewire._errors import render

SIMPLE = printed(caught(failing.explicit_cause))
SERVER = """
    class ModelError(Exception):
        pass

    def load(depth):
        return load(depth - 1) if depth else open(
            "/no/such/weights"
        )

    try:
        load(10)
    except OSError as error:
        raise ModelError("cannot load\\n  the model") from error
"""


def plain(text):
    """Without hosts and carets, whose kind a parsed frame does not record."""
    return re.sub(r"(?m)^[ |]*[~^]+\n", "", re.sub(r'@remote(#\d+)?"', '"', text))


@pytest.mark.parametrize(
    "name",
    [
        "carets",
        "explicit_cause",
        "while_handling",
        "notes",
        "group",
        "own_group",
        "cycle",
        "control_flow_deeper_in_a_chain",
        "syntax",
        "bad_json",
        "empty_message",
        "nested_class",
    ],
)
def test_a_parsed_error_prints_as_the_text_it_came_from(name):
    local = caught(failing.run, name)
    parsed = error_from_text(printed(local))
    assert isinstance(parsed, type(local))
    assert plain(printed(parsed)) == plain(printed(local))


def test_carets_and_arguments_are_recovered():
    local = caught(failing.carets)
    parsed = error_from_text(printed(local))
    assert parsed.args == ("ü",)
    assert printed(parsed).split("\n")[-4:] == printed(local).split("\n")[-4:]


@pytest.mark.parametrize(
    "version",
    [None, *(pytest.param(v, marks=pytest.mark.other_pythons) for v in ("3.9", "3.13"))],
)
def test_the_output_of_a_failed_program(write, version):
    stderr = pythons.run(version, write("server.py", SERVER), packages=()).stderr
    error = error_from_text(stderr.encode())
    assert isinstance(error, error_class("ModelError"))
    assert str(error) == "cannot load\n  the model"
    cause = error.__cause__
    assert isinstance(cause, FileNotFoundError)
    assert (cause.errno, cause.filename) == (2, "/no/such/weights")
    assert sum(1 + frame.get("repeat", 0) for frame in cause.traceback) == 12


@pytest.mark.parametrize(
    "text",
    [
        SIMPLE.replace("\n", "\r\n"),
        SIMPLE.replace("ValueError:", "\x1b[1;35mValueError\x1b[0m:"),
        "".join(f"ERROR 12:00:{n:02} [engine] {s}\n" for n, s in enumerate(SIMPLE.splitlines())),
        "".join(f"web_1 | {line}".rstrip() + "\n" for line in SIMPLE.splitlines()),
    ],
    ids=["crlf", "colour", "log prefix", "stripped prefix"],
)
def test_what_logs_do_to_a_traceback_is_undone(text):
    assert plain(printed(error_from_text(text))) == plain(SIMPLE)


@pytest.mark.parametrize(
    "before", ["starting\nloaded 3 models\n", "status 500: ", printed(caught(failing.carets))]
)
def test_what_precedes_the_last_traceback_is_kept_as_a_note(before):
    error = error_from_text(before + SIMPLE)
    assert (error.kind, str(error), error.__cause__.kind) == (
        "ValueError",
        "no calibration",
        "KeyError",
    )
    assert error.__notes__ == [before.strip()]


def test_errors_ignored_at_exit_do_not_replace_the_one_that_ended_the_program(write):
    script = """
        import atexit

        class Session:
            def __del__(self):
                self.handle.close()

        session = Session()
        atexit.register(lambda: 1 / 0)
        {}["weights"]
    """
    stderr = pythons.run(None, write("late.py", script), packages=()).stderr
    error = error_from_text(stderr)
    assert (error.kind, error.args) == ("KeyError", ("weights",))
    (note,) = error.__notes__
    assert "ZeroDivisionError" in note
    assert "AttributeError" in note
    assert error_from_text(note).kind == "AttributeError"


def test_parsed_frames_are_not_said_to_be_on_another_host():
    raised = caught(failing.throw, error_from_text(SIMPLE))
    assert "  --> in another program\n" in render(capture(raised))


def test_a_script_that_does_not_compile(write):
    stderr = pythons.run(None, write("bad.py", "x = (2 +* 3)\n"), packages=()).stderr
    error = error_from_text(stderr)
    assert isinstance(error, SyntaxError)
    assert (error.lineno, error.offset, error.text) == (1, 9, "x = (2 +* 3)\n")


def test_the_form_that_pybind11_prints():
    error = error_from_text(
        "Failed to process the request, message: ValueError: bad shape\n\nAt:\n"
        "  /models/m/1/model.py(12): check\n  /models/m/1/model.py(42): execute\n"
    )
    assert isinstance(error, ValueError)
    assert str(error) == "bad shape"
    assert [(f["function"], f["line"]) for f in error.traceback] == [("execute", 42), ("check", 12)]
    assert error.__notes__ == ["Failed to process the request, message:"]


@pytest.mark.parametrize(
    "text",
    ["", "502 Bad Gateway\r\n", "Error: no", SIMPLE[: SIMPLE.index("KeyError")], "At:\n  a(1): b"],
)
def test_other_text_is_kept_whole(text):
    error = error_from_text(text)
    assert (type(error), str(error)) == (RemoteError, text)


def test_a_programs_exit_does_not_end_this_one():
    error = error_from_text(printed(caught(failing.throw, KeyboardInterrupt())))
    assert (type(error), error.kind) == (RemoteError, "KeyboardInterrupt")


def test_shuffled_lines_always_give_an_error_with_a_kind():
    rng = random.Random(1)
    lines = "".join(printed(caught(failing.run, n)) for n in ("group", "syntax")).splitlines()
    for _ in range(400):
        kept = [line[rng.choice([0] * 20 + [2, 4]) :] for line in lines if rng.random() < 0.9]
        start = rng.randrange(len(kept))
        error = error_from_text("\n".join(kept[start:] + kept[: rng.randrange(start + 1)]))
        assert error.kind in printed(error) or isinstance(error, SyntaxError)


def test_what_is_no_text_is_refused():
    with pytest.raises(TypeError, match="expected str or bytes, got NoneType"):
        error_from_text(None)
