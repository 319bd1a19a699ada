"""The client for Anthropic's Messages API. It streams, since an idle connection may drop during a long answer."""

import re
from collections.abc import Mapping
from typing import Any

import anthropic
import httpx2

from yamldag.core.errors import CallError
from yamldag.core.json_text import read_json
from yamldag.core.numbers import to_floats
from yamldag.core.tool import Prompt
from yamldag.providers import (
    BAD_REQUEST,
    SAFE_ANSWER_TOKENS,
    ModelReply,
    connection_error,
    error_in_reply,
    invalid_reply_error,
    read_credentials,
    status_error,
    text_of,
    tool_call_text,
)
from yamldag.providers.prompting import json_or_text
from yamldag.providers.schemas import fits_anthropic

PREFIX = "ANTHROPIC"
# Passed explicitly, since the SDK would use an empty variable as the URL.
DEFAULT_BASE_URL = "https://api.anthropic.com"
# The API requires a limit, and the model's thinking counts toward it.
DEFAULT_ANSWER_TOKENS = 64_000
# How the API says that a model's own limit is lower: "max_tokens: 64000 > 8192, which is ...".
STATED_LIMIT = re.compile(r"max_tokens: \d+ > (\d+)")
INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicClient:
    def __init__(self, environ: Mapping[str, str]) -> None:
        key, base_url = read_credentials(PREFIX, environ)
        self._sdk = anthropic.AsyncAnthropic(
            api_key=key, base_url=base_url or DEFAULT_BASE_URL, max_retries=0, timeout=None
        )
        self._messages = self._sdk.messages
        # For each model that has refused the default, the limit that it accepted.
        self._lower_limits: dict[str, int] = {}

    async def complete(self, name: str, prompt: Prompt, tokens_left: int | None) -> ModelReply:
        messages = [{"role": role, "content": text} for role, text in prompt.turns]
        request: dict[str, Any] = {"model": name, "messages": messages}
        if prompt.system:
            request["system"] = prompt.system
        if prompt.schema and fits_anthropic(prompt.schema):
            request["output_config"] = {"format": {"type": "json_schema", "schema": to_floats(prompt.schema)}}
        limit = prompt.max_tokens or self._lower_limits.get(name, DEFAULT_ANSWER_TOKENS)
        limit = min(limit, tokens_left or limit)
        try:
            return await self._ask(request, limit)
        except CallError as error:
            lower = _lower_limit(error)
            if prompt.max_tokens or lower is None or lower >= limit:
                raise
        reply = await self._ask(request, lower)
        self._lower_limits[name] = lower
        return reply

    async def close(self) -> None:
        await self._sdk.close()

    async def _ask(self, request: dict[str, Any], limit: int) -> ModelReply:
        try:
            async with await self._messages.create(**request, max_tokens=limit, stream=True) as stream:
                # A gateway may ignore `stream`.
                if "text/event-stream" not in stream.response.headers.get("content-type", ""):
                    return _reply(read_json(await stream.response.aread()))
                return _reply(await _collect(stream))
        except anthropic.APIStatusError as error:
            if error.status_code == 200:
                raise error_in_reply(PREFIX, error.body) from None
            raise status_error(PREFIX, error.status_code, error.response.headers, error.body) from None
        except (anthropic.APIConnectionError, httpx2.TransportError):
            raise connection_error(PREFIX) from None
        except (anthropic.AnthropicError, AttributeError, LookupError, TypeError, ValueError):
            raise invalid_reply_error(PREFIX) from None


def _lower_limit(error: CallError) -> int | None:
    """Returns the limit to try next, if the error rejects the one sent. Compatible servers don't state theirs."""
    if error.code not in BAD_REQUEST or not re.search(r"max_\w*tokens|context length", error.message):
        return None
    return int(stated[1]) if (stated := STATED_LIMIT.search(error.message)) else SAFE_ANSWER_TOKENS


async def _collect(stream: anthropic.AsyncStream[Any]) -> dict[str, Any]:
    """Builds the message from its events. The SDK's helper would turn a tool call's numbers into floats."""
    blocks: dict[int, dict[str, Any]] = {}
    pieces: dict[int, list[str]] = {}
    usage: dict[str, Any] = {}
    stop_reason = None
    async for event in stream:
        match event.to_dict(warnings=False, exclude_none=True):
            case {"type": "message_start", "message": message}:
                usage |= message.get("usage", {})
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index], pieces[index] = block, []
            case {"type": "content_block_delta", "index": index, "delta": {"text": piece} | {"partial_json": piece}}:
                pieces[index].append(piece)
            case {"type": "message_delta", "delta": delta} as whole:
                stop_reason = delta.get("stop_reason", stop_reason)
                usage |= whole.get("usage", {})
    for index, block in blocks.items():
        text = "".join(pieces[index])
        if block["type"] == "text":
            block["text"] = block.get("text", "") + text
        elif text:
            block["input"] = json_or_text(text)
    return {"content": list(blocks.values()), "stop_reason": stop_reason, "usage": usage}


def _reply(message: dict[str, Any]) -> ModelReply:
    if error := message.get("error"):
        raise error_in_reply(PREFIX, error)
    blocks, usage = message["content"], message.get("usage") or {}
    calls = [tool_call_text(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    counts = [usage[key] for key in INPUT_COUNTS if usage.get(key) is not None]
    text = calls[0] if calls else text_of(blocks)
    return ModelReply(text, message.get("stop_reason"), sum(counts) if counts else None, usage.get("output_tokens"))
