"""Chat completions, from OpenAI or any server that speaks them."""

from collections.abc import Mapping
from typing import Any

import openai

from yamldag.core.models import Prompt
from yamldag.providers.answers import json_or_text
from yamldag.providers.client import Ending, Reply, access, not_a_reply, status_error, tool_call_text, unreachable
from yamldag.providers.schemas import measure

PREFIX = "OPENAI"
# Left to itself, the SDK takes an empty variable for the address.
USUAL_ADDRESS = "https://api.openai.com/v1"
ENDINGS: dict[str, Ending] = {"length": "cut", "content_filter": "refused"}
# Beyond these, a strict schema is refused.
MOST_CHOICES = 1000
MOST_LEVELS = 10


class OpenAIClient:
    def __init__(self, environ: Mapping[str, str]) -> None:
        key, address = access(PREFIX, environ)
        self._sdk = openai.AsyncOpenAI(api_key=key, base_url=address or USUAL_ADDRESS, max_retries=0, timeout=None)
        self._completions = self._sdk.chat.completions
        # OpenAI's reasoning models reject the older name, and Ollama reads no other.
        self._limit_field = "max_tokens" if address else "max_completion_tokens"

    async def complete(self, name: str, prompt: Prompt, room: int | None) -> Reply:
        turns = [("system", prompt.system), *prompt.turns] if prompt.system else prompt.turns
        request: dict[str, Any] = {"model": name, "messages": [{"role": role, "content": text} for role, text in turns]}
        if prompt.schema:
            request["response_format"] = {"type": "json_schema", "json_schema": _format(prompt.schema)}
        if room:
            request[self._limit_field] = room
        try:
            return _reply(await self._completions.create(**request))
        except openai.APIStatusError as error:
            raise status_error(PREFIX, error.status_code, error.response.headers, error.body) from None
        except openai.APIConnectionError:
            raise unreachable(PREFIX) from None
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
            raise not_a_reply(PREFIX) from None

    async def close(self) -> None:
        await self._sdk.close()


def _format(schema: Mapping[str, Any]) -> dict[str, Any]:
    size = measure(schema)
    is_strict = not size.optional and size.choices <= MOST_CHOICES and size.levels <= MOST_LEVELS
    return {"name": "answer", "schema": schema, "strict": is_strict}


def _reply(completion: Any) -> Reply:
    choice, usage = completion.choices[0], completion.usage
    message = choice.message
    text = message.refusal or message.content or ""
    if message.tool_calls:
        function = message.tool_calls[0].function
        text = tool_call_text(function.name, json_or_text(function.arguments or "{}"))
    if not isinstance(text, str):
        raise TypeError
    ending: Ending = "refused" if message.refusal else ENDINGS.get(choice.finish_reason, "whole")
    return Reply(text, ending, usage and usage.prompt_tokens, usage and usage.completion_tokens)
