"""Fails in every way. Tests import this file too, to compare a local failure with a remote one."""

import asyncio
import builtins
import dataclasses
import enum
import json
import os
import random
import subprocess

import tracewire

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


class BusFault(OSError):
    retries = 3

    def __init__(self, bus, *, address):
        super().__init__(5, f"bus {bus} failed at {address:#x}")
        self.bus, self.address = bus, address


class Slotted(Exception):
    __slots__ = ("_raw", "kind", "register", "unset")

    def __init__(self, register):
        super().__init__()
        self.register, self._raw, self.kind = register, register * 2, "slot"

    def __str__(self):
        return f"register {self.register}"

    @property
    def doubled(self):
        return self._raw


class Namesake(LookupError):
    bases = "a constant"

    def __init__(self):
        super().__init__("the real message")
        self.kind, self.message, self.id = 7, "its own message", ("own", 1)

    @property
    def traceback(self):
        return "a property"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    channel: int


class Severity(enum.Enum):
    HIGH = 1


class Rated(Exception):
    severity = Severity.HIGH

    def __init__(self):
        super().__init__("rated")
        self._pins = {3}

    @property
    def pin_count(self):
        return len(self._pins)

    @property
    def level(self):
        return Severity(1)


class Outer:
    class Inner(KeyError, AttributeError):
        pass


class Batch(ExceptionGroup):
    def __new__(cls, title, errors, code):
        group = super().__new__(cls, title, errors)
        group.code = code
        return group

    def __init__(self, title, errors, code):
        super().__init__(title, errors)

    def derive(self, errors):
        return Batch(self.message, errors, self.code)


class Abort(BaseException):
    pass


def caught(function, *args):
    try:
        function(*args)
    except BaseException as error:
        return error


def throw(error):
    raise error


@case
def carets():
    größe = {"é": {}}
    return 1 + größe["é"]["ü"] + 2


@case
def expression_over_several_lines():
    return int(
        "ten",
    )


@case
def explicit_cause():
    try:
        carets()
    except KeyError as error:
        raise ValueError("no calibration") from error


@case
def suppressed_context():
    try:
        carets()
    except KeyError:
        raise ValueError("no calibration") from None


@case
def while_handling():
    try:
        carets()
    finally:
        throw(RuntimeError("cleanup failed"))


@case
def cycle():
    first, second = caught(throw, ValueError(1)), caught(throw, KeyError(2))
    first.__cause__, second.__cause__ = second, first
    raise first


@case
def own_cause():
    error = ValueError("itself")
    raise error from error


@case
def notes():
    error = ValueError("with notes")
    error.add_note("first")
    error.add_note("second\nover two lines")
    raise error


@case
def group():
    inner = caught(throw, ExceptionGroup("inner", (caught(carets), TypeError("never raised"))))
    try:
        explicit_cause()
    except ValueError as error:
        outer = ExceptionGroup("outer", [error, inner])
        outer.add_note("a note on the group")
        throw(outer)


@case
def member_that_leads_back_to_its_group():
    member = ValueError("member")
    member.__cause__ = ExceptionGroup("group", [member, member])
    raise member.__cause__


@case
def own_group():
    raise Batch("batch", [ValueError(1), KeyError(2)], code=17)


@case
def control_flow_deeper_in_a_chain():
    members = [caught(throw, cls(3)) for cls in (SystemExit, KeyboardInterrupt, GeneratorExit)]
    cause = BaseExceptionGroup("stopped", [*members, asyncio.CancelledError(), StopIteration(4)])
    raise RuntimeError("interrupted") from cause


@case
def syntax():
    compile("x = 1\ny = (2 +* 3)\n", "settings.py", "exec")


@case
def file_names():
    os.rename("/no/such/file", b"/no/such/\xff")


@case
def not_utf8():
    b"ab\xff".decode()


@case
def lone_surrogates():
    raise ValueError("\udcff and \ud83d" + "\ude00", b"\xff\x00")


@case
def subprocess_failed():
    subprocess.run(["sh", "-c", "echo oops >&2; exit 3"], check=True, capture_output=True)


@case
def bad_json():
    json.loads('{"a":\n  nope}')


@case
def missing_module():
    import no_such_module  # noqa: F401


@case
def connection():
    raise ConnectionResetError(104, "Connection reset by peer")


@case
def empty_message():
    raise ValueError


