"""The loopback servers that the docs' examples talk to."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink
from support.model_server import ModelServer

ANSWERS = {
    "/orders?page=1": {"orders": [{"id": 1, "total": 30}, {"id": 2, "total": 12}], "next": 2},
    "/orders?page=2": {"orders": [{"id": 3, "total": 8}], "next": None},
}
# By a text that the last message holds. The first match is returned.
MODEL_ANSWERS = {
    "Order: no chart": {"reason": "No chart is wanted.", "ops": [{"op": "remove", "id": "chart"}]},
    "Task: Say what": "The review was read and rated.",
    "The run's goal": {
        "reason": "The file was renamed.",
        "ops": [{"op": "update", "id": "benchmarks", "arg": "name", "value": "benchmarks_v2.csv"}],
    },
    "Rate this review": {"mood": "unhappy", "stars": 1},
    "Sum this up": "Batching made the import eight times as fast.",
    "Goal: How many": {"tool": "stock", "args": {"product": "bolts"}},
    '"output": 412': {"answer": "There are 412 bolts."},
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


def _model_answer(request):
    last = request["messages"][-1]["content"]
    return next(answer for cue, answer in MODEL_ANSWERS.items() if cue in last)


def model_server():
    return ModelServer(_model_answer)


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
