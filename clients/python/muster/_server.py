"""Answering the calls that a node passes on."""
from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from ._transport import log
from ._types import Body, encode

# No node takes a larger request.
MAX_REQUEST_BYTES = 16 << 20


class Server:
    """Serves services in background threads, for a node that runs with `--service NAME=http://127.0.0.1:PORT`.

    A handler gets the request and the caller's ID, and returns the reply. If it raises, the call fails.
    Whoever reaches the port can claim any ID, so let only the node reach it.
    """

    def __init__(self, handlers: Mapping[str, Callable[[bytes, str], Body]], port: int, host: str = "127.0.0.1"):
        self._http = _Listener((host, port), _Call)
        self._http.handlers = dict(handlers)
        self.port: int = self._http.server_port
        self._thread = threading.Thread(target=self._http.serve_forever, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Blocks until close(), for a program that does nothing else."""
        self._thread.join()

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Listener(ThreadingHTTPServer):
    handlers: dict[str, Callable[[bytes, str], Body]]
    # The default of 5 drops connections when many members call at once.
    request_queue_size = 1024


class _Call(BaseHTTPRequestHandler):
    server: _Listener
    timeout = 60

    def do_POST(self) -> None:
        service = unquote(self.headers.get("Muster-Service", ""))
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
            self._reply(400, b"the request must come from a node")
            return
        request = self.rfile.read(int(length))
        if len(request) < int(length):
            return  # the node has gone, and half a request must not be acted on
        if service not in self.server.handlers:
            self._reply(404, f"the program has no handler for {service!r}".encode())
            return
        try:
            reply = encode(self.server.handlers[service](request, self.headers.get("Muster-From", "")))
        except Exception as error:
            log.exception("the handler of %s failed", service)
            self._reply(500, repr(error).encode())
            return
        self._reply(200, reply)

    def _reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        log.debug(format, *args)