@case
def raises_text():
    raise "text"  # noqa: B016


@case
def keyword_only_constructor():
    raise BusFault(1, address=0x48)


@case
def slots_and_property():
    raise Slotted(21)


@case
def shares_our_names():
    raise Namesake


@case
def frozen():
    raise Frozen(4)


@case
def nested_class():
    raise Outer.Inner("key")


@case
def not_an_exception_subclass():
    raise Abort("abort")


@tracewire.function
def run(name):
    CASES[name]()


@tracewire.function
def rated():
    raise Rated


def make_builtin(name):
    cls = getattr(builtins, name)
    if issubclass(cls, BaseExceptionGroup):
        return cls("group", [ValueError(1)] if cls is ExceptionGroup else [SystemExit(1)])
    if issubclass(cls, SyntaxError):
        return cls("bad", ("file.py", 2, 3, "a b c\n", 2, 4))
    if issubclass(cls, OSError):
        return cls(99, "odd", "one", None, "two")
    if issubclass(cls, ImportError):
        return cls("cannot", name="module", path="/module.py")
    special = {
        UnicodeDecodeError: lambda: cls("utf-8", b"a\xff", 1, 2, "why"),
        UnicodeEncodeError: lambda: cls("ascii", "aé", 1, 2, "why"),
        UnicodeTranslateError: lambda: cls("aé", 1, 2, "why"),
        AttributeError: lambda: cls("absent", name="absent", obj=5),
        NameError: lambda: cls("unbound", name="unbound"),
    }
    return special.get(cls, lambda: cls("text", 2))()


@tracewire.function
def builtin(name, as_cause=False):
    error = make_builtin(name)
    error.__suppress_context__ = False  # CPython reuses a MemoryError without resetting this.
    if as_cause:
        raise RuntimeError("outer") from caught(throw, error)
    raise error


SCALARS = [None, True, 0, -(2**63), 2**64 - 1, -0.0, 1.5, float("nan"), float("inf")]
TEXTS = ["", "plain", "two\nlines", "é𝄞", "\udc80", "nul\0", "\x1b[2J", " " * 3, "$tuple"]
NAMES = ["code", "kind", "message", "id", "traceback", "error_frame", "_private", "é"]
SIMPLE = [KeyError, ValueError, RuntimeError, TimeoutError, MemoryError, Outer.Inner]


def random_value(rng, depth=2):
    choice = rng.randrange(6 if depth else 3)
    if choice < 3:
        return rng.choice([SCALARS, TEXTS, [b"", b"\xff\x00"]][choice])
    values = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if choice == 5:
        return {rng.choice([*TEXTS, 1, (1, "a"), b"k", None]): value for value in values}
    return values if choice == 3 else tuple(values)


def random_error(rng, earlier):
    choice = rng.randrange(8)
    if choice < 2 and earlier:
        members = rng.choices(earlier, k=rng.randint(1, 3))
        error = Batch("batch", members, 3) if choice else ExceptionGroup(rng.choice(TEXTS), members)
    elif choice == 2:
        error = rng.choice([BusFault(2, address=9), Slotted(4), Namesake()])
    elif choice == 3:
        error = make_builtin(rng.choice(["OSError", "UnicodeDecodeError", "TabError"]))
    else:
        error = rng.choice(SIMPLE)(*(random_value(rng) for _ in range(rng.randrange(3))))
        for name in rng.sample(NAMES, rng.randrange(3)):
            setattr(error, name, random_value(rng))
    for note in rng.sample(TEXTS, rng.randrange(3)):
        error.add_note(note)
    return error


def descend(error, depth, zigzag):
    if depth == 0:
        raise error
    if zigzag and depth % 2:
        return [descend(error, depth - 1, zigzag)]
    return descend(error, depth - 1, zigzag)


@tracewire.function
def generated(seed):
    """Raises a random graph of errors, with shared parts and cycles."""
    rng = random.Random(seed)
    errors = []
    for _ in range(rng.randint(1, 8)):
        error = random_error(rng, errors)
        if rng.random() < 0.8:
            caught(descend, error, rng.randrange(8), rng.random() < 0.5)
        errors.append(error)
    for error in errors:
        if rng.random() < 0.5:
            error.__cause__ = rng.choice(errors)
        if rng.random() < 0.5:
            error.__context__ = rng.choice(errors)
        error.__suppress_context__ = rng.random() < 0.3
    raise errors[-1]
