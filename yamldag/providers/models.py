"""A run's one way to a model: it picks the model, masks the prompt, and counts the tokens."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from yamldag.core.errors import CallError, missing_extra
from yamldag.core.events import Emit
from yamldag.core.models import MODEL_HINT, Prompt, is_model_name
from yamldag.providers.answers import json_in
from yamldag.providers.budget import Budget
from yamldag.providers.client import ANSWER_TOKENS, Client, Reply, SchemaRejected
from yamldag.providers.schemas import ENVELOPE, portable, record
from yamldag.providers.wording import as_json
from yamldag.secrets import Vault, clip

NO_MODEL = "no model is named; give --model, or set YAMLDAG_MODEL or `model` in yamldag.yaml"
# For an estimate, where no count is at hand.
CHARACTERS_A_TOKEN = 4
USUAL_ANSWER_TOKENS = 1000
MESSAGE_CHARACTERS = 700


class Models:
    """`choose` is given the node's or the planner's `model`, and gives the one to use."""

    def __init__(
        self,
        choose: Callable[[str | None], str | None],
        environ: Mapping[str, str],
        vault: Vault,
        budget: Budget,
        emit: Emit,
    ) -> None:
        self.choose = choose
        self._environ = environ
        self._vault = vault
        self._budget = budget
        self._emit = emit
        self._clients: dict[str, Client] = {}
        self._opening = asyncio.Lock()
        self._without_schemas: set[str] = set()

    async def ask(self, prompt: Prompt, node: str | None = None) -> str:
        """An `AskModel`."""
        model = self.choose(prompt.model)
        if model is None:
            raise CallError("args", NO_MODEL)
        if not is_model_name(model):
            raise CallError("args", f"'{self._vault.mask(model)}' is not a model's name; {MODEL_HINT}")
        schema = prompt.schema and portable(self._vault.mask_value(prompt.schema))
        is_enveloped = bool(schema and schema.get("type") != "object")
        turns = [(role, self._vault.mask(text)) for role, text in prompt.turns]
        sent = Prompt(
            self._vault.mask(prompt.system), turns, record({ENVELOPE: schema}) if schema and is_enveloped else schema
        )
        try:
            text = _whole_text(await self._counted(model, sent, node))
        except CallError as error:
            error.message = clip(f"{model}: {error.message}", self._vault, MESSAGE_CHARACTERS)
            error.args = (error.message,)
            raise
        return _opened(text) if is_enveloped else text

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def _counted(self, model: str, prompt: Prompt, node: str | None) -> Reply:
        size = _estimate(prompt.system, *(text for _, text in prompt.turns))
        async with self._budget.reserve(size + USUAL_ANSWER_TOKENS) as left:
            reply = await self._complete(model, prompt, left if left and left < ANSWER_TOKENS else None)
            used = {
                "input": _count(reply.input_tokens, size),
                "output": _count(reply.output_tokens, _estimate(reply.text)),
            }
            self._budget.spent += sum(used.values())
        self._emit("tokens", node, {"model": self._vault.mask(model), **used})
        return reply

    async def _complete(self, model: str, prompt: Prompt, room: int | None) -> Reply:
        provider, _, name = model.partition(":")
        async with self._opening:
            if provider not in self._clients:
                # An SDK takes most of a second to import, and other nodes must not wait for that.
                self._clients[provider] = await asyncio.to_thread(_open_client, provider, self._environ)
        if prompt.schema and model not in self._without_schemas:
            try:
                return await self._clients[provider].complete(name, prompt, room)
            except SchemaRejected:
                self._without_schemas.add(model)
        return await self._clients[provider].complete(name, prompt._replace(schema=None), room)


def _open_client(provider: str, environ: Mapping[str, str]) -> Client:
    try:
        if provider == "openai":
            from yamldag.providers.openai_client import OpenAIClient

            return OpenAIClient(environ)
        from yamldag.providers.anthropic_client import AnthropicClient

        return AnthropicClient(environ)
    except ImportError as problem:
        raise CallError("tool", missing_extra("llm", f"this needs the {provider} package ({problem})")) from None
    except CallError:
        raise
    except Exception as problem:
        fix = f"check {provider.upper()}_BASE_URL, and the proxy and certificate variables"
        raise CallError("tool", f"the client could not be set up ({type(problem).__name__}); {fix}") from None


def _estimate(*texts: str) -> int:
    return sum(map(len, texts)) // CHARACTERS_A_TOKEN + 1


def _count(reported: object, estimate: int) -> int:
    return reported if isinstance(reported, int) and reported >= 0 else estimate


def _whole_text(reply: Reply) -> str:
    if reply.ending == "refused":
        raise CallError("tool", f"the model refused to answer: {reply.text}".removesuffix(": "))
    if reply.ending == "cut":
        fix = "ask for less, or raise the server's context length or planner.max_tokens"
        raise CallError("output", f"the answer was cut off at its length limit; {fix}", retryable=True)
    if not reply.text.strip():
        raise CallError("output", "the model's answer is empty", retryable=True)
    return reply.text


def _opened(text: str) -> str:
    """A server that ignores the schema gives the value with no envelope."""
    with suppress(ValueError):
        if isinstance(value := json_in(text), dict) and list(value) == [ENVELOPE]:
            return as_json(value[ENVELOPE])
    return text
