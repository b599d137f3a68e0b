"""What the blocking and the asyncio connector share: the hello, and why connecting failed."""

from __future__ import annotations

import copy
import socket
from time import monotonic
from typing import TYPE_CHECKING, Any

from .. import _errors
from .address import is_loopback, reason_of, without_tokens
from .credential import VARIABLE
from .exchange import RESULT, WAIT, Exchange, Step
from .protocol import VERSION, Protocol
from .target import Target

if TYPE_CHECKING:
    from .ssh import Ssh
    from .tls import Session

SSH_EXIT_SECONDS = 1.0  # For ssh to end, once it has closed the connection or was told to.
HANDSHAKE_BYTES = 16384  # Read at a time.
_RETRY_SECONDS = 0.1  # Between attempts to reach a board that is booting.
_SSH_RETRY_SECONDS = 1.0
_HOW_TO_GET_ONE = "`tracewired token add` prints one on the board"


class Broken(OSError):
    """The connection is over, for the reason that this gives."""


class Hopeless(Broken):
    """Another attempt would end in the same way."""


class Greeting:
    """The hello on one new connection, said again with the token if the daemon asks for it."""

    def __init__(
        self, target: Target, protocol: Protocol, sock: socket.socket, ssh: Ssh | None = None
    ) -> None:
        self._target, self._protocol, self._socket, self._ssh = target, protocol, sock, ssh
        # Nothing identifies such a daemon. It hears a bare hello, so that it can log the attempt.
        self._unknown = target.scheme == "tls" and not target.token and not target.ca
        # What listens on a plain port may be anything, so it has to ask first.
        self.shows_token = target.token is not None and (
            target.scheme == "tls" or (target.scheme != "tcp" and not target.token_is_ambient)
        )

    def say(self, deadline: float) -> Exchange:
        self._call = Exchange("tw.hello")
        self._call.deadline = deadline
        self._protocol.start(self._call, (self._argument(),), {}, {})
        return self._call

    def _argument(self) -> dict[str, Any]:
        target = self._target
        argument: dict[str, Any] = {"version": VERSION}
        if target.workspace is not None and not self._unknown:
            argument["workspace"] = target.workspace
        if target.token is not None and self.shows_token:
            argument["token"] = target.token.reveal()
        return argument

    def hear(self, step: Step, timeout: float) -> bool:
        """Takes the hello's last step. True if the connection is open, False to say it again."""
        kind, value = step
        if kind == RESULT and isinstance(value, dict) and value.get("version") == VERSION:
            if self._unknown:
                raise self._no_token()
            self._protocol.agree(value)
            self._call.close()
            return True
        if isinstance(value, _errors.AccessDenied) and _reason(value) == "missing":
            self._call.close()
            self._offer_token()
            return False
        raise self._failure(kind, value, timeout)

    def _offer_token(self) -> None:
        target = self._target
        if target.token is None or self.shows_token:
            raise self._no_token()
        if target.token_is_ambient and target.scheme == "tcp" and not is_loopback(self._socket):
            raise denied(
                target,
                "missing",
                f"the daemon needs a token, and {VARIABLE} is never sent in plain text beyond "
                "this machine; use tls://, or give it as token= if the network is trusted",
            )
        check_token(target, needed=True)
        self.shows_token = True

    def _no_token(self) -> BaseException:
        return denied(
            self._target,
            "missing",
            f"the daemon needs a token, and none was given; {_HOW_TO_GET_ONE}. "
            f"Give it as token=, as {VARIABLE}, or once to `tracewire login NAME URL`",
        )

    def _failure(self, kind: int, value: Any, timeout: float) -> BaseException:
        target, ssh = self._target, self._ssh
        farewell, words = self._protocol.goodbye or ("", "")
        if kind == RESULT:
            reason = f"its hello is not that of tracewire's protocol, version {VERSION}"
        elif kind == WAIT and ssh is not None:
            reason = ssh.explain(f"no answer through ssh within {timeout:.3g} s")
        elif kind == WAIT:
            reason = f"it accepted, but did not answer within {timeout:.3g} s"
        elif isinstance(value, _errors.AccessDenied):
            return self._refused(_reason(value), str(value))
        elif farewell == "tracewire.AccessDenied":
            return self._refused(None, words)
        elif farewell == "tracewire.Overloaded":
            return _errors.Overloaded(f"cannot connect to {target.url}: {words}")
        elif isinstance(value, _errors.TransportError):
            # A protocol error is what plain text gets on a TLS port.
            hopeless = farewell == "tracewire.ProtocolError" or bool(ssh and ssh.is_hopeless)
            return cannot_connect(target.url, str(value), hopeless=hopeless)
        elif isinstance(value, (_errors.Overloaded, _errors.ArgumentError)):
            return copy.copy(value)  # The original is held by frames that its traceback would hold.
        else:
            reason = f"it refused tracewire's hello: {_errors.printable(str(value)[:500])}"
            return cannot_connect(target.url, reason, hopeless=True)
        return cannot_connect(target.url, reason)

    def _refused(self, reason: str | None, words: str) -> BaseException:
        token = self._target.token
        words = _errors.printable(words[:500])
        if token is not None and self.shows_token and token.source != "the token":
            words += f" (it was {token.source})"
        return denied(self._target, reason, words)


def _reason(error: BaseException) -> str | None:
    reason = getattr(error, "reason", None)
    return reason if isinstance(reason, str) else None


def new_session(target: Target) -> Session:
    from .tls import Session

    assert target.trust is not None
    pin = target.token.fingerprint if target.token else None
    return Session(target.trust, target.address.host, pin)


def check_token(target: Target, *, needed: bool = False) -> None:
    """Refuses a malformed token, unless it only lies in the environment and may not be needed."""
    token = target.token
    needed = needed or target.scheme == "tls" or not target.token_is_ambient
    if needed and token is not None and token.fingerprint is None:
        raise denied(
            target,
            "malformed",
            f"{token.source} is malformed: expected the whole of tw1_SECRET_FINGERPRINT, "
            f"as {_HOW_TO_GET_ONE}",
        )


def denied(target: Target, reason: str | None, words: str) -> BaseException:
    error = _errors.AccessDenied(without_tokens(f"cannot connect to {target.url}: {words}"))
    vars(error)["reason"] = reason
    return error


def cannot_connect(url: str, reason: str, *, hopeless: bool = False) -> BaseException:
    error = _errors.TransportError(without_tokens(f"cannot connect to {url}: {reason}"))
    if hopeless:
        vars(error)["_hopeless"] = True
    return error


def cannot_dial(url: str, error: Exception, timeout: float) -> BaseException:
    return cannot_connect(url, dial_reason(error, timeout), hopeless=isinstance(error, Hopeless))


def dial_reason(error: Exception, timeout: float) -> str:
    timed_out = isinstance(error, (socket.timeout, TimeoutError)) and not error.errno
    if isinstance(error, OSError) and not timed_out:
        return reason_of(error)
    return f"no answer within {timeout:.3g} s"


def time_left(deadline: float, shares: int = 1) -> float:
    """A share of it, within what a socket takes as a time limit."""
    return min(max((deadline - monotonic()) / shares, 0.001), 86400)


def pause_before_retry(target: Target, error: BaseException, give_up: float) -> float | None:
    """None if the time is up, or if another attempt cannot end better."""
    passing = isinstance(error, (_errors.TransportError, _errors.Overloaded))
    left = give_up - monotonic()
    if not passing or "_hopeless" in vars(error) or left <= 0:
        return None
    return min(left, _SSH_RETRY_SECONDS) if target.scheme == "ssh" else _RETRY_SECONDS
