"""HTTP to one node: connections, the token, and trying again."""
from __future__ import annotations

import http.client
import json
import logging
import os
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlencode, urlsplit

from ._errors import BROKEN, NOT_SENT, Error, Invalid, Unavailable, from_reply
from ._types import Json

log = logging.getLogger("muster")

T = TypeVar("T")
Query = Sequence[tuple[str, object]]

CONNECT_TIMEOUT = 5.0
# A node answers within 10 s, and sends a heartbeat on an idle stream every 15 s.
SILENCE = 45.0
# Until a node has answered once, the address is more likely wrong than the node restarting.
FIRST_PATIENCE = 5.0
MAX_IDLE_CONNECTIONS = 8
MAX_ERROR_BYTES = 1 << 16


def route(*segments: str, query: Query = ()) -> str:
    """Returns a path under /v1, and a query of those parameters that are not None."""
    # Dots are escaped too, or a key such as ".." would lead to another route.
    path = "/".join(quote(segment, safe="").replace(".", "%2E") for segment in segments)
    given = [(name, value) for name, value in query if value is not None]
    return f"/v1/{path}?{urlencode(given)}"


def is_unavailable(error: Error) -> bool:
    return isinstance(error, Unavailable)


def was_not_acted_on(error: Error) -> bool:
    return error.code in (NOT_SENT, "busy", "not-ready")


