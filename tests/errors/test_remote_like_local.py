"""Runs each failure here and on a board, and compares."""

import builtins
import contextlib
import copy
import pickle

import pytest
from harness import HANDLERS, Daemon
from likeness import assert_alike, assert_printed_alike, caught, failing, raised_by

import tracewire

CONTROL_FLOW = {
    "SystemExit",
    "KeyboardInterrupt",
    "GeneratorExit",
    "StopIteration",
    "StopAsyncIteration",
}
BUILTINS = sorted(
    {
        cls.__name__
        for cls in vars(builtins).values()
        if isinstance(cls, type) and issubclass(cls, BaseException)
    }
)
# What a call to the board's `failing` starts with, for a caller on the gateway.
ROUTES = {
    "one hop": lambda name: [f"failing.{name}"],
    "three daemons": lambda name: [f"lab/rack/failing.{name}"],
    "through two handlers": lambda name: [
        "relaying.forward",
        "lab/relaying.forward",
        f"rack/failing.{name}",
    ],
}


@pytest.fixture(scope="module")
def gateway():
    files = ["--python", HANDLERS / "failing.py", "--python", HANDLERS / "relaying.py"]
    with contextlib.ExitStack() as stack:
        rack = stack.enter_context(Daemon(*files, "--name", "rack"))
        lab = stack.enter_context(Daemon(*files, "--name", "lab", "--upstream", f"rack={rack.url}"))
        gate = stack.enter_context(Daemon(*files, "--name", "gate", "--upstream", f"lab={lab.url}"))
        yield stack.enter_context(tracewire.connect(gate.url))


@pytest.fixture(params=ROUTES)
def fail_both(request, gateway):
    """Gives the error of a function in `failing`, as raised here and as it comes from afar."""

    def fail(name, *args):
        local = raised_by(getattr(failing, name), *args)
        return local, raised_by(gateway.call, *ROUTES[request.param](name), *args)

    return fail


@contextlib.contextmanager
def naming(what):
    try:
        yield
    except AssertionError as mismatch:
        mismatch.add_note(f"in {what}")
        raise


def test_generated_graphs(fail_both):
    for seed in range(80):
        with naming(f"seed {seed}"):
            local, remote = fail_both("generated", seed)
            assert_alike(local, remote)
            assert_printed_alike(local, remote)


def test_every_builtin_class(fail_both):
    for name in BUILTINS:
        with naming(name):
            local, remote = fail_both("builtin", name, True)
            assert_alike(local, remote)
            local, remote = fail_both("builtin", name)
            assert remote.kind == name
            if name in CONTROL_FLOW:
                assert type(remote) is tracewire.RemoteError
                assert (str(remote), remote.args) == (str(local), local.args)
            else:
                assert_alike(local, remote)
                assert_printed_alike(local, remote)


def test_each_kind_of_failure(fail_both):
    for name in failing.CASES:
        with naming(name):
            local, remote = fail_both("run", name)
            assert_alike(local, remote)
            assert_printed_alike(local, remote)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda error: pickle.loads(pickle.dumps(error)),
        lambda error: tracewire.load_error(tracewire.dump_error(error)),
    ],
    ids=["copy", "deepcopy", "pickle", "json"],
)
def test_duplicates_are_alike_too(gateway, duplicate):
    cases = [("run", name) for name in failing.CASES] + [("generated", n) for n in range(30)]
    for name, argument in cases:
        with naming(f"{name}({argument!r})"):
            local = raised_by(getattr(failing, name), argument)
            remote = raised_by(gateway.call, f"failing.{name}", argument)
            assert_alike(local, duplicate(remote))


def test_one_traceback_in_call_order_with_each_host(gateway):
    with pytest.raises(KeyError) as raised:
        gateway.call(*ROUTES["through two handlers"]("run"), "carets")
    assert [(f["host"], f["call"], f["function"]) for f in raised.value.traceback] == [
        ("gate", "relaying.forward", "forward"),
        ("lab", "relaying.forward", "forward"),
        ("rack", "failing.run", "run"),
        ("rack", "failing.run", "carets"),
    ]
    assert str(raised.traceback[-1].path) == f"{failing.__file__}@rack"


def test_what_a_layer_adds_is_kept(gateway):
    with pytest.raises(ValueError, match="with notes") as raised:
        gateway.call("relaying.annotate", "lab/failing.run", "notes")
    assert raised.value.__notes__ == ["first", "second\nover two lines", "seen by the gateway"]
    assert raised.value.attempt == 2


def test_a_layer_that_raises_its_own_error_shows_both(gateway):
    with pytest.raises(ValueError, match="no such channel") as raised:
        gateway.call("relaying.translate", "lab/failing.run", "carets")
    cause = raised.value.__cause__
    assert isinstance(cause, KeyError)
    assert [frame["host"] for frame in cause.traceback] == ["gate", "lab", "lab"]
    assert cause.id not in (None, raised.value.id)


def test_a_call_made_while_handling_an_error_has_it_at_the_end_of_the_chain(gateway):
    def contexts(function, *args):
        try:
            raise TimeoutError("first attempt")
        except TimeoutError:
            error = caught(function, *args)
        return [repr(e) for e in (error, error.__context__, error.__context__.__context__)]

    remote = contexts(gateway.call, "failing.run", "while_handling")
    assert remote == contexts(failing.run, "while_handling")
    assert remote[2] == "TimeoutError('first attempt')"


def test_except_star_splits_a_group_into_remote_errors(gateway):
    with pytest.raises(failing.Batch) as rest:
        try:
            gateway.call("failing.run", "own_group")
        except* KeyError as keys:
            part = keys
    for group, member in ((part, "KeyError(2)"), (rest.value, "ValueError(1)")):
        assert isinstance(group, tracewire.RemoteError)
        assert (group.kind, group.code, str(group)) == (
            "failing.Batch",
            17,
            "batch (1 sub-exception)",
        )
        assert [repr(error) for error in group.exceptions] == [member]
    assert part.id == rest.value.id is not None


def test_constants_and_properties_read_as_they_did_on_the_board(gateway):
    with pytest.raises(failing.Rated) as raised:
        gateway.call("failing.rated")
    assert raised.value.severity is raised.value.level is failing.Severity.HIGH
    assert raised.value.pin_count == 1  # Here, `_pins` is only the text "{3}".


def test_our_fields_stay_reachable_behind_an_errors_own(gateway):
    with pytest.raises(failing.Namesake) as raised:
        gateway.call("failing.run", "shares_our_names")
    assert raised.value.kind == 7
    frame = raised.value.error_frame
    assert (frame["kind"], frame["message"]) == ("failing.Namesake", "the real message")
