"""What the clients of both providers have in common."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol

from yamldag.core.errors import CallError
from yamldag.core.models import Prompt
from yamldag.core.statuses import kind_of_status, retry_after

# The longest answer to ask for, where a provider wants a limit. Every current model allows this much.
ANSWER_TOKENS = 8192
# A local server takes any key, and the SDKs insist on one.
NO_KEY = "unused"
SCHEMA_FIELDS = ("response_format", "json_schema", "output_config")
Ending = Literal["whole", "cut", "refused"]


class Reply(NamedTuple):
    text: str
    ending: Ending
    # None where the server does not count them.
    input_tokens: int | None
    output_tokens: int | None


class Client(Protocol):
    async def complete(self, name: str, prompt: Prompt, room: int | None) -> Reply:
        """One request, which gives at most `room` tokens. Raises CallError."""

    async def close(self) -> None: ...


class SchemaRejected(CallError):
    """The server or the model has no structured output."""


def access(prefix: str, environ: Mapping[str, str]) -> tuple[str, str | None]:
    """A provider's key, and its address if that is not the usual one."""
    key, address = environ.get(f"{prefix}_API_KEY", "").strip(), environ.get(f"{prefix}_BASE_URL", "").strip()
    if not (key or address):
        raise CallError("tool", f"{prefix}_API_KEY is not set; set it, or {prefix}_BASE_URL for a server of your own")
    if not (key.isascii() and key.isprintable()):
        raise CallError("tool", f"{prefix}_API_KEY holds a character that no key has; copy the key again")
    if address and not address.lower().startswith(("http://", "https://")):
        raise CallError("tool", f"{prefix}_BASE_URL is not a URL; start it with http:// or https://")
    return key or NO_KEY, address or None


def status_error(prefix: str, status: int, headers: Mapping[str, str], body: object) -> CallError:
    detail = _detail(body)
    if status == 401:
        # The provider's own message may quote a part of the key.
        return CallError("tool", f"the provider refused the key (401); check {prefix}_API_KEY", code=status)
    if status in (400, 422) and any(field in detail for field in SCHEMA_FIELDS):
        return SchemaRejected("tool", f"the provider refused the schema ({status}): {detail}", code=status)
    causes = {
        403: f"the provider denied access (403); check what {prefix}_API_KEY may use",
        404: f"the provider has no such model (404); check its name and {prefix}_BASE_URL",
        429: "the provider's rate limit or quota is used up (429)",
    }
    message = f"{causes.get(status, f'the provider answered {status}')}: {detail}".removesuffix(": ")
    wait = retry_after(headers.get("retry-after", ""))
    return CallError(kind_of_status(status), message, code=status, maybe_done=False, retry_after=wait)


def _detail(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return "" if body is None else str(body)


def unreachable(prefix: str) -> CallError:
    return CallError("transient", f"could not connect to the provider, or it hung up; check {prefix}_BASE_URL")


def not_a_reply(prefix: str) -> CallError:
    return CallError("tool", f"the server's answer is not a model's reply; check {prefix}_BASE_URL")


def tool_call_text(name: str, args: Any) -> str:
    """A provider's own form of a tool call, in the plain form of an agent's move."""
    return json.dumps({"tool": name, "args": args}, ensure_ascii=False)