class Backoff:
    """Paces the attempts of one operation. Its patience runs from the first failure in a row."""

    def __init__(self, patience: float, may_retry: Callable[[Error], bool] = is_unavailable) -> None:
        self.patience = patience
        self._may_retry = may_retry
        self.reset()

    def reset(self) -> None:
        self._failing_since: float | None = None
        self._pause = 0.01
        self._has_warned = False

    def wait(self, error: Error) -> None:
        """Pauses before the next attempt, or raises the error if there is to be none."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        if not self._may_retry(error) or now - self._failing_since >= self.patience:
            raise error
        if not self._has_warned and now - self._failing_since > FIRST_PATIENCE:
            self._has_warned = True
            log.warning("still trying: %s", error)
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, 0.25)


class Exchange:
    """A response whose body has yet to be read."""

    def __init__(self, transport: Transport, connection: http.client.HTTPConnection) -> None:
        self._transport = transport
        self._connection = connection
        self._socket = connection.sock
        self.response = connection.getresponse()
        # http.client takes a response that broke off within its headers for a whole one, with an empty body.
        if self.response.length is None and not self.response.chunked:
            self.response.close()
            raise http.client.IncompleteRead(b"")

    def read_some(self, timeout: float) -> bytes:
        """Returns the next piece of the body, which is empty at its end."""
        with self._transport.breaking():
            if not self.response.isclosed():
                self._socket.settimeout(timeout)
            return self.response.read1(1 << 18)

    def finish(self) -> bytes:
        """Returns the whole body, and keeps the connection for another request."""
        try:
            with self._transport.breaking():
                body = self.response.read()
        except BaseException:
            self.close()
            raise
        self._transport.keep(self._connection)
        return body

    def interrupt(self) -> None:
        """Ends a read that another thread is waiting in."""
        with suppress(OSError):  # it has closed already
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.response.close()
        self._connection.close()


class Transport:
    def __init__(self, address: str, token: str | None, token_file: str | None, patience: float) -> None:
        self._idle: deque[http.client.HTTPConnection] = deque()
        self._pid = os.getpid()
        try:
            self._url = urlsplit(address if "://" in address else f"http://{address}")
            self._port = self._url.port
        except ValueError:
            raise Invalid("the node's address is not usable; give host:port, or a URL", "invalid") from None
        if self._url.scheme not in ("http", "https") or self._url.username:
            raise Invalid("the node's address must be host:port, or an http or https URL with no user", "invalid")
        self.address = address
        self._token = token
        self._token_file = token_file
        self.patience = patience
        self._has_answered = False

    def backoff(self, may_retry: Callable[[Error], bool] = is_unavailable) -> Backoff:
        def is_worth_it(error: Error) -> bool:
            is_absent = not self._has_answered and time.monotonic() - began > FIRST_PATIENCE
            return may_retry(error) and not is_absent

        began = time.monotonic()
        return Backoff(self.patience, is_worth_it)

    def retry(self, attempt: Callable[[], T], may_retry: Callable[[Error], bool] = is_unavailable) -> T:
        backoff = self.backoff(may_retry)
        while True:
            try:
                return attempt()
            except Error as error:
                backoff.wait(error)

    def call(self, method: str, path: str, body: bytes | None = None) -> Json:
        """Makes a request that is safe to repeat, until the node answers it."""
        return self.decode(self.retry(lambda: self.open(method, path, body).finish()))

    def decode(self, body: bytes) -> Json:
        try:
            reply: Json = json.loads(body)
        except ValueError:
            raise Error(f"what {self.address} answered is not from a Muster node; check the address") from None
        return reply

    def open(
        self, method: str, path: str, body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None, timeout: float | None = SILENCE,
    ) -> Exchange:
        """Makes one attempt at a request, and returns the response if it is a success."""
        all_headers = {**self._authorization(), **(headers or {})}
        connection = self._connect()
        try:
            with self.breaking():
                connection.sock.settimeout(timeout)
                # A node that refuses a body does not read all of it, but has said why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, self._url.path.rstrip("/") + path, body, all_headers)
                exchange = Exchange(self, connection)
                self._has_answered = True
                if exchange.response.status in (200, 206):
                    return exchange
                with exchange.response as refusal:
                    raise from_reply(self.address, refusal.status, refusal.read(MAX_ERROR_BYTES))
        except BaseException:
            connection.close()
            raise

    @contextmanager
    def breaking(self) -> Iterator[None]:
        try:
            yield
        except http.client.BadStatusLine as cause:
            if isinstance(cause, ConnectionError) or "HTTP/".startswith(cause.args[0][:5]):
                raise Unavailable(f"the node at {self.address} closed the connection", BROKEN) from cause
            raise Error(f"{self.address} does not speak HTTP; give the node's --api, not its --listen") from cause
        except (OSError, http.client.HTTPException) as cause:
            raise Unavailable(f"the connection to the node at {self.address} broke: {cause!r}", BROKEN) from cause

    def _authorization(self) -> dict[str, str]:
        # The file is read each time, so that a token can be replaced while the program runs.
        token = (self._token or (read_token(self._token_file) if self._token_file else "")).strip()
        if not token.isascii() or not token.isprintable():
            raise Invalid("a token is one line of printable ASCII; `muster secret` makes one", "invalid")
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _connect(self) -> http.client.HTTPConnection:
        if self._pid != os.getpid():
            # After a fork, parent and child would read each other's replies.
            self._pid = os.getpid()
            self.close()
        with suppress(IndexError):
            while True:
                idle = self._idle.pop()
                if not has_closed(idle.sock):
                    return idle
                idle.close()
        return self._dial()

    def _dial(self) -> http.client.HTTPConnection:
        # A node that listens on every address is reached on loopback.
        host = self._url.hostname
        if host is None or host in ("0.0.0.0", "::"):
            host = "127.0.0.1"
        connection: http.client.HTTPConnection
        if self._url.scheme == "https":
            connection = http.client.HTTPSConnection(host, self._port or 443, timeout=CONNECT_TIMEOUT)
        else:
            connection = http.client.HTTPConnection(host, self._port or 80, timeout=CONNECT_TIMEOUT)
        try:
            connection.connect()
        except OSError as cause:
            connection.close()
            raise Unavailable(
                f"no node answers at {self.address} ({cause}); start one with `muster run`, or set MUSTER_API", NOT_SENT
            ) from cause
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return connection

    def keep(self, connection: http.client.HTTPConnection) -> None:
        if connection.sock is not None and len(self._idle) < MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    __del__ = close


def has_closed(idle: socket.socket) -> bool:
    """An idle connection has something to read only if the node has closed it."""
    with selectors.DefaultSelector() as selector:
        selector.register(idle, selectors.EVENT_READ)
        return bool(selector.select(0))


def read_token(path: str) -> str:
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as cause:
        raise Invalid(f"the token file {path} cannot be read as UTF-8 text: {cause}", "invalid") from cause
    for line in map(str.strip, lines):
        if line and not line.startswith("#"):
            return line
    raise Invalid(f"the token file {path} has no token; make one with `muster secret`", "invalid")
