"""Streams that go on where they were: a topic's messages, and the changes to values."""
from __future__ import annotations

import json
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from ._errors import BROKEN, Error, GapError, ReaderTaken, Unavailable, from_line
from ._transport import SILENCE, Backoff, Exchange, Query, Transport, log, route
from ._types import Gap, Json, Message, Value, to_gap, to_message, to_value

# A named reader's place is stored whenever it has caught up, and this often while it has not.
COMMIT_EVERY = 0.1


class Lines:
    """The JSON lines of one response. Half a line at its end is never handed on."""

    def __init__(self, transport: Transport, path: str) -> None:
        self._transport = transport
        self.exchange: Exchange = transport.open("GET", path)
        self._whole: deque[bytearray] = deque()
        self._partial = bytearray()

    @property
    def has_buffered(self) -> bool:
        return bool(self._whole)

    def next(self, deadline: float = math.inf) -> Json:
        while not self._whole:
            piece = self.exchange.read_some(timeout=max(min(SILENCE, deadline - time.monotonic()), 0.001))
            if not piece:
                raise Unavailable(f"the node at {self._transport.address} ended the stream", BROKEN)
            self._partial += piece
            if b"\n" in piece:
                *whole, self._partial = self._partial.split(b"\n")
                self._whole.extend(whole)
        return self._transport.decode(bytes(self._whole.popleft()))


class Subscription:
    """The messages of a topic. Loop over it, or call next() on it. `Client.read` makes one.

    If the node goes away, it waits for as long as that takes, and goes on with no repeat and no hole.
    Only close() may be called from another thread.
    """

    def __init__(
        self, transport: Transport, topic: str, query: Query, reader: str | None, after: str | None,
        on_gap: Callable[[Gap], object] | None, timeout: float | None,
    ) -> None:
        self._lines: Lines | None = None
        self._transport = transport
        self._topic = topic
        self._query = query
        self._reader = reader
        self._on_gap = on_gap
        self._timeout = math.inf if timeout is None else timeout
        self._is_closed = False
        # The topic and the cursor of what the program has in hand, and the cursors of what it has finished with.
        self._current: tuple[str, str] | None = None
        self._handled: dict[str, str] = {}
        self._committed_at = time.monotonic()

        self._lines = transport.retry(lambda: self._open(after))
        self.cursor: str = self._lines.exchange.response.headers.get("Muster-Cursor", "")
        """Pass this as `after` to go on from the last message that was read."""

    def _open(self, after: str | None) -> Lines:
        query = [*self._query, ("reader", self._reader), ("after", after)]
        lines = Lines(self._transport, route("topics", self._topic, query=query))
        headers = lines.exchange.response.headers
        # Under the lease, a commit or a reconnect cannot disturb a program that has taken the name over.
        self._reader = headers.get("Muster-Lease", self._reader)
        if "Muster-Incomplete" in headers:
            log.warning("topic %s: %s", self._topic, headers["Muster-Incomplete"])
        return lines

    def __iter__(self) -> Iterator[Message]:
        try:
            while (message := self._next()) is not None:
                yield message
        finally:
            self._commit_if_possible()

    def __next__(self) -> Message:
        message = self._next()
        if message is None:
            raise StopIteration
        return message

    def _next(self) -> Message | None:
        deadline = time.monotonic() + self._timeout
        while not self._is_closed:
            self._finish_current()
            line = self._next_line(deadline)
            kind = line.get("type")
            if kind == "error":
                self.close()
                raise from_line(line)
            if kind == "end":
                self._transport.retry(self._commit_handled)
                self.close()
            if kind not in ("message", "gap"):
                continue
            self.cursor = line["cursor"]
            self._current = line["topic"], line["cursor"]
            if kind == "message":
                return to_message(line)
            if self._on_gap is None:
                raise GapError(to_gap(line))
            self._on_gap(to_gap(line))
        return None

    def _next_line(self, deadline: float) -> Json:
        backoff = Backoff(math.inf)
        while not self._is_closed:
            try:
                is_behind = self._lines is not None and self._lines.has_buffered
                if not is_behind or time.monotonic() - self._committed_at > COMMIT_EVERY:
                    self._commit_handled()
                if self._lines is None:
                    # A named reader resumes from the node's place, which has just been brought up to date.
                    self._lines = self._open(after=None if self._reader else self.cursor)
                return self._lines.next(deadline)
            except Unavailable as error:
                self._disconnect()
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"no message of {self._topic} came within {self._timeout:g} s") from error
                backoff.wait(error)
        return {}

    def _finish_current(self) -> None:
        if self._current is not None and self._reader is not None:
            topic, cursor = self._current
            self._handled[topic] = cursor
        self._current = None

    def commit(self) -> None:
        """Stores a named reader's place now, past the message that was read last.

        Without this, a message counts as handled only once the next is asked for. So call it before a `break`.
        """
        if self._reader is None:
            raise ValueError("only a named reader has a place to commit; pass reader= to read()")
        self._finish_current()
        self._transport.retry(self._commit_handled)

    def _commit_handled(self) -> None:
        for topic, cursor in list(self._handled.items()):
            place = json.dumps({"topic": topic, "cursor": cursor}).encode()
            try:
                self._transport.open("PUT", route("readers", self._reader or ""), place).finish()
            except Error as error:
                if isinstance(error, ReaderTaken):
                    self._handled.clear()
                    self.close()
                # A topic of a pattern may have been dropped since. If the place is wrong, the next read says so.
                if error.code != "cursor":
                    raise
            self._handled.pop(topic, None)
        self._committed_at = time.monotonic()

    def _commit_if_possible(self) -> None:
        try:
            self._commit_handled()
        except ReaderTaken:
            pass  # the place is another program's now
        except Error as error:
            log.warning("reader %s will get its last messages again: %s", self._reader, error)

    def _disconnect(self) -> None:
        lines, self._lines = self._lines, None
        if lines is not None:
            lines.exchange.close()

    def close(self) -> None:
        """Ends the subscription, and any loop over it."""
        self._is_closed = True
        lines = self._lines
        if lines is not None:
            lines.exchange.interrupt()
        self._commit_if_possible()

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    __del__ = _disconnect


def watch_values(transport: Transport, prefix: str) -> Generator[Value, None, None]:
    path = route("values", query=[("watch", "true"), ("prefix", prefix)])
    known: dict[str, Value] = {}
    backoff = transport.backoff()
    while True:
        try:
            lines = Lines(transport, path)
            backoff = Backoff(math.inf)
            try:
                yield from _changes(lines, known)
            finally:
                lines.exchange.close()
        except Error as error:
            backoff.wait(error)


def _changes(lines: Lines, known: dict[str, Value]) -> Iterator[Value]:
    """Yields how the values differ from those that are known, and then each change."""
    count = int(lines.exchange.response.headers["Muster-Count"])
    current = {value.key: value for value in (_next_value(lines) for _ in range(count))}
    for key in sorted(known.keys() - current.keys()):
        yield replace(known.pop(key), data=None)
    for key, value in current.items():
        if known.get(key) != value:
            known[key] = value
            yield value
    while True:
        value = _next_value(lines)
        known[value.key] = value
        if value.data is None:
            del known[value.key]
        yield value


def _next_value(lines: Lines) -> Value:
    while True:
        line = lines.next()
        if line.get("type") in ("value", "deleted"):
            return to_value(line)
