"""What the rest of yamldag asks of a language model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Turn = tuple[Literal["user", "assistant"], str]


class Prompt(NamedTuple):
    system: str
    turns: Sequence[Turn]
    # JSON Schema that the answer should fit. A provider may enforce less of it, or none, so check the answer.
    schema: Mapping[str, Any] | None = None
    # The node's or the planner's `model`.
    model: str | None = None
    # The longest answer, with the model's thinking. None leaves it to the provider's client.
    max_tokens: int | None = None

    def as_arguments(self, model: str | None) -> dict[str, str]:
        """What rules see of it: the arguments of a call of `llm` that sends the same text."""
        arguments = {"prompt": "\n\n".join(text for _, text in self.turns), "system": self.system}
        return {**arguments, "model": model} if model else arguments


# One attempt, with no retry: gives the answer's text, or raises CallError. Secrets in the prompt are masked, and the
# tokens are recorded and counted against the run's `max_tokens`.
AskModel = Callable[[Prompt], Awaitable[str]]

PROVIDERS = ("openai", "anthropic")
PROVIDER_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
MODEL_HINT = "write openai:NAME, for any OpenAI-compatible server too, or anthropic:NAME"


def is_model_name(text: str) -> bool:
    provider, _, name = text.partition(":")
    return provider in PROVIDERS and name.split() == [name]
