"""Frames that no honest Python handler sends: from C++, from newer peers, and from hostile ones."""

import abc
import copy
import gc
import linecache
import pickle
import random
import sys
import traceback
import types

import pytest
from likeness import capture, caught, failing, printed, size

import tracewire
from tracewire import RemoteError, _errors, error_class
from tracewire._errors import printable, rebuild, render

OWN = {
    "NoSuchFunction": LookupError,
    "ArgumentError": TypeError,
    "ReturnError": TypeError,
    "DeadlineExceeded": TimeoutError,
    "AccessDenied": PermissionError,
    **dict.fromkeys(
        ["Cancelled", "Skipped", "Crashed", "Overloaded", "LimitExceeded", "Unreachable"], Exception
    ),
}
NATIVE = {
    "kind": "std::system_error",
    "message": "open: No such device",
    "bases": ["std::runtime_error", "std::exception", "OSError"],
    "attributes": {"code": 19, "category": "generic", "errno": 19},
    "traceback": [
        {"file": "", "line": 0, "function": "f", "module": "/a.so", "offset": 16, "new": [1]},
        {"file": "a.cpp", "line": 3, "function": "g", "repeat": 2, "skipped": 5, "host": "npu"},
    ],
    "cause": {"kind": "int", "message": "42", "cut": ["no stack was recorded"]},
    "notes": ["a note"],
    "id": "0123",
    "from_the_future": {"key": (1, b"2")},
}


@pytest.fixture
def module(monkeypatch):
    module = types.ModuleType("driver")
    monkeypatch.setitem(sys.modules, "driver", module)
    return module


def error_of(kind, *bases, **more):
    return rebuild({"kind": kind, "message": "text", "bases": list(bases), **more})


@pytest.mark.parametrize("name", OWN)
def test_our_own_kinds_are_our_own_classes(name):
    cls = getattr(tracewire, name)
    for error in (cls("text"), error_of(f"tracewire.{name}", OWN[name].__name__)):
        for one in (error, pickle.loads(pickle.dumps(error))):
            assert type(one) is cls is error_class(f"tracewire.{name}")
            assert isinstance(one, OWN[name])
            assert isinstance(one, error_class(OWN[name].__name__))
            assert (one.kind, one.message, str(one)) == (f"tracewire.{name}", "text", "text")


def test_attributes_of_our_own_kinds_are_none_unless_sent():
    error = error_of("tracewire.Crashed", attributes={"signal": 11})
    assert (error.signal, error.exit_status, error.id) == (11, None, None)


def test_a_transport_error_is_only_ever_local():
    local = pickle.loads(pickle.dumps(tracewire.TransportError("lost", may_have_run=True)))
    assert (str(local), local.may_have_run, isinstance(local, RemoteError)) == ("lost", True, False)
    assert type(error_of("tracewire.TransportError", "ConnectionError")) is tracewire.Unreachable
    for error in (error_of("ConnectionError"), error_of("a.B", "tracewire.TransportError")):
        assert not isinstance(error, tracewire.TransportError)


def test_a_native_error_is_caught_by_its_cpp_and_python_bases():
    before = error_class("std::exception")
    error = rebuild(NATIVE)
    for cls in (before, error_class("std::system_error"), error_class("OSError"), OSError):
        assert isinstance(error, cls)
    assert not isinstance(error, error_class("std::logic_error"))
    assert not isinstance(OSError(), error_class("OSError"))
    assert (error.errno, error.code, error.category) == (19, 19, "generic")
    assert error.args == ("open: No such device",)
    assert "int: 42\n[tracewire: no stack was recorded]\n" in printed(error)
    assert printed(error).endswith("std::system_error: open: No such device\na note\n")


def test_error_class_refuses_what_is_no_kind():
    with pytest.raises(TypeError, match=r'expected a kind such as "sensor\.BusFault", got <class'):
        error_class(KeyError)
    with pytest.raises(ValueError, match="the kind is empty"):
        error_class("")


def test_raising_an_error_class_sends_that_kind():
    frame = capture(error_class("sensor.Bus.Fault")("text"))
    assert (frame["kind"], frame["message"]) == ("sensor.Bus.Fault", "text")


@pytest.mark.parametrize("kind", ["std::system_error", "SystemExit", "SyntaxError", "KeyError"])
def test_passing_through_changes_nothing_but_the_first_frames(kind):
    sent = {**NATIVE, "kind": kind}
    passed = capture(caught(failing.throw, rebuild(copy.deepcopy(sent))))
    assert [frame["function"] for frame in passed["traceback"][:2]] == ["caught", "throw"]
    del passed["traceback"][:2]
    assert passed == sent


