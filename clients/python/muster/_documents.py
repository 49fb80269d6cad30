"""Moving a document's bytes to and from the node."""
from __future__ import annotations

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from ._errors import BROKEN, NOT_SENT, Error, Unavailable
from ._transport import Transport, is_unavailable, route
from ._types import Document, to_document

PIECE_BYTES = 1 << 18
# A node waits two minutes for a holder that has gone away.
DOWNLOAD_SILENCE = 150.0


class _Unreadable(Exception):
    """Carries the error of the caller's file past the code that would take it for the connection's."""

    def __init__(self, cause: OSError) -> None:
        self.cause = cause


def upload(transport: Transport, path: str, source: BinaryIO) -> Document:
    start = source.tell() if source.seekable() else None

    def pieces() -> Iterator[bytes]:
        try:
            if start is not None:
                source.seek(start)
            yield from iter(lambda: source.read(PIECE_BYTES), b"")
        except OSError as cause:
            raise _Unreadable(cause) from cause

    def may_retry(error: Error) -> bool:
        # What has been read from a pipe cannot be sent again.
        return is_unavailable(error) if start is not None else error.code == NOT_SENT

    try:
        # The node answers once the copies are made, which takes as long as the network does.
        reply = transport.retry(lambda: transport.open("POST", path, pieces(), timeout=None).finish(), may_retry)
    except _Unreadable as unreadable:
        raise unreadable.cause from None
    return to_document(transport.decode(reply))


def download(transport: Transport, sha256: str, write: Callable[[bytes], object]) -> None:
    """Writes a document out, and goes on at the same byte whenever the transfer breaks."""
    digest = hashlib.sha256()
    received = 0
    backoff = transport.backoff()
    while True:
        try:
            for piece in _pieces_from(transport, sha256, received):
                write(piece)
                digest.update(piece)
                received += len(piece)
                backoff.reset()
            break
        except Error as error:
            backoff.wait(error)
    if digest.hexdigest() != sha256.lower():
        raise Error(f"the bytes from {transport.address} are not those of document {sha256}; check any proxy")


def _pieces_from(transport: Transport, sha256: str, start: int) -> Iterator[bytes]:
    headers = {"Range": f"bytes={start}-"} if start else {}
    with closing(transport.open("GET", route("documents", sha256), None, headers, DOWNLOAD_SILENCE)) as exchange:
        yield from iter(lambda: exchange.read_some(DOWNLOAD_SILENCE), b"")
        if exchange.response.length:
            raise Unavailable(f"the transfer of document {sha256} broke off", BROKEN)


def download_file(transport: Transport, sha256: str, path: Path) -> None:
    """Gives the file its name only once it is whole, checked and flushed."""
    partial = path.with_name(f".muster-{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as out:
            download(transport, sha256, out.write)
            out.flush()
            os.fsync(out.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
