"""The text that the command prints for an error frame."""

import re

from likeness import capture, caught, failing

from tracewire._errors import printable, render, render_stack

ACROSS = {
    "kind": "ValueError",
    "message": "no such channel",
    "id": "5f2c",
    "notes": ["while polling"],
    "traceback": [
        {
            "file": "gate.py",
            "line": 4,
            "function": "poll",
            "host": "gate",
            "call": "gate.poll",
            "source": '    x = "日本" + read(9)',
            "column": 19,
            "end_column": 26,
            "locals": {"channel": "9"},
        },
    ],
    "cause": {
        "kind": "std::out_of_range",
        "message": "",
        "cut": ["the message was cut to fit"],
        "traceback": [
            {"file": "k.cpp", "line": 9, "function": "at()", "host": "npu", "call": "k.at"},
            {
                "file": "",
                "line": 0,
                "function": "",
                "host": "npu",
                "call": "k.at",
                "module": "/lib/libnpu.so",
                "offset": 0x1A2B,
                "build_id": "ab12",
                "skipped": 7,
                "repeat": 3,
            },
        ],
    },
}


def test_chains_hops_locals_and_native_frames():
    assert render(ACROSS).split("\n") == [
        "Traceback (most recent call last):",
        "  --> k.at on npu",
        '  File "k.cpp", line 9, in at()',
        "  [7 frames left out]",
        "  Module /lib/libnpu.so+0x1a2b, in ?? (build id ab12)",
        "  [Previous line repeated 3 more times]",
        "std::out_of_range",
        "[tracewire: the message was cut to fit]",
        "",
        "The above exception was the direct cause of the following exception:",
        "",
        "Traceback (most recent call last):",
        "  --> gate.poll on gate",
        '  File "gate.py", line 4, in poll',
        '    x = "日本" + read(9)',
        "                 ^^^^^^^",
        "      channel = 9",
        "ValueError: no such channel",
        "while polling",
        "(error id 5f2c)",
    ]


def test_groups_nest_and_each_error_is_shown_once():
    shared = KeyError("shared")
    group = ExceptionGroup("outer", [ExceptionGroup("inner", [shared]), shared])
    shared.__context__ = group
    assert render(capture(group)).split("\n")[:-1] == [
        "ExceptionGroup: outer (2 sub-exceptions)",
        "+---- 1 of 2 ----",
        "| ExceptionGroup: inner (1 sub-exception)",
        "| +---- 1 of 1 ----",
        "| | KeyError: 'shared'",
        "| +----",
        "+---- 2 of 2 ----",
        "| KeyError: 'shared'",
        "| [shown in full elsewhere]",
        "+----",
    ]


def test_a_context_is_shown_unless_suppressed():
    assert "During handling of the above" in render(capture(caught(failing.while_handling)))
    assert "KeyError" not in render(capture(caught(failing.suppressed_context)))


def test_a_syntax_error_points_at_its_text():
    shown = '  File "settings.py", line 2\n    y = (2 +* 3)\n            ^\nSyntaxError: invalid'
    assert shown in render(capture(caught(failing.syntax)))


def test_colour_adds_nothing_but_colour():
    colored = render(ACROSS, color=True)
    assert "\x1b[1;31mValueError\x1b[0m: no such channel" in colored
    assert re.sub(r"\x1b\[[\d;]+m", "", colored) == render(ACROSS)


def test_a_stack_renders_alone():
    assert render_stack(ACROSS["cause"]["traceback"][:1]) == (
        '  --> k.at on npu\n  File "k.cpp", line 9, in at()'
    )
    assert render_stack(None) == ""


def test_control_characters_from_a_peer_are_escaped():
    text = "\x1b]0;title\x07\r\x9b\u202e\udc80"
    frame = dict.fromkeys(["file", "function", "host", "call", "source"], text)
    error = dict.fromkeys(["kind", "message", "id"], text)
    error.update(notes=[text], cut=[text], traceback=[{**frame, "locals": {text: text}}])
    assert render(error).count(r"\x1b]0;title\x07\r\x9b\u202e\udc80") == 12
    assert printable("é\tstays\n") == "é\tstays\n"


def test_a_name_cannot_forge_a_line():
    assert render_stack([{"file": "a\nb", "function": "c\nd"}]) == r'  File "a\nb", in c\nd'
