"""Clients of language models and MCP servers. Each SDK is imported when it is first needed.

This file has the interface of a model client, and the settings, stop reasons and errors that all of them share.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from yamldag.core.errors import CallError, kind_of_status, retry_after
from yamldag.core.json_text import write_json
from yamldag.core.tool import Prompt

# An answer limit that every current model accepts.
SAFE_ANSWER_TOKENS = 8192
# A local server takes any key, and the SDKs insist on one.
NO_KEY = "unused"
# The statuses with which a provider refuses something in the request itself.
BAD_REQUEST = (400, 422)
# Stop reasons of both providers and of compatible servers, in one table since gateways pass them on unchanged.
COMPLETE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use")
REFUSED = ("refusal", "content_filter")
ANSWER_LIMIT = ("length", "max_tokens")
CONTEXT_LIMIT = ("model_length", "model_context_window_exceeded")


class ModelReply(NamedTuple):
    text: str
    stop_reason: str | None
    # None where the server does not count them.
    input_tokens: int | None
    output_tokens: int | None


class ModelClient(Protocol):
    async def complete(self, name: str, prompt: Prompt, tokens_left: int | None) -> ModelReply:
        """Asks the model once. `tokens_left` is what remains of the run's limit. Raises CallError."""

    async def close(self) -> None: ...


def read_credentials(prefix: str, environ: Mapping[str, str]) -> tuple[str, str | None]:
    """Returns a provider's API key, and its base URL if one is set."""
    key, base_url = environ.get(f"{prefix}_API_KEY", "").strip(), environ.get(f"{prefix}_BASE_URL", "").strip()
    if not (key or base_url):
        raise CallError("tool", f"{prefix}_API_KEY is not set; set it, or {prefix}_BASE_URL for a server of your own")
    if not (key.isascii() and key.isprintable()):
        raise CallError("tool", f"{prefix}_API_KEY holds a character that no key has; copy the key again")
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise CallError("tool", f"{prefix}_BASE_URL is not a URL; start it with http:// or https://")
    return key or NO_KEY, base_url or None


def require_complete(reply: ModelReply) -> None:
    """Raises CallError unless the stop reason is known to mean a complete answer."""
    reason = reply.stop_reason
    if reason in COMPLETE:
        return
    if reason in REFUSED:
        raise CallError("tool", f"the model refused to answer: {reply.text}".removesuffix(": "))
    if reason in ANSWER_LIMIT:
        fix = (
            "ask for less, or raise the node's max_tokens, the run's planner.max_tokens or the server's context length"
        )
        raise CallError("output", f"the answer was cut off at its length limit; {fix}", retryable=True)
    if reason in CONTEXT_LIMIT:
        fix = "send less, or use a model with a longer context"
        raise CallError("output", f"the answer was cut off at the end of the model's context; {fix}", retryable=True)
    if reason == "schema_enforcement_failed":
        raise CallError("output", "the provider marked the answer as not fitting its schema", retryable=True)
    why = f"its stop reason is '{reason}'" if reason else "it has no stop reason"
    raise CallError("transient", f"the model did not finish its answer: {why}")


def status_error(prefix: str, status: int, headers: Mapping[str, str], body: object) -> CallError:
    if status == 401:
        # The provider's own message may quote a part of the key.
        return CallError("tool", f"the provider refused the key (401); check {prefix}_API_KEY", code=status)
    causes = {
        403: f"the provider denied access (403); check what {prefix}_API_KEY may use",
        404: f"the provider has no such model (404); check its name and {prefix}_BASE_URL",
        429: "the provider's rate limit or quota is used up (429)",
    }
    message = f"{causes.get(status, f'the provider answered {status}')}: {error_text(body)}".removesuffix(": ")
    wait = retry_after(headers.get("retry-after", ""))
    return CallError(kind_of_status(status), message, code=status, maybe_done=False, retry_after=wait)


def error_in_reply(prefix: str, error: object) -> CallError:
    """Converts an error inside a reply with status 200. Its `code`, if any, is treated as the HTTP status."""
    match error:
        case {"code": int(status)} if 400 <= status < 600:
            return status_error(prefix, status, {}, error)
    return CallError("transient", f"the provider failed while it answered: {error_text(error)}")


def error_text(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return "" if body is None else str(body)


def connection_error(prefix: str) -> CallError:
    return CallError("transient", f"could not connect to the provider, or it hung up; check {prefix}_BASE_URL")


def invalid_reply_error(prefix: str) -> CallError:
    return CallError("tool", f"the server's answer is not a model's reply; check {prefix}_BASE_URL")


def text_of(blocks: list[dict[str, Any]]) -> str:
    """Returns the text in a list of content blocks, without the model's reasoning."""
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def tool_call_text(name: str, args: Any) -> str:
    """Converts a provider's native tool call to the JSON that `read_move` parses."""
    return write_json({"tool": name, "args": args})
