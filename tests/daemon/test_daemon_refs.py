"""Refs on the wire: what the clients' own tests cannot send, or cannot see."""

import struct

import msgpack
import pytest
from harness import HANDLERS, KERNELS
from raw import Raw
from watching import peak_memory


def ref(number, kind=5):
    return msgpack.ExtType(kind, struct.pack("<Q", number))


def inout(number):
    return ref(number, 6)


def fetch(client, number):
    return client.call("tw.value", ref(number), refs=[number])


@pytest.fixture
def client(daemon):
    with Raw(daemon.url) as raw:
        yield raw


def test_a_call_gets_the_value_that_its_ref_had_when_it_was_sent(client, gate):
    held = gate()
    client.request("rig.wait", held.path, ref=9)
    client.request("tw.value", "old", ref=1)
    reader = client.request("rig.echo", [ref(1), {"pid": ref(9)}], refs=[1, 9])
    client.request("tw.value", "new", ref=1)
    assert fetch(client, 1) == (None, "new")
    client.send(2, "tw.drop", [1, 9])
    held.open()
    assert client.answer(reader) == (None, ["old", {"pid": client.call("rig.pid")[1]}])
    assert "has no ref 1" in fetch(client, 1)[0]["message"]


def test_a_long_chain_carries_the_first_error_and_logs_it_once(daemon, client, gate):
    held = gate()
    origin = client.request("rig.wait_then_relay", held.path, "rig.fail", "x", ref=1, site="a.py:3")
    for number in range(1, 5000):
        client.request("rig.echo", ref(number), refs=[number], ref=number + 1)
    held.open()
    error, _ = fetch(client, 5000)
    assert (error["kind"], error["origin"]) == ("ValueError", origin)
    assert error["notes"][0] == "rig.wait_then_relay was submitted at a.py:3"
    assert error["notes"][1].endswith("rig.echo, rig.echo and 4983 more")
    assert len(client.call("tw.errors", error["id"])[1]) == 1
    daemon.wait_for_log("rig.wait_then_relay was submitted at a.py:3")


def test_a_call_that_is_refused_still_fails_the_refs_that_it_would_have_written(client):
    client.request("tw.value", [], ref=1)
    client.request("rig.echo", inout(1), refs=[1], changes=[1], ref=2, timeout=0)
    for number in (1, 2):
        assert fetch(client, number)[0]["kind"] == "tracewire.DeadlineExceeded"


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ([ref(7)], {"refs": [7]}, "this connection has no ref 7"),
        ([ref(1)], {}, "msgpack extension 5"),
        ([inout(1)], {"refs": [1]}, "marked as changed only once"),
        ([[inout(1), inout(1)]], {"refs": [1], "changes": [1]}, "marked as changed only once"),
        ([ref(1)], {"refs": [1], "changes": [1]}, "is not among the arguments"),
        ([1], {"ref": 2, "stream": True}, "a stream can read refs, but"),
    ],
)
def test_refs_that_make_no_sense_fail_only_their_call(client, args, options, words):
    client.request("tw.value", 1, ref=1)
    error, _ = client.call("rig.echo", *args, **options)
    assert error["kind"] == "tracewire.ArgumentError" and words in error["message"]
    assert client.call("rig.echo", 1) == (None, 1)


def test_bad_bytes_in_a_small_body_do_not_reach_the_workers_link(client):
    pid = client.call("rig.pid")[1]
    number = client.request("rig.echo", size=3, ref=1)
    client.notification("tw.credit")
    client.send(2, "tw.chunk", [0, number, b"\x92\x01\x02"])
    assert "expected a list, and a map" in client.answer(number)[0]["message"]
    assert client.call("rig.pid") == (None, pid)


def test_refs_reach_inline_plugins_and_upstreams(daemon, start_daemon):
    near = start_daemon("--inline-plugin", KERNELS, "--upstream", f"far={daemon.url}")
    with Raw(near.url) as client:
        client.request("far/kernels.add", 1, 2, ref=1)
        client.request("kernels.add", ref(1), ref(1), refs=[1], ref=2)
        assert client.call("far/rig.echo", [ref(1), ref(2)], refs=[1, 2]) == (None, [3, 6])


def test_the_memory_limit_refuses_a_value_and_dropping_makes_room(configured):
    daemon, _ = configured('[services.one]\npython = "rig.py"\n[limits]\nmax_ref_bytes = "1MiB"')
    with Raw(daemon.url) as client:
        assert client.call("rig.blob", 600_000, ref=1) == (None, None)
        for size in (600_000, 2_000_000):
            error, _ = client.call("rig.blob", size, ref=2)
            assert error["attributes"] == {"setting": "max_ref_bytes", "limit": 1 << 20}
        client.send(2, "tw.drop", [1])
        assert client.call("rig.blob", 600_000, ref=3) == (None, None)


@pytest.mark.unsanitized(reason="ASan keeps freed memory")
def test_waiting_calls_share_a_large_value(start_daemon):
    daemon = start_daemon("--python", HANDLERS / "rig.py")
    with Raw(daemon.url) as client:
        client.request("rig.blob", 16 << 20, ref=1)
        readers = [client.request("rig.length", ref(1), refs=[1]) for _ in range(20)]
        assert [client.answer(one) for one in readers] == [(None, 16 << 20)] * 20
    assert peak_memory(daemon.pid) < 64 << 20
