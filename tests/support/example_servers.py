"""The loopback servers that the docs' examples talk to."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink

ANSWERS = {
    "/orders?page=1": {"orders": [{"id": 1, "total": 30}, {"id": 2, "total": 12}], "next": 2},
    "/orders?page=2": {"orders": [{"id": 3, "total": 8}], "next": None},
}


class Shop(BaseHTTPRequestHandler):
    """Two pages of orders. Any other GET is a 503, and a POST is answered with its body and an id."""

    def do_GET(self):
        self.answer(200 if self.path in ANSWERS else 503, ANSWERS.get(self.path, "closed for repairs"))

    def do_POST(self):
        self.answer(201, {"id": 7, **json.loads(self.rfile.read(int(self.headers["Content-Length"])))})

    def answer(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def shop_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def mail_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    controller = Controller(Sink(), hostname="127.0.0.1", port=port, server_hostname="localhost")
    controller.start()
    try:
        yield f"smtp://127.0.0.1:{port}"
    finally:
        controller.stop()
