"""The client for chat completions, on OpenAI or any compatible server."""

from collections.abc import Mapping
from typing import Any

import openai

from yamldag.core.numbers import to_floats
from yamldag.core.tool import Prompt
from yamldag.providers import (
    BAD_REQUEST,
    SAFE_ANSWER_TOKENS,
    ModelReply,
    connection_error,
    error_in_reply,
    error_text,
    invalid_reply_error,
    read_credentials,
    status_error,
    text_of,
    tool_call_text,
)
from yamldag.providers.prompting import json_or_text
from yamldag.providers.schemas import fits_openai_strict_mode

PREFIX = "OPENAI"
# Passed explicitly, since the SDK would use an empty variable as the URL.
DEFAULT_BASE_URL = "https://api.openai.com/v1"


class OpenAIClient:
    def __init__(self, environ: Mapping[str, str]) -> None:
        key, base_url = read_credentials(PREFIX, environ)
        self._sdk = openai.AsyncOpenAI(api_key=key, base_url=base_url or DEFAULT_BASE_URL, max_retries=0, timeout=None)
        self._completions = self._sdk.chat.completions
        self._is_openai = base_url is None
        self._models_with_new_limit: set[str] = set()

    async def complete(self, name: str, prompt: Prompt, tokens_left: int | None) -> ModelReply:
        turns = [("system", prompt.system), *prompt.turns] if prompt.system else prompt.turns
        request: dict[str, Any] = {"model": name, "messages": [{"role": role, "content": text} for role, text in turns]}
        if prompt.schema:
            form = {"name": "answer", "schema": to_floats(prompt.schema)}
            form["strict"] = fits_openai_strict_mode(prompt.schema)
            request["response_format"] = {"type": "json_schema", "json_schema": form}
        try:
            completion = await self._create(request, _answer_limit(prompt.max_tokens, tokens_left))
            return _reply(completion.to_dict(warnings=False))
        except openai.APIStatusError as error:
            raise status_error(PREFIX, error.status_code, error.response.headers, error.body) from None
        except openai.APIConnectionError:
            raise connection_error(PREFIX) from None
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
            raise invalid_reply_error(PREFIX) from None

    async def close(self) -> None:
        await self._sdk.close()

    async def _create(self, request: dict[str, Any], limit: int | None) -> Any:
        """Sends the request. OpenAI's reasoning models reject `max_tokens`, and Ollama ignores its newer name."""
        if limit is None:
            return await self._completions.create(**request)
        if not (self._is_openai or request["model"] in self._models_with_new_limit):
            try:
                return await self._completions.create(**request, max_tokens=limit)
            except openai.APIStatusError as error:
                if not _refuses_old_limit(error):
                    raise
                self._models_with_new_limit.add(request["model"])
        return await self._completions.create(**request, max_completion_tokens=limit)


def _answer_limit(asked: int | None, tokens_left: int | None) -> int | None:
    """Returns the limit to send. One above the model's own is rejected, so `tokens_left` is sent only if small."""
    if asked:
        return min(asked, tokens_left or asked)
    return tokens_left if tokens_left and tokens_left < SAFE_ANSWER_TOKENS else None


def _refuses_old_limit(error: openai.APIStatusError) -> bool:
    """Whether the error rejects `max_tokens`. Some gateways keep its code, and some only its message."""
    has_code = error.code == "unsupported_parameter" and error.param in ("max_tokens", None)
    return error.status_code in BAD_REQUEST and (has_code or "max_completion_tokens" in error_text(error.body))


def _reply(completion: dict[str, Any]) -> ModelReply:
    if error := completion.get("error") or completion["choices"][0].get("error"):
        raise error_in_reply(PREFIX, error)
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    message = choice["message"]
    reason = "refusal" if message.get("refusal") else choice.get("finish_reason")
    return ModelReply(_text(message), reason, usage.get("prompt_tokens"), usage.get("completion_tokens"))


def _text(message: dict[str, Any]) -> str:
    calls = message.get("tool_calls")
    if function := calls[0]["function"] if calls else message.get("function_call"):
        return tool_call_text(function["name"], json_or_text(function.get("arguments") or "{}"))
    content = message.get("refusal") or message.get("content") or ""
    return content if isinstance(content, str) else text_of(content)
