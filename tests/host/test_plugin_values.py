"""Arguments and results of C++ functions, through the real daemon."""

import random
import struct

import numpy as np
import pytest
from harness import Daemon, plugin

import tracewire


@pytest.fixture(scope="module", params=["--plugin", "--inline-plugin"])
def board(request):
    with Daemon(request.param, plugin("typed")) as daemon, tracewire.connect(daemon.url) as board:
        yield board


def text(rng):
    return "".join(rng.choices('az \0"é漢🙂', k=rng.randrange(40)))


def real(rng):
    return rng.choice([0.0, float("inf"), 5e-324, rng.uniform(-1e30, 1e30), rng.random()])


def some(make, rng):
    return [make(rng) for _ in range(rng.randrange(5))]


def anything(rng, depth=0):
    leaves = [None, True, rng.randrange(-(2**63), 2**64), real(rng), text(rng), b"\xff", 1j]
    if depth == 3 or rng.random() < 0.4:
        return rng.choice(leaves)
    items = some(lambda _: anything(rng, depth + 1), rng)
    return rng.choice([items, tuple(items), dict(enumerate(items))])


MAKERS = {
    "bool": lambda rng: rng.random() < 0.5,
    "int8": lambda rng: rng.choice([-128, 127, rng.randrange(-128, 128)]),
    "int64": lambda rng: rng.choice([-(2**63), 2**63 - 1, rng.randrange(-(2**63), 2**63)]),
    "uint64": lambda rng: rng.choice([0, 2**64 - 1, rng.randrange(2**64)]),
    "float32": lambda rng: struct.unpack("f", struct.pack("f", real(rng)))[0],
    "float64": real,
    "complex": lambda rng: complex(real(rng), real(rng)),
    "scalar": lambda rng: rng.choice([True, rng.randrange(-(2**63), 2**64), real(rng)]),
    "str": text,
    "bytes": lambda rng: rng.randbytes(rng.randrange(300)),
    "device": lambda rng: rng.choice(["cpu", f"cuda:{rng.randrange(8)}"]),
    "enum": lambda rng: rng.choice(["idle", "sampling"]),
    "record": lambda rng: {"channel": rng.randrange(99), "volts": some(real, rng)},
    "optional": lambda rng: rng.choice([None, rng.randrange(99)]),
    "union": lambda rng: rng.choice([real(rng), rng.randrange(99), text(rng)]),
    "list": lambda rng: some(text, rng),
    "array": lambda rng: rng.sample(range(99), 3),
    "tuple": lambda rng: (rng.randrange(99), text(rng)),
    "map": lambda rng: {key: some(real, rng) for key in sorted(some(text, rng))},
    "any": anything,
}


@pytest.mark.parametrize("name", MAKERS)
def test_each_type_comes_back_as_it_went(board, name):
    rng = random.Random(name)
    for _ in range(25):
        value = MAKERS[name](rng)
        assert repr(board.call(f"typed.{name}", value)) == repr(value)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
)
def test_tensors_come_back_as_they_went(board, dtype):
    rng = np.random.default_rng(7)
    for rank in (0, 1, 2, 3, 4):
        sent = rng.integers(0, 100, size=rng.integers(0, 5, size=rank)).astype(dtype).T
        np.testing.assert_array_equal(board.call("typed.tensor", sent), sent, strict=True)


@pytest.mark.parametrize("size", [1, 3, 100_000])
def test_a_tensor_view_is_aligned(board, size):
    assert board.call("typed.misalignment", np.ones(size)) == 0


def test_what_loses_nothing_is_converted(board):
    assert repr(board.call("typed.float64", 2**53)) == repr(2.0**53)
    assert repr(board.call("typed.complex", 2)) == repr(2 + 0j)
    assert board.call("typed.tuple", [1, "a"]) == (1, "a")
    assert board.call("typed.list", ("a",)) == ["a"]
    assert board.call("typed.enum", 1) == "sampling"
    assert board.call("typed.int8", np.int64(5)) == 5


def test_any_callable_with_one_signature_is_served(board):
    assert board.call("typed.twice", 4) == 8
    assert board.call("typed.nothing") is None
    assert board.call("typed.count") + 1 == board.call("typed.count")
    assert board.call("typed.tail", "x" * 100) == "x" * 99


def test_defaults_keywords_and_variadics(board):
    assert board.call("typed.amplify", 1.5) == (3.0, None)
    assert board.call("typed.amplify", unit="V", volts=1, gain=3) == (3.0, "V")
    assert board.call("typed.gather", 1) == (1, {})
    assert board.call("typed.gather", 1, 2, 3, negate=True, pin="PA7") == (-6, {"pin": "PA7"})


VALUE = 'argument 1 "value"'


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "words"),
    [
        ("int64", [True], {}, f"{VALUE}: expected int, got bool True"),
        ("int8", [128], {}, f"{VALUE}: expected int from -128 to 127, got int 128"),
        (
            "float32",
            [1e39],
            {},
            f"{VALUE}: expected float, got float 1e+39, which a float32 cannot hold",
        ),
        (
            "scalar",
            [np.array(1.0)],
            {},
            f"{VALUE}: expected scalar, got tensor float64[]",
        ),
        (
            "matrix",
            [np.ones(3)],
            {},
            f"{VALUE}: expected tensor float32[?, ?], got tensor float64[3]",
        ),
        ("map", [{"a": [1, "x"]}], {}, f'{VALUE}["a"][1]: expected float, got str "x"'),
        ("enum", ["off"], {}, f'{VALUE}: expected Mode ("idle", "sampling"), got str "off"'),
        ("record", [{"channel": 1}], {}, f'{VALUE}: missing field "volts" of Reading'),
        ("str", [], {}, f"missing {VALUE}"),
        ("str", ["a", "b"], {}, "too many arguments: expected 1, got 2"),
        ("str", ["a"], {"value": "b"}, f"{VALUE} is given twice"),
        ("amplify", [1], {"gian": 2}, 'no argument is called "gian"; did you mean "gain"?'),
        ("twice", [], {"arg1": 2}, 'argument 1 "arg1" can only be given by position'),
        ("gather", [1, 2, None], {}, 'argument 3 "rest": expected int, got None'),
    ],
)
def test_a_wrong_argument_is_refused_in_words(board, name, arguments, keywords, words):
    with pytest.raises(tracewire.ArgumentError) as caught:
        board.call(f"typed.{name}", *arguments, **keywords)
    assert str(caught.value) == f"typed.{name}: {words}"


def test_a_result_that_cannot_be_sent_names_its_place(board):
    with pytest.raises(tracewire.ReturnError, match=r"^typed.bad_text: result\[1\]: .*UTF-8"):
        board.call("typed.bad_text")


def test_descriptions_come_from_the_cpp_types(board):
    described = {entry["name"]: entry for entry in board.call("tw.functions")}
    amplify = described["typed.amplify"]
    assert amplify["signature"] == (
        "(volts: float, gain: float = 2, unit: str | None = None) -> tuple[float, str | None]"
    )
    assert (amplify["doc"], amplify["language"]) == ("Multiplies by the gain.", "native")
    assert described["typed.gather"]["signature"].startswith(
        "(first: int32, *rest: int32, negate: bool = False, **labels: str)"
    )
    assert described["typed.twice"]["signature"] == "(arg1: int32, /) -> int32"
    assert amplify["interruptible"]
    assert not described["typed.flash"]["interruptible"]