def test_generated_graphs_pass_through_unchanged():
    for seed in range(100):
        sent = capture(caught(failing.generated, seed))
        passed = capture(rebuild(sent), host="elsewhere")
        assert tracewire.dump_error(rebuild(passed)) == tracewire.dump_error(rebuild(sent)), seed
        assert size(passed) == size(sent), seed


def test_a_layer_may_change_args_and_fields():
    error = error_of("OSError", args=["text"], attributes={"errno": 5})
    error.args = ("reading the sensor: text",)
    error.errno = 6
    frame = capture(error)
    assert (frame["message"], frame["attributes"]) == ("reading the sensor: text", {"errno": 6})


def test_a_copy_keeps_what_was_attached_here():
    error = error_of("KeyError")
    error.seen = {1, 2}
    assert copy.deepcopy(error).seen == {1, 2}


def test_no_code_of_a_named_class_or_module_runs(module):
    ran = []

    def spy(name):
        return lambda *args, **kwargs: ran.append(name)

    class Meta(abc.ABCMeta):
        pass

    class Fault(Exception, metaclass=Meta):
        level = property(spy("getter"), spy("setter"))

    for name in ("__new__", "__init__", "__setattr__", "__del__", "__setstate__"):
        setattr(Fault, name, spy(name))
    Fault.__init_subclass__ = classmethod(spy("__init_subclass__"))
    Meta.__new__ = Meta.__init__ = Meta.__call__ = spy("metaclass")
    module.Fault, module.__getattr__, module.function = Fault, spy("module"), spy("function")

    error = error_of(
        "driver.Fault",
        *("driver.Missing", "driver.function", "driver.Fault.a.b", "this.Error", "os.system"),
        attributes={"level": 1, "x": 2, "__class__": 3, "__dict__": 4, "add_note": 5},
    )
    assert isinstance(error, Fault)
    assert vars(error) == {"x": 2}
    del error
    gc.collect()
    assert ran == []
    assert "this" not in sys.modules


def test_a_class_is_used_from_the_moment_it_is_imported(module):
    before = error_of("driver.Fault", "ValueError")
    module.Fault = type("Fault", (ValueError,), {"__module__": "driver"})
    after = error_of("driver.Fault", "ValueError")
    assert (isinstance(before, module.Fault), isinstance(after, module.Fault)) == (False, True)
    assert all(isinstance(error, error_class("driver.Fault")) for error in (before, after))


def test_a_class_that_forwards_unknown_attributes_still_prints(module):
    class Fault(Exception):
        def __getattr__(self, name):
            return vars(self)["fields"][name]

    module.Fault = Fault
    error = error_of("driver.Fault", attributes={"fields": {"code": 4}})
    assert error.code == 4
    assert printed(error).endswith("Fault: text\n")


def test_bases_that_clash_keep_the_nearest():
    error = error_of("a.Both", "OSError", "UnicodeDecodeError", "ValueError")
    assert isinstance(error, OSError)
    assert isinstance(error, ValueError)
    assert printed(error) == "a.Both: text\n"


def test_control_flow_is_disarmed_as_a_base_too():
    error = error_of("a.Quit", "SystemExit")
    assert (type(error), error.kind) == (RemoteError, "a.Quit")


def test_a_peer_that_invents_names_costs_bounded_memory():
    def invent(number):
        frame = {"file": f"{number}.py", "line": 1, "source": "x"}
        return error_of(f"invented.E{number}", traceback=[frame])

    first, cached_before = invent(0), len(linecache.cache)
    for number in range(1, 3000):
        invent(number)
    gc.collect()
    assert len(RemoteError.__subclasses__()) < 1000
    assert len(linecache.cache) <= cached_before + 2048
    assert isinstance(first, error_class("invented.E0"))
    assert "\n    x\n" in printed(first)


def test_rebuilding_and_capturing_make_no_cycles():
    frame = capture(caught(failing.group), detail="locals")
    rebuild(frame)  # Classes are cycles, and are made once.
    gc.collect()
    gc.disable()
    try:
        capture(rebuild(frame))
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("frame", "kind", "message"),
    [
        ("KeyError: 9", "tracewire.RemoteError", "KeyError: 9"),
        (None, "tracewire.RemoteError", "the peer sent a malformed error: None"),
        ({"code": 5}, "tracewire.RemoteError", "the peer sent a malformed error: {'code': 5}"),
        ({"kind": 1, "message": "text"}, "tracewire.RemoteError", "text"),
        ({"kind": "KeyError", "message": [1]}, "KeyError", "[1]"),
        ({"kind": "int", "message": b"\xff"}, "int", "\\xff"),
        ({"kind": "ExceptionGroup", "message": "empty", "members": []}, "ExceptionGroup", "empty"),
    ],
)
def test_a_malformed_frame_keeps_what_it_says(frame, kind, message):
    error = rebuild(frame)
    assert (error.kind, str(error)) == (kind, message)


