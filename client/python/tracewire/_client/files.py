"""Files and deploying, written once for the blocking and the asyncio Board.

Each public function gives a job. `files_blocking` and `files_async` run its steps on one link, so a
transfer never goes on over a new connection. The steps use the disk, but not the network.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, Union

from .. import _errors
from . import common, files_local
from .exchange import RESULT
from .files_local import Destination, File, Manifest, StrPath
from .files_progress import Bar

if TYPE_CHECKING:
    from .board import BoardBase
    from .protocol import Protocol

T = TypeVar("T")

# A step is a request, `(name, *args)`, to be sent without waiting; or ANSWER, which is resumed with
# the result of the oldest open request; or None, where long local work may be given up.
ANSWER = "answer"
Steps = Generator[Union[tuple[Any, ...], str, None], Any, T]
Job = Callable[["Session"], Steps[T]]

END_SECONDS = 1.0  # For telling the daemon that a transfer was given up.
_WINDOW_BYTES = 4 * 2**20
_WINDOW_CALLS = 256
_CALL_BYTES = 1024  # Left free in each piece, so that its message needs no chunks.
_QUIET_SECONDS = 0.5

# For each connector, the names that it put in a private workspace, and on which connection.
_private_names: weakref.WeakKeyDictionary[Any, dict[str, weakref.ref[Protocol]]]
_private_names = weakref.WeakKeyDictionary()


class Session:
    """What one job knows of its connection."""

    def __init__(self, board: BoardBase, protocol: Protocol) -> None:
        common.require(protocol, "files")
        self.board = board
        self.protocol = protocol
        self.options = {key: value for key, value in board._options.items() if key == "timeout"}
        self.handle: int | None = None  # Of a transfer that the runner ends if the job fails.
        self.sought: str | None = None  # The name that the job expects to find on the board.
        self.window_bytes = self._half_of("max_queued_bytes", _WINDOW_BYTES)
        self.window_calls = self._half_of("max_calls_in_flight", _WINDOW_CALLS)
        self.piece_bytes = max(min(protocol.chunk_bytes, self.window_bytes) - _CALL_BYTES, 256)

    def _half_of(self, limit: str, most: int) -> int:
        limits = self.protocol.hello.get("limits")
        stated = limits.get(limit) if isinstance(limits, dict) else None
        return max(min(stated // 2, most), 1) if type(stated) is int else most

    def result_of(self, kind: int, value: Any) -> Any:
        """Gives a request's result, or raises its error."""
        __tracebackhide__ = True
        if kind != RESULT and self.sought is not None:
            value = _as_loss(self.board, self.protocol, self.sought, value) or value
        return common.unwrap(kind, value)

    def malformed(self, what: str) -> BaseException:
        return _errors.TransportError(f"{self.protocol.url} broke the protocol: it sent {what}")


def upload(
    local: StrPath,
    remote: str | None = None,
    quiet_seconds: float = _QUIET_SECONDS,
    *,
    claim: bool = False,
) -> Job[str]:
    """The progress bar appears after `quiet_seconds`. `claim` is as in docs/protocol.md."""
    path = os.fsdecode(local)
    name = "" if remote is None else _checked(remote)
    if remote is None or name.endswith("/") or name == ".":
        name = f"{name or '.'}/{files_local.base_name(path)}"
    if not name.startswith("/"):  # That is for the daemon to refuse.
        name = "/".join(_parts_of(name))

    def steps(session: Session) -> Steps[str]:
        manifest = yield from files_local.survey(path)
        answer = yield from _call("tw.upload_begin", name, {**manifest.describe(), "claim": claim})
        session.handle = _field(session, answer, "upload", int)
        missing = _field(session, answer, "missing", list)
        if not all(type(index) is int and 0 <= index < len(manifest.files) for index in missing):
            raise session.malformed("an index that is not in the manifest")

        def requests() -> Iterator[tuple[tuple[Any, ...], int]]:
            for index in missing:
                pieces = files_local.pieces_of(path, manifest.files[index], session.piece_bytes)
                for offset, piece in pieces:
                    yield ("tw.upload_write", session.handle, index, offset, piece), len(piece)

        with Bar(name, sum(manifest.files[index].size for index in missing), quiet_seconds) as bar:
            yield from _pipelined(session, requests(), lambda size, _: bar.advance(size))
            yield from _call("tw.upload_commit", session.handle)
        session.handle = None
        if session.board._connector._target.workspace in (None, ""):
            _private_names.setdefault(session.board._connector, {})[name] = weakref.ref(
                session.protocol
            )
        return name

    return steps


def download(remote: str, local: StrPath, quiet_seconds: float = _QUIET_SECONDS) -> Job[None]:
    name, path = _checked(remote), os.fsdecode(local)

    def steps(session: Session) -> Steps[None]:
        session.sought = name
        answer = yield from _call("tw.download_begin", name)
        session.handle = _field(session, answer, "download", int)
        try:
            manifest = Manifest.parse(answer)
        except ValueError as problem:
            raise session.malformed(str(problem)) from None
        with Destination(path, "".join(_parts_of(name)[-1:]), manifest) as destination:
            missing = yield from destination.missing()
            total = sum(manifest.files[index].size for index in missing)
            with Bar(name, total, quiet_seconds) as bar:
                yield from _fetch(session, manifest.files, missing, destination, bar)
                destination.commit()
        yield from _call("tw.transfer_end", session.handle)
        session.handle = None

    return steps


