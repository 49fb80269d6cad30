"""What can go wrong."""
from __future__ import annotations

import json

from ._types import Gap, Json


class Error(Exception):
    """The base of all of Muster's errors. Its text names the cause and the fix.

    `code` is the node's word for it, such as "too-large". `details` is the node's whole reply.
    """

    def __init__(self, message: str, code: str = "", details: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.details = details or {}


class Invalid(Error):
    """An argument makes no sense or is too large, or a validator rejected the message."""


class Forbidden(Error):
    """The token, or the node's invite, does not allow that."""


class NotFound(Error):
    """There is no such document, reader, service or member."""


class QuotaExceeded(Error):
    """The node has used up its share of a topic, or of the room for documents."""


class Unconfirmed(Error):
    """It is published or stored, and may still arrive, but too few nodes confirmed it in time."""


class Unavailable(Error):
    """A node could not be reached. A write or a call that fails so may still have taken effect."""


class ReaderTaken(Error):
    """Another program has taken the reader's name over, or the reader has been removed."""


class GapError(Error):
    """Some messages will never come. The subscription can be read on from after them."""

    def __init__(self, gap: Gap) -> None:
        which = f"messages {gap.first} to {gap.last} from {gap.sender}" if gap.last else "older messages"
        super().__init__(f"{which} of topic {gap.topic} are gone; pass on_gap to read() to go on past a gap", "gap")
        self.gap = gap


# The codes of the client's own, for an attempt that got no answer from the node.
NOT_SENT = "no-node"
BROKEN = "connection-lost"

_BY_CODE: dict[str, type[Error]] = {
    "unconfirmed": Unconfirmed, "reader-taken": ReaderTaken, "service-failed": Error,
    **dict.fromkeys(["unreachable", "busy", "draining", "not-ready", "timeout", "holders-unreachable"], Unavailable),
}
_BY_STATUS: dict[int, type[Error]] = {
    400: Invalid, 413: Invalid, 422: Invalid, 401: Forbidden, 403: Forbidden, 404: NotFound, 408: Unavailable,
    429: QuotaExceeded,
}


def from_line(line: Json, status: int = 0) -> Error:
    code = line["error"]["code"]
    kind = _BY_CODE.get(code, _BY_STATUS.get(status, Error))
    return kind(line["error"]["message"], code, line)


def from_reply(address: str, status: int, body: bytes) -> Error:
    try:
        error = from_line(json.loads(body), status)
    except (ValueError, LookupError, TypeError):
        error = Error(f"{address} answered {status}, which is not how a Muster node answers; check the address")
    # A node uses these statuses too, but with a code of its own.
    if status in (502, 503, 504) and error.code not in _BY_CODE:
        return Unavailable(f"the proxy at {address} answered {status}, so the node behind it is out of reach", BROKEN)
    if status == 413 and error.code != "too-large":
        return Invalid(f"the proxy at {address} refused the body as too large; raise its limit", "too-large")
    return error
