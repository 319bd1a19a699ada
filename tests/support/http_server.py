"""A scripted HTTP server on loopback.

    with HttpServer({"/orders": [Answer(503), {"total": 3}], "POST /pay": DROP}) as server:
        ...  # call server.url + "/orders"
        assert len(server.requests_to("/orders")) == 2

A route is a path, or a method and a path. A list answers in turn, and its last entry repeats. An entry is an
`Answer`, a status, a body (text, bytes or a mapping), `DROP`, `HANG`, or a function from the `Request` to one of those.
"""

import json
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit


@dataclass(frozen=True)
class Answer:
    status: int = 200
    # Text, bytes, a list or mapping (sent as JSON), or an iterator of bytes (sent until it ends).
    body: Any = b""
    # A list repeats the header, and None leaves out one that would be added.
    headers: dict = field(default_factory=dict)
    delay: float = 0
    # Bytes to send in place of an answer, after which the connection closes.
    raw: bytes | None = None


DROP = Answer(raw=b"")
HANG = Answer(raw=b"", delay=3600)


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # As it was sent, with its query.
    headers: dict  # By lower-case name; repeats are joined with ", ".
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return parse_qs(urlsplit(self.target).query, keep_blank_values=True)

    @property
    def json(self):
        return json.loads(self.body)


class HttpServer:
    def __init__(self, routes=None, tls=None):
        """`tls` is a server's `ssl.SSLContext`. `routes` may be changed while it runs."""
        self.routes = dict(routes or {})
        self.requests = []
        self.closing = threading.Event()
        self._turns = Counter()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.script = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def requests_to(self, path):
        return [request for request in self.requests if request.path == path]

    def answer(self, request):
        route = f"{request.method} {request.path}"
        route = route if route in self.routes else request.path
        with self._lock:
            self.requests.append(request)
            entry = self.routes.get(route, Answer(404, "no such route"))
            if isinstance(entry, list):
                entry = entry[min(self._turns[route], len(entry) - 1)]
                self._turns[route] += 1
        entry = entry(request) if callable(entry) else entry
        if isinstance(entry, Answer):
            return entry
        return Answer(entry) if isinstance(entry, int) else Answer(body=entry)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # The client may leave at any time.
            super().handle()

    def respond(self):
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        answer = self.server.script.answer(Request(self.command, self.path, headers, body))
        self.server.script.closing.wait(answer.delay)
        if answer.raw is None:
            self.send_answer(answer)
        else:
            self.wfile.write(answer.raw)
            self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = respond

    def send_answer(self, answer):
        body, content_type = _encoded(answer.body)
        is_whole = isinstance(body, bytes)
        framing = {"content-length": len(body)} if is_whole else {"connection": "close"}
        given = {name.lower(): value for name, value in answer.headers.items()}
        self.send_response(answer.status)
        for name, values in {"content-type": content_type, **framing, **given}.items():
            for value in values if isinstance(values, list) else [values]:
                if value is not None:
                    self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.writelines([body] if is_whole else body)

    def log_message(self, *_):
        """Keep the tests' output clean."""


def _encoded(body):
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    if isinstance(body, list | dict):
        return json.dumps(body).encode(), "application/json"
    return body, "application/octet-stream" if body else None
