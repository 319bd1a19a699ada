"""Sends all of a run's requests to models: picks the model, masks the prompt, and counts the tokens."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress

import anyio

from yamldag.core.errors import CallError, missing_extra
from yamldag.core.tool import MODEL_HINT, Prompt, is_model_name
from yamldag.providers import BAD_REQUEST, ModelClient, ModelReply, require_complete
from yamldag.providers.prompting import as_json, json_in, strip_reasoning
from yamldag.providers.schemas import ENVELOPE, portable, record
from yamldag.record.events import TOKENS, Emit
from yamldag.secrets import Vault, clip

NO_MODEL = "no model is named; give --model, or set YAMLDAG_MODEL or `model` in yamldag.yaml"
# For estimates, when the server reports no count.
CHARACTERS_PER_TOKEN = 4
TYPICAL_ANSWER_TOKENS = 1000
MESSAGE_CHARACTERS = 700
# Tokenizers give each of these at least one token, so their count is a lower bound whatever the spacing or language.
WORD = re.compile(r"\d{1,3}|[^\W\d_]{1,12}")
MIN_TOKENS_PER_WORD = 0.75
# No context is this short, so a lower count is a placeholder or omits cached text. It is ignored for a short prompt.
SHORTEST_CONTEXT = 256
SHORT_PROMPT_WORDS = 5000


class Budget:
    """Enforces `planner.max_tokens`. Costs are known only afterwards, so near the limit calls go one at a time."""

    def __init__(self, limit: int | None, spent: int) -> None:
        self.spent = spent
        self._limit = limit
        self._reserved = 0
        self._released = anyio.Event()

    @asynccontextmanager
    async def reserve(self, estimate: int) -> AsyncIterator[int | None]:
        """Yields the tokens that are left, if there is a limit."""
        limit = self._limit
        while limit is not None and self.spent < limit <= self.spent + self._reserved:
            await self._released.wait()
        if limit is not None and self.spent >= limit:
            raise CallError(
                "policy", f"the run has used {self.spent:,} tokens of its {limit:,}; raise planner.max_tokens"
            )
        self._reserved += estimate
        try:
            yield None if limit is None else limit - self.spent
        finally:
            self._reserved -= estimate
            self._released.set()
            self._released = anyio.Event()


class Models:
    """A run's model clients. `choose` maps the node's or the planner's `model` to the model to use."""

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
        self._clients: dict[str, ModelClient] = {}
        self._opening = anyio.Lock()
        # Each model and schema that was refused, and then answered without the schema.
        self._refused_schemas: set[tuple[str, str]] = set()

    async def ask(self, prompt: Prompt, node: str | None = None, vault: Vault | None = None) -> str:
        """Implements `AskModel`. `vault` is the node's own, if it has one."""
        prompt = self.masked(prompt, vault)
        model = self.choose(prompt.model)
        if model is None:
            raise CallError("args", NO_MODEL)
        if not is_model_name(model):
            raise CallError("args", f"'{model}' is not a model's name; {MODEL_HINT}")
        schema = prompt.schema and portable(prompt.schema)
        is_enveloped = bool(schema and schema.get("type") != "object")
        sent_schema = record({ENVELOPE: schema}) if schema and is_enveloped else schema
        sent = prompt._replace(schema=sent_schema)
        try:
            text = _answer_text(await self._complete_within_budget(model, sent, node), sent)
        except CallError as error:
            error.message = clip(f"{model}: {error.message}", self._vault, MESSAGE_CHARACTERS)
            error.args = (error.message,)
            raise
        return _unwrap(text) if is_enveloped else text

    def masked(self, prompt: Prompt, vault: Vault | None = None) -> Prompt:
        """Returns the prompt with secrets masked. Everything that is sent to a model passes through here."""
        vault = vault or self._vault
        turns = [(role, vault.mask(text)) for role, text in prompt.turns]
        return prompt._replace(
            system=vault.mask(prompt.system), turns=turns, schema=self._vault.mask_value(prompt.schema)
        )

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def _complete_within_budget(self, model: str, prompt: Prompt, node: str | None) -> ModelReply:
        size = _estimate(prompt.system, *(text for _, text in prompt.turns))
        async with self._budget.reserve(size + TYPICAL_ANSWER_TOKENS) as left:
            reply = await self._complete(model, prompt, left)
            used = {
                "input": _count(reply.input_tokens, size),
                "output": _count(reply.output_tokens, _estimate(reply.text)),
            }
            self._budget.spent += sum(used.values())
        self._emit(node, TOKENS({"model": model, "input": used["input"], "output": used["output"]}))
        return reply

    async def _complete(self, model: str, prompt: Prompt, tokens_left: int | None) -> ModelReply:
        provider, _, name = model.partition(":")
        async with self._opening:
            if provider not in self._clients:
                # An SDK takes most of a second to import, and other nodes must not wait for that.
                self._clients[provider] = await anyio.to_thread.run_sync(
                    _open_client, provider, self._environ, abandon_on_cancel=True
                )
        client, key = self._clients[provider], (model, as_json(prompt.schema))
        if prompt.schema and key not in self._refused_schemas:
            try:
                return await client.complete(name, prompt, tokens_left)
            except CallError as error:
                # Providers report a refused schema in too many ways to tell it from another bad request.
                if error.code not in BAD_REQUEST:
                    raise
        reply = await client.complete(name, prompt._replace(schema=None), tokens_left)
        self._refused_schemas.add(key)
        return reply


def _open_client(provider: str, environ: Mapping[str, str]) -> ModelClient:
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
    return sum(map(len, texts)) // CHARACTERS_PER_TOKEN + 1


def _count(reported: object, estimate: int) -> int:
    return reported if isinstance(reported, int) and reported >= 0 else estimate


def _answer_text(reply: ModelReply, prompt: Prompt) -> str:
    question = "\n".join([prompt.system, *(text for _, text in prompt.turns)])
    _require_whole_prompt(question, _count(reply.input_tokens, 0))
    require_complete(reply)
    text = strip_reasoning(reply.text, question)
    if not text.strip():
        raise CallError("output", "the model's answer is empty", retryable=True)
    return text


def _require_whole_prompt(question: str, tokens_read: int) -> None:
    """Raises CallError if the token count shows that the server truncated the prompt, as Ollama silently does."""
    words = WORD.subn("", question)[1]
    is_credible = tokens_read >= SHORTEST_CONTEXT or (tokens_read > 0 and words > SHORT_PROMPT_WORDS)
    if is_credible and tokens_read < words * MIN_TOKENS_PER_WORD:
        cause = f"the server cut the prompt short: it read {tokens_read:,} tokens of about {words:,} words"
        raise CallError("tool", f"{cause}; send less, or raise the server's context length", retryable=False)


def _unwrap(text: str) -> str:
    """Takes the value out of its envelope. A server that ignores the schema sends none."""
    with suppress(ValueError):
        if isinstance(value := json_in(text), dict) and list(value) == [ENVELOPE]:
            return as_json(value[ENVELOPE])
    return text
