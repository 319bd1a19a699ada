"""Anthropic's messages."""

from collections.abc import Mapping
from typing import Any

import anthropic

from yamldag.core.models import Prompt
from yamldag.providers.client import (
    ANSWER_TOKENS,
    Ending,
    Reply,
    access,
    not_a_reply,
    status_error,
    tool_call_text,
    unreachable,
)
from yamldag.providers.schemas import measure

PREFIX = "ANTHROPIC"
# Left to itself, the SDK takes an empty variable for the address.
USUAL_ADDRESS = "https://api.anthropic.com"
ENDINGS: dict[str, Ending] = {"max_tokens": "cut", "model_context_window_exceeded": "cut", "refusal": "refused"}
# Beyond these, a schema is refused.
MOST_OPTIONAL = 24
MOST_UNIONS = 16


class AnthropicClient:
    def __init__(self, environ: Mapping[str, str]) -> None:
        key, address = access(PREFIX, environ)
        self._sdk = anthropic.AsyncAnthropic(
            api_key=key, base_url=address or USUAL_ADDRESS, max_retries=0, timeout=None
        )
        self._messages = self._sdk.messages

    async def complete(self, name: str, prompt: Prompt, room: int | None) -> Reply:
        messages = [{"role": role, "content": text} for role, text in prompt.turns]
        request: dict[str, Any] = {"model": name, "messages": messages, "max_tokens": room or ANSWER_TOKENS}
        if prompt.system:
            request["system"] = prompt.system
        if prompt.schema and _is_accepted(prompt.schema):
            request["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        try:
            return _reply(await self._messages.create(**request))
        except anthropic.APIStatusError as error:
            raise status_error(PREFIX, error.status_code, error.response.headers, error.body) from None
        except anthropic.APIConnectionError:
            raise unreachable(PREFIX) from None
        except (anthropic.AnthropicError, AttributeError, TypeError, ValueError):
            raise not_a_reply(PREFIX) from None

    async def close(self) -> None:
        await self._sdk.close()


def _is_accepted(schema: Mapping[str, Any]) -> bool:
    size = measure(schema)
    return size.optional <= MOST_OPTIONAL and size.unions <= MOST_UNIONS


def _reply(message: Any) -> Reply:
    calls = [tool_call_text(block.name, block.input) for block in message.content if block.type == "tool_use"]
    text = calls[0] if calls else "".join(block.text for block in message.content if block.type == "text")
    usage, ending = message.usage, ENDINGS.get(message.stop_reason, "whole")
    return Reply(text, ending, usage and usage.input_tokens, usage and usage.output_tokens)
