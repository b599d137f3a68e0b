"""Tokens, certificates and raw TLS connections for the tests of who gets in."""

import collections
import hashlib
import itertools
import ssl
import subprocess

import msgpack
from harness import HANDLERS, PATIENCE, TRACEWIRED
from raw import Raw, open_socket

DOOR = ("--python", HANDLERS / "door.py")
TLS, TCP = "tls://127.0.0.1:0", "tcp://127.0.0.1:0"


def tracewired(*words, status=0, before=(), **options):
    """Runs it to its end, and gives its output, or for a failure what it said."""
    ended = subprocess.run(
        [str(word) for word in (*before, TRACEWIRED, *words)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )
    assert ended.returncode == status, ended.stderr
    return ended.stdout if status == 0 else ended.stderr


def add_token(state, name, role="call", *more, **options):
    words = ("token", "add", name, "--role", role, "--state-dir", state, *more)
    return tracewired(*words, **options).strip()


def revoke(state, name):
    tracewired("token", "revoke", name, "--state-dir", state)


def forged(token):
    """A token with the right fingerprint and another secret."""
    return f"tw1_{'0' * 64}_{token.split('_')[2]}"


def plain(url):
    return url.replace("tls://", "tcp://")


def trusting_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


class Visitor(Raw):
    """A raw client on any listener, which has said nothing yet."""

    def __init__(self, url):
        self.socket = open_socket(plain(url))
        if url.startswith("tls://"):
            self.socket = trusting_context().wrap_socket(self.socket)
        self.backlog = collections.deque()
        self._unpacker = msgpack.Unpacker(strict_map_key=False, max_buffer_size=1 << 30)
        self._ids = itertools.count(1)

    def greet(self, token=None, **more):
        return self.call("tw.hello", {"version": 1, **({"token": token} if token else {}), **more})

    def fingerprint(self):
        return hashlib.sha256(self.socket.getpeercert(binary_form=True)).hexdigest()


def member(url, token=None):
    visitor = Visitor(url)
    error, visitor.hello = visitor.greet(token)
    assert error is None
    return visitor


def denial(error):
    assert error and error["kind"] == "tracewire.AccessDenied", error
    return error["attributes"]["reason"]


def refusal_of(url, token):
    with Visitor(url) as visitor:
        return visitor.greet(token)[0]


def certificate(folder, name, *, signed_by=None, names="IP:127.0.0.1"):
    """Makes NAME.pem and NAME.key: a CA, or a server's certificate that `signed_by` vouches for."""
    pem, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = [
        "openssl",
        "req",
        "-x509",
        "-noenc",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    command += ["-subj", f"/CN={name}", "-out", pem, "-keyout", key]
    if signed_by:
        command += ["-CA", signed_by, "-CAkey", signed_by.with_suffix(".key")]
        command += ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    return pem
