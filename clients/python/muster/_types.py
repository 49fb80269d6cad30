"""What a node answers with."""
from __future__ import annotations

import base64
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Union

Json = dict[str, Any]
# Text is sent as UTF-8.
Body = Union[bytes, bytearray, memoryview, str]
# A number is in seconds. Text is as on the command line, such as "30d".
Duration = Union[float, timedelta, str]


def encode(body: Body) -> bytes:
    # Without the view, bytes(5) would be five zeros.
    return body.encode() if isinstance(body, str) else memoryview(body).tobytes()


def format_duration(duration: Duration) -> str:
    if isinstance(duration, str):
        return duration
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return f"{seconds:.6f}s"


def format_since(since: datetime | Duration) -> str:
    if isinstance(since, datetime):
        return since.astimezone().isoformat()
    if isinstance(since, (int, float)) and since > 1e9:
        raise ValueError("a number for since is how many seconds ago; for a timestamp, pass a datetime")
    return format_duration(since)


def parse_time(text: str) -> datetime:
    # Before Python 3.11, a fraction must have just six digits, and a zone cannot be Z.
    text = re.sub(r"\.(\d+)", lambda fraction: f".{fraction[1]:0<6.6}", text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


@dataclass(frozen=True)
class Message:
    """One message. `sender` is the ID of the node that signed it."""

    topic: str
    data: bytes
    sender: str
    epoch: str
    seq: int
    time: datetime
    late: bool
    cursor: str

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def id(self) -> str:
        """Names the message in the whole cluster. It makes a good key for publishing an answer to it."""
        return f"{self.topic}/{self.sender}/{self.epoch}/{self.seq}"


def to_message(line: Json) -> Message:
    return Message(
        line["topic"], base64.b64decode(line["data"]), line["from"], line["epoch"], line["seq"],
        parse_time(line["time"]), line.get("late", False), line["cursor"],
    )


@dataclass(frozen=True)
class Gap:
    """Messages that will never come. Far behind retention, the numbers are 0 and the sender is empty."""

    topic: str
    sender: str
    epoch: str
    first: int
    last: int


def to_gap(line: Json) -> Gap:
    return Gap(line["topic"], line.get("from", ""), line.get("epoch", ""), line.get("first", 0), line.get("last", 0))


@dataclass(frozen=True)
class Receipt:
    """Names the last message of a publish, and counts them all."""

    sender: str
    epoch: str
    seq: int
    count: int


@dataclass(frozen=True)
class Reader:
    """How a named reader stands in one topic."""

    name: str
    topic: str
    cursor: str
    lag: int
    overtaken: int
    retention_used: float


def to_reader(item: Json) -> Reader:
    return Reader(item["name"], item["topic"], item["cursor"], item["lag"], item["overtaken"], item["retention_used"])


@dataclass(frozen=True)
class Member:
    """A node of the cluster. `state` is "alive", "left" or "failed"."""

    id: str
    name: str
    state: str
    version: str
    tags: dict[str, str]
    services: list[str]
    topics: list[str]


def to_member(item: Json) -> Member:
    return Member(
        item["id"], item["name"], item["state"], item["version"], item["tags"], item["services"], item["topics"],
    )


@dataclass(frozen=True)
class Status:
    """The node itself. `not_ready` says why, if it is not."""

    id: str
    name: str
    ready: bool
    not_ready: str
    warnings: list[str]


@dataclass(frozen=True)
class Reply:
    """One member's answer to a call to all. It has either data or an error."""

    id: str
    name: str
    data: bytes | None
    error: str | None


def to_reply(item: Json) -> Reply:
    data = base64.b64decode(item["data"]) if "data" in item else None
    return Reply(item["id"], item["name"], data, item.get("error"))


@dataclass(frozen=True)
class Value:
    """A shared value. In a watch, `data` is None for one that has been deleted."""

    key: str
    data: bytes | None
    sender: str
    time: datetime


def to_value(item: Json) -> Value:
    data = None if item.get("type") == "deleted" else base64.b64decode(item["data"])
    return Value(item["key"], data, item["from"], parse_time(item["time"]))


@dataclass(frozen=True)
class Document:
    """A file that the cluster keeps. `hash` is its SHA-256, in hexadecimal."""

    hash: str
    size: int
    sender: str
    expires: datetime
    copies: int
    holders: list[str]


def to_document(item: Json) -> Document:
    return Document(
        item["hash"], item["size"], item["from"], parse_time(item["expires"]), item["copies"], item["holders"],
    )