def _fetch(
    session: Session, files: list[File], missing: list[int], destination: Destination, bar: Bar
) -> Steps[None]:
    asked: deque[tuple[File, int]] = deque()
    checksum = hashlib.sha256()

    def requests() -> Iterator[tuple[tuple[Any, ...], int]]:
        for index in missing:
            file = files[index]
            for offset in range(0, max(file.size, 1), session.piece_bytes):
                size = min(session.piece_bytes, file.size - offset)
                asked.append((file, offset))
                yield ("tw.download_read", session.handle, index, offset, size), size

    def take(size: int, piece: object) -> None:
        nonlocal checksum
        file, offset = asked.popleft()
        if not isinstance(piece, bytes) or len(piece) != size:
            raise session.malformed("a piece of a file that is not of the size asked for")
        checksum.update(piece)
        destination.write(file, offset, piece)
        bar.advance(size)
        if offset + size == file.size:
            if checksum.hexdigest() != file.sha256:
                why = "The checksum is wrong; the file changed, or was damaged on its way"
                raise OSError(errno.EIO, why, destination.path_of(file.path))
            checksum = hashlib.sha256()

    yield from _pipelined(session, requests(), take)


def listdir(remote: str = "") -> Job[list[str]]:
    name = _checked(remote)

    def steps(session: Session) -> Steps[list[str]]:
        session.sought = name
        entries = yield from _call("tw.listdir", name)
        if not isinstance(entries, list):
            raise session.malformed("no list of names")
        return [_field(session, entry, "name", str) for entry in entries]

    return steps


def remove(remote: str) -> Job[None]:
    name = _checked(remote)

    def steps(session: Session) -> Steps[None]:
        session.sought = name
        yield from _call("tw.remove", name)
        _private_names.get(session.board._connector, {}).pop("/".join(_parts_of(name)), None)

    return steps


def deploy(
    local: StrPath, name: str | None = None, quiet_seconds: float = _QUIET_SECONDS
) -> Job[dict[str, Any]]:
    settings = {} if name is None else {"service": _checked(name)}
    send = upload(local, None, quiet_seconds)

    def steps(session: Session) -> Steps[dict[str, Any]]:
        remote = yield from send(session)
        return (yield from _installed(session, "tw.deploy", remote, settings))

    return steps


def rollback(name: str) -> Job[dict[str, Any]]:
    _checked(name)
    return lambda session: _installed(session, "tw.rollback", name)


def undeploy(name: str) -> Job[None]:
    _checked(name)
    return lambda _: _call("tw.undeploy", name)


@contextlib.contextmanager
def minding_losses(board: BoardBase, protocol: Protocol, remote: str) -> Iterator[None]:
    """Makes the error for a missing file say so, if it went with an earlier connection."""
    __tracebackhide__ = True
    try:
        yield
    except FileNotFoundError as error:
        if loss := _as_loss(board, protocol, remote, error):
            raise loss from None
        raise


def _as_loss(
    board: BoardBase, protocol: Protocol, remote: str, error: BaseException
) -> BaseException | None:
    if not isinstance(error, FileNotFoundError) or error.filename is None:
        return None
    wanted = "/".join(_parts_of(remote)) + "/"
    if f"{error.filename}/" != wanted or not any(
        link() is not protocol and (wanted.startswith(f"{name}/") or f"{name}/".startswith(wanted))
        for name, link in list(_private_names.get(board._connector, {}).items())
    ):
        return None
    why = "No such file: it was lost with the private workspace of an earlier connection"
    return _errors.rebuild(
        {
            **_errors.frame_of(error),
            "message": str(OSError(errno.ENOENT, why, remote)),
            "args": [errno.ENOENT, why],
            "attributes": {"errno": errno.ENOENT, "strerror": why, "filename": remote},
            "notes": ["Upload it again after a reconnect, or connect with workspace=NAME"],
        }
    )


def _call(name: str, *args: Any) -> Steps[Any]:
    yield (name, *args)
    return (yield ANSWER)


def _installed(session: Session, name: str, *args: Any) -> Steps[dict[str, Any]]:
    answer: dict[str, Any] = yield from _call(name, *args)
    _field(session, answer, "version", int)
    return answer


def _pipelined(
    session: Session,
    requests: Iterator[tuple[tuple[Any, ...], int]],
    take: Callable[[int, object], None],
) -> Steps[None]:
    """Keeps a window of requests open, each with the bytes that it moves; answers come in order."""
    sizes: deque[int] = deque()
    for request, size in requests:
        while sizes and (
            len(sizes) >= session.window_calls
            or sum(sizes) + size + (len(sizes) + 1) * _CALL_BYTES > session.window_bytes
        ):
            take(sizes.popleft(), (yield ANSWER))
        yield request
        sizes.append(size)
    while sizes:
        take(sizes.popleft(), (yield ANSWER))


def _field(session: Session, answer: object, key: str, kind: type[T]) -> T:
    value = answer.get(key) if isinstance(answer, dict) else None
    if not isinstance(value, kind):
        raise session.malformed(f"an answer without a proper {key!r}")
    return value


def _parts_of(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")]


def _checked(name: object) -> str:
    if isinstance(name, os.PathLike):
        name = os.fsdecode(name).replace(os.sep, "/")
    if not isinstance(name, str):
        raise TypeError(f"a name on the board is a str, not {type(name).__name__}")
    return name
