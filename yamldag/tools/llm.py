"""The `llm` tool."""

from collections.abc import Mapping
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.tool import Args, Context, Prompt
from yamldag.providers.prompting import as_data, as_json, instructions, json_in, paragraphs


async def call(args: Args, context: Context) -> Any:
    returns, has_data = context.returns, args.get("context") is not None
    system = paragraphs(
        args.get("system"),
        instructions("context") if has_data else None,
        f"{instructions('returns')} {as_json(returns)}" if returns else None,
    )
    question = paragraphs(_marked(args["context"]) if has_data else None, args["prompt"])
    prompt = Prompt(system, [("user", question)], returns, args.get("model"), args.get("max_tokens"))
    answer = await context.ask_model(prompt)
    return _value(answer, returns) if returns else answer


def _marked(data: Any) -> str:
    try:
        return as_data("context", data)
    except TypeError:
        raise CallError("args", "context holds bytes, which a model can't read; give it text") from None


def _value(answer: str, returns: Mapping[str, Any]) -> Any:
    """Parses the answer as JSON. Where `returns` allows a string, unquoted text is accepted too."""
    kinds = returns.get("type", "string")
    try:
        value = json_in(answer)
    except ValueError as problem:
        if "string" in kinds:
            return answer.strip()
        raise CallError("output", f"the model's answer is not the JSON that returns asks for: {problem}") from None
    return answer.strip() if returns.get("type") == "string" and not isinstance(value, str) else value