def test_absurd_counts_are_bounded_and_stated():
    frame = {"file": "a.py", "line": 2**29, "source": "x", "repeat": 2**63}
    assert "repeats left out]" in printed(error_of("KeyError", traceback=[frame]))

    chain = None
    for _ in range(10_000):
        chain = {"kind": "KeyError", "message": "", "cause": chain}
    error = rebuild(chain)
    while error.__cause__:
        error = error.__cause__
    assert error.__notes__ == ["[tracewire: its cause was left out: the chain is too long]"]

    own_member = {"kind": "ExceptionGroup", "message": "", "same_as": 1}
    error = error_of("ExceptionGroup", label=1, members=[own_member])
    assert error.__notes__ == ["[tracewire: 1 of its members were left out]"]


def test_groups_that_share_their_members_cannot_multiply_without_end():
    group = {"kind": "KeyError", "message": "", "label": 0}
    for label in range(1, 60):
        members = [group, {"kind": "", "message": "", "same_as": label - 1}]
        group = {"kind": "ExceptionGroup", "message": "", "label": label, "members": members}

    def count(error):
        return 1 + sum(map(count, getattr(error, "exceptions", ())))

    error = rebuild(group)
    assert count(error) <= 100_060
    assert error.__notes__ == ["[tracewire: 1 of its members were left out]"]
    assert render(group).count("[shown in full elsewhere]") == 59


HOSTILE = [
    *(None, True, -1, 0, 1, 3, 2**31, 2**64 - 1, -(2**63), 1.5, float("nan"), 1j),
    *("", ".", "a\0b", "\udc80", "\x1b[2J\r", "x" * 5000, b"\xff", "SystemExit", "OSError"),
    *([], [None], ["SyntaxError"], ["UnicodeDecodeError"], [[]], [{}], (1,), {}, {1: 2}),
    *({"same_as": 1}, {"same_as": []}, {"__notes__": 1, "exceptions": 2, "args": 3}),
]


def slots_in(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots_in(value[key])


def test_mutated_frames_still_rebuild_print_render_and_pass_through():
    rng = random.Random(1)
    names = ["group", "syntax", "not_utf8", "file_names", "cycle", "slots_and_property"]
    honest = [NATIVE, *(capture(caught(failing.run, name), detail="locals") for name in names)]
    for _ in range(600):
        frame = copy.deepcopy(rng.choice(honest))
        for container, key in rng.sample(list(slots_in(frame)), rng.randint(1, 8)):
            container[key] = copy.deepcopy(rng.choice(HOSTILE))
        error = rebuild(frame)
        assert isinstance(error, RemoteError)
        assert not isinstance(error, SystemExit)
        assert "could not be rebuilt" not in printed(error), frame
        text = render(frame)
        assert text == printable(text) != ""
        passed = capture(error)
        assert passed["kind"] == error.error_frame["kind"]
        assert "all but its kind" not in str(passed.get("cut")), frame
        assert size(passed) < 4 * 2**20


def test_an_error_that_recurs_shows_what_is_its_own():
    def fail(text, elsewhere):
        if elsewhere:
            raise KeyError(text)  # elsewhere
        raise KeyError(text)

    usual = ("a", False, "rpi", "s.f")
    others = [("b", False, "rpi", "s.f"), ("a", True, "rpi", "s.f")]
    others += [("a", False, "npu", "s.f"), ("a", False, "rpi", "s.g")]
    for text, elsewhere, host, call in [one for other in others for one in [usual] * 3 + [other]]:
        frame = _errors.capture(caught(fail, text, elsewhere), host=host, call=call)
        assert (frame["traceback"][-1]["host"], frame["traceback"][-1]["call"]) == (host, call)
        error = rebuild(frame)
        last = traceback.extract_tb(error.__traceback__)[-1]
        assert error.args == (text,) and f"@{host}" in last.filename
        assert last.line.endswith("# elsewhere") == elsewhere
        error.__traceback__.tb_next = None  # As unittest does. The next one must not mind.
