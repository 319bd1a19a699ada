"""A scripted model on loopback, which speaks to the SDKs of both providers."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "key-for-the-scripted-model"
PROVIDERS = ("openai", "anthropic")
INPUT_TOKENS, OUTPUT_TOKENS = 30, 10


@dataclass
class Status:
    """An answer that is not a reply."""

    code: int
    message: str = "the script says no"
    headers: dict = field(default_factory=dict)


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


def _text(answer):
    return answer if isinstance(answer, str) else getattr(answer, "text", None) or json.dumps(answer)


def _completion(answer):
    if isinstance(answer, ToolCall):
        function = {"name": answer.name, "arguments": json.dumps(answer.args)}
        message, reason = {"tool_calls": [{"id": "t", "type": "function", "function": function}]}, "tool_calls"
    else:
        message = {"refusal" if isinstance(answer, Refusal) else "content": _text(answer)}
        reason = "length" if isinstance(answer, CutOff) else "stop"
    return {
        "object": "chat.completion",
        "choices": [
            {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": None, **message}}
        ],
        "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
    }


def _message(answer):
    if isinstance(answer, ToolCall):
        block = {"type": "tool_use", "id": "t", "name": answer.name, "input": answer.args}
    else:
        block = {"type": "text", "text": _text(answer)}
    return {
        "type": "message",
        "role": "assistant",
        "content": [block],
        "stop_reason": {ToolCall: "tool_use", Refusal: "refusal", CutOff: "max_tokens"}.get(type(answer), "end_turn"),
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        answer = self.server.model.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if isinstance(answer, Status):
            self.send(answer.code, {"type": "error", "error": {"message": answer.message}}, answer.headers)
        else:
            self.send(200, _completion(answer) if self.path.endswith("/chat/completions") else _message(answer), {})

    def send(self, code, value, headers):
        body = json.dumps(value).encode()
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
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
