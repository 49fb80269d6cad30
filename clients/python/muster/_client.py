"""The client's public face."""
from __future__ import annotations

import io
import json
import os
import secrets
from collections.abc import Callable, Generator, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from . import _documents, _types
from ._errors import BROKEN, Error, NotFound, Unavailable
from ._reading import Subscription, watch_values
from ._transport import SILENCE, Backoff, Query, Transport, is_unavailable, route, was_not_acted_on
from ._types import Body, Document, Duration, Gap, Member, Reader, Receipt, Reply, Status, Value
from ._types import encode, format_duration


class Client:
    """Talks to one node. It is safe to share between threads.

    `api` is host:port or a URL. It and the token default to MUSTER_API and MUSTER_API_TOKEN_FILE, as for
    the `muster` command. While the node is away, a method tries again for `patience` seconds.
    """

    def __init__(
        self, api: str | None = None, *, token: str | None = None, token_file: str | os.PathLike[str] | None = None,
        patience: float = 60,
    ) -> None:
        api = api or os.environ.get("MUSTER_API") or "127.0.0.1:4080"
        token_file = os.fspath(token_file) if token_file else os.environ.get("MUSTER_API_TOKEN_FILE")
        self._transport = Transport(api, token, token_file, patience)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The node

    def status(self) -> Status:
        return self._transport.retry(self._fetch_status)

    def _fetch_status(self) -> Status:
        reply = self._transport.decode(self._transport.open("GET", route("status")).finish())
        warnings = [warning["message"] for warning in reply["warnings"]]
        return Status(reply["id"], reply["name"], reply["ready"], reply.get("not_ready", ""), warnings)

    def wait_ready(self, timeout: float = 60) -> Status:
        """Waits until the node runs, has its peers and has caught up with them."""
        backoff = Backoff(timeout)
        while True:
            try:
                status = self._fetch_status()
                if status.ready:
                    return status
                raise Unavailable(f"the node is not ready: {status.not_ready}", "not-ready")
            except Error as error:
                backoff.wait(error)

    # Messages

    def publish(
        self, topic: str, data: Body, *, acks: int = 0, sync: bool = False, key: str | None = None, timeout: float = 10,
    ) -> Receipt:
        """Publishes one message, once, however often it has to be sent.

        It waits up to `timeout` seconds for `acks` other nodes to hold it, and with `sync` for their disks
        and this node's. A second publish with the same `key` adds nothing, also from a later run of the program.
        """
        return self._publish(topic, encode(data), None, acks, sync, key, timeout)

    def publish_batch(
        self, topic: str, messages: Iterable[Body], *, acks: int = 0, sync: bool = False, key: str | None = None,
        timeout: float = 10,
    ) -> Receipt:
        """Is `publish` for many messages, of up to 32 MiB in all. It is much faster than a call for each."""
        if isinstance(messages, (str, bytes)):
            raise TypeError("publish_batch takes a list of messages; for one, use publish")
        body = b"".join(len(data).to_bytes(4, "big") + data for data in map(encode, messages))
        return self._publish(topic, body, "length", acks, sync, key, timeout)

    def _publish(
        self, topic: str, body: bytes, split: str | None, acks: int, sync: bool, key: str | None, timeout: float,
    ) -> Receipt:
        query = [("split", split), ("acks", acks), ("sync", sync), ("timeout", format_duration(timeout))]
        path = route("topics", topic, query=query)
        # A plain topic has no keys, so a message that may have arrived cannot be sent again.
        is_plain = topic in self._plain_topics
        if key is not None and (not isinstance(key, str) or not key):
            raise ValueError("a key must be text, and not empty")
        if key is None and not is_plain:
            key = secrets.token_hex(16)
        # A header cannot hold every text, and loses spaces at its ends.
        headers = {"Idempotency-Key": quote(key, safe="/:")} if key else {}
        answer = self._transport.retry(
            lambda: self._transport.open("POST", path, body, headers, timeout + SILENCE).finish(),
            was_not_acted_on if is_plain else is_unavailable,
        )
        reply = self._transport.decode(answer)
        return Receipt(reply["from"], reply["epoch"], reply["seq"], reply["count"])

    @cached_property
    def _plain_topics(self) -> set[str]:
        return {topic["name"] for topic in self._transport.call("GET", route("status"))["topics"] if topic["plain"]}

    def read(
        self, topic: str, *, reader: str | None = None, after: str | None = None,
        since: datetime | Duration | None = None, last: int | None = None, from_now: bool = False,
        until_end: bool = False, on_gap: Callable[[Gap], object] | None = None, timeout: float | None = None,
    ) -> Subscription:
        """Returns a topic's messages, by default from the oldest retained and for ever.

        With `reader`, the node keeps the place under that name, and the topic may be a pattern such as "jobs.*".
        `after`, `since`, `last` and `from_now` then say only where a new reader starts.

        A gap raises GapError, unless `on_gap` is there to be told. With `timeout`, a wait of that many seconds
        for one message raises TimeoutError.
        """
        query = [
            ("since", None if since is None else _types.format_since(since)), ("last", last),
            ("from", "now" if from_now else None), ("until", "end" if until_end else None),
        ]
        return Subscription(self._transport, topic, query, reader, after, on_gap, timeout)

    def readers(self) -> list[Reader]:
        return [_types.to_reader(item) for item in self._transport.call("GET", route("readers"))["readers"]]

    def set_reader(self, name: str, topic: str, cursor: str = "") -> None:
        """Moves a named reader to just after a cursor, or with none to the oldest message."""
        self._transport.call("PUT", route("readers", name), json.dumps({"topic": topic, "cursor": cursor}).encode())

    def remove_reader(self, name: str) -> None:
        self._remove(route("readers", name))

    def _remove(self, path: str) -> None:
        may_be_done = False

        def may_retry(error: Error) -> bool:
            nonlocal may_be_done
            may_be_done = may_be_done or error.code in (BROKEN, "timeout")
            return is_unavailable(error)

        try:
            self._transport.retry(lambda: self._transport.open("DELETE", path).finish(), may_retry)
        except NotFound:
            if not may_be_done:
                raise

    # Members and calls

    def members(self, *, tags: Mapping[str, str] | None = None, service: str | None = None) -> list[Member]:
        """Returns the whole cluster, this node included, or those members that have the tags and the service."""
        reply = self._transport.call("GET", route("members", query=[*_tag_filters(tags), ("service", service)]))
        return [_types.to_member(item) for item in reply["members"]]

    def set_tag(self, key: str, value: str) -> None:
        """Gives this node a tag, until it restarts."""
        self._transport.call("PUT", route("tags", key), value.encode())

    def delete_tag(self, key: str) -> None:
        self._transport.call("DELETE", route("tags", key))

    def call(
        self, service: str, data: Body = b"", *, tags: Mapping[str, str] | None = None, timeout: float = 10,
        idempotent: bool = False,
    ) -> bytes:
        """Asks any one member that serves a service, and returns its reply.

        The handler runs at most once. Say that it is `idempotent`, and a call that broke off is made again.
        """
        return self._ask(("services", service), _tag_filters(tags), data, timeout, idempotent)

    def call_all(
        self, service: str, data: Body = b"", *, tags: Mapping[str, str] | None = None, timeout: float = 10,
        idempotent: bool = False,
    ) -> list[Reply]:
        """Asks each member that serves a service, and returns the reply or the error of each."""
        body = self._ask(("services", service), [*_tag_filters(tags), ("all", "true")], data, timeout, idempotent)
        return [_types.to_reply(item) for item in self._transport.decode(body)["replies"]]

    def request(
        self, member: str, service: str, data: Body = b"", *, timeout: float = 10, idempotent: bool = False,
    ) -> bytes:
        """Is `call` for one member, by its ID or name."""
        return self._ask(("peers", member, service), [], data, timeout, idempotent)

    def _ask(self, segments: tuple[str, ...], query: Query, data: Body, timeout: float, idempotent: bool) -> bytes:
        path = route(*segments, query=[*query, ("timeout", format_duration(timeout))])

        def may_retry(error: Error) -> bool:
            # The caller has said how long an answer may take.
            return is_unavailable(error) and error.code != "timeout" if idempotent else was_not_acted_on(error)

        body = encode(data)
        return self._transport.retry(
            lambda: self._transport.open("POST", path, body, timeout=timeout + SILENCE).finish(), may_retry,
        )

    # Shared values

    def set_value(self, key: str, data: Body, *, ttl: Duration | None = None) -> None:
        query = [("ttl", None if ttl is None else format_duration(ttl))]
        self._transport.call("PUT", route("values", key, query=query), encode(data))

    def get_value(self, key: str) -> bytes | None:
        """Returns a value, or None if there is none."""
        try:
            return self._transport.retry(lambda: self._transport.open("GET", route("values", key)).finish())
        except NotFound as error:
            if error.code != "no-value":
                raise
            return None

    def delete_value(self, key: str) -> None:
        self._transport.call("DELETE", route("values", key))

    def values(self, prefix: str = "") -> list[Value]:
        reply = self._transport.call("GET", route("values", query=[("prefix", prefix)]))
        return [_types.to_value(item) for item in reply["values"]]

    def watch_values(self, prefix: str = "") -> Generator[Value, None, None]:
        """Yields the values under a prefix, and then each change, also those made while the node was away."""
        return watch_values(self._transport, prefix)

    # Documents

    def put_document(
        self, content: bytes | os.PathLike[str] | BinaryIO, *, copies: int | None = None,
        keep_for: Duration | None = None, only_for: Iterable[str] | None = None,
    ) -> Document:
        """Stores bytes, the file at a Path, or the rest of an open file, and waits for its copies.

        With `only_for`, a list of IDs or names, only those members and this node can get it.
        """
        if isinstance(content, (str, io.TextIOBase)) or isinstance(only_for, str):
            raise TypeError("give the content as bytes, a Path or a binary file, and only_for as a list")
        query = [
            ("copies", copies), ("keep-for", None if keep_for is None else format_duration(keep_for)),
            # An empty list must be refused, and not stand for everyone.
            ("for", None if only_for is None else ",".join(only_for)),
        ]
        path = route("documents", query=query)
        if isinstance(content, os.PathLike):
            with open(content, "rb") as source:
                return _documents.upload(self._transport, path, source)
        if isinstance(content, (bytes, bytearray, memoryview)):
            return _documents.upload(self._transport, path, io.BytesIO(content))
        return _documents.upload(self._transport, path, content)

    def get_document(self, sha256: str) -> bytes:
        """Returns a document, checked against its hash."""
        content = io.BytesIO()
        _documents.download(self._transport, sha256, content.write)
        return content.getvalue()

    def save_document(self, sha256: str, path: str | os.PathLike[str]) -> None:
        """Writes a document of any size to a file, which appears whole or not at all."""
        _documents.download_file(self._transport, sha256, Path(path))

    def documents(self) -> list[Document]:
        return [_types.to_document(item) for item in self._transport.call("GET", route("documents"))["documents"]]

    def remove_document(self, sha256: str) -> None:
        self._remove(route("documents", sha256))


def _tag_filters(tags: Mapping[str, str] | None) -> Query:
    return [("tag", f"{key}={value}") for key, value in (tags or {}).items()]
