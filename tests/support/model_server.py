"""A scripted model on loopback, which speaks to the SDKs of both providers."""

import json
import os
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from yamldag.core.json_text import write_json

KEY = "key-for-the-scripted-model"
PROVIDERS = ("openai", "anthropic")
INPUT_TOKENS, OUTPUT_TOKENS = 30, 10


@dataclass
class Status:
    """An answer that is not a reply."""

    code: int
    message: str = "the script says no"
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)


@dataclass
class Refusal:
    text: str = "I can't help with that."


@dataclass
class CutOff:
    text: str = "It was a dark and"


@dataclass
class ToolCall:
    """In the provider's own form."""

    name: str
    args: dict


@dataclass
class Stopped:
    """Another answer, with this stop reason."""

    reason: str | None
    answer: object = "Fine."


@dataclass
class Raw:
    """A 200 with this JSON body, or a stream of these events."""

    body: dict | list


def _text(answer):
    return answer if isinstance(answer, str) else getattr(answer, "text", None) or json.dumps(answer)


def completion_of(answer):
    if isinstance(answer, Stopped):
        completion = completion_of(answer.answer)
        completion["choices"][0]["finish_reason"] = answer.reason
        return completion
    if isinstance(answer, ToolCall):
        function = {"name": answer.name, "arguments": write_json(answer.args)}
        message, reason = {"tool_calls": [{"id": "t", "type": "function", "function": function}]}, "tool_calls"
    else:
        message = {"refusal" if isinstance(answer, Refusal) else "content": _text(answer)}
        reason = "length" if isinstance(answer, CutOff) else "stop"
    return {
        "id": "c",
        "created": 0,
        "model": "scripted",
        "object": "chat.completion",
        "choices": [
            {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": None, **message}}
        ],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def message_of(answer):
    if isinstance(answer, Stopped):
        return message_of(answer.answer) | {"stop_reason": answer.reason}
    if isinstance(answer, ToolCall):
        block = {"type": "tool_use", "id": "t", "name": answer.name, "input": answer.args}
    else:
        block = {"type": "text", "text": _text(answer)}
    return {
        "id": "m",
        "model": "scripted",
        "type": "message",
        "role": "assistant",
        "content": [block],
        "stop_reason": {ToolCall: "tool_use", Refusal: "refusal", CutOff: "max_tokens"}.get(type(answer), "end_turn"),
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def events_of(message):
    """The message as Anthropic streams it, after a block of thinking."""
    usage = message["usage"]
    start = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate([{"type": "thinking", "thinking": "Hm.", "signature": "s"}, *message["content"]]):
        key, empty, kind, field, text = {
            "thinking": ("thinking", "", "thinking_delta", "thinking", block.get("thinking")),
            "text": ("text", "", "text_delta", "text", block.get("text")),
            "tool_use": ("input", {}, "input_json_delta", "partial_json", write_json(block.get("input"))),
        }[block["type"]]
        events.append({"type": "content_block_start", "index": index, "content_block": block | {key: empty}})
        for piece in (text[:3], text[3:]):
            events.append({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}})
        events.append({"type": "content_block_stop", "index": index})
    delta, counted = {"stop_reason": message["stop_reason"]}, {"output_tokens": usage["output_tokens"]}
    return [*events, {"type": "message_delta", "delta": delta, "usage": counted}, {"type": "message_stop"}]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.model.answer(request)
        if isinstance(answer, Status):
            error = {"message": answer.message, **answer.details}
            self.send(answer.code, {"type": "error", "error": error}, answer.headers)
        elif isinstance(answer, Raw):
            self.send(200, answer.body, {})
        elif self.path.endswith("/chat/completions"):
            self.send(200, completion_of(answer), {})
        else:
            self.send(200, events_of(message_of(answer)) if request.get("stream") else message_of(answer), {})

    def send(self, code, value, headers):
        if isinstance(value, list):
            body = "".join(f"event: {each['type']}\ndata: {write_json(each)}\n\n" for each in value).encode()
            headers = {"Content-Type": "text/event-stream"}
        else:
            body = write_json(value).encode()
        self.send_response(code)
        for name, text in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ModelServer:
    """Use it in `with`, and put `env` in the environment.

    The answers are given in turn, and the last repeats. Each is text, a JSON value, one of the classes above, or a
    function from the request's body to one of those.
    """

    def __init__(self, *answers, provider="openai"):
        self.provider = provider
        self.requests = []
        self._answers = list(answers)
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self

    def script(self, *answers):
        self._answers = list(answers)

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        return answer(request) if callable(answer) else answer

    @property
    def prompts(self):
        """All the text of each request."""
        return [
            "\n".join([request.get("system", ""), *(message["content"] for message in request["messages"])])
            for request in self.requests
        ]

    @property
    def env(self):
        url = f"http://127.0.0.1:{self._server.server_port}"
        return {
            "YAMLDAG_MODEL": f"{self.provider}:scripted",
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            # The server has no TLS. This stops each new client from parsing the system's certificates.
            "SSL_CERT_FILE": "",
            "SSL_CERT_DIR": os.path.dirname(__file__),
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.002,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
