"""Builds the prompt for an agent's turn, and parses the reply, called a move: a tool call or the final answer."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from yamldag.core.errors import CallError
from yamldag.core.tool import Prompt, Turn
from yamldag.providers.prompting import FENCED, as_data, as_json, instructions, json_in, paragraphs
from yamldag.providers.schemas import TEXT, JsonSchema, call_schemas, decode_arguments, record

Move = dict[str, Any]
Tools = Mapping[str, Mapping[str, Any]]
# Signs that text holds a move, or a tool call in the form that a model was trained on.
MOVE_IN_TEXT = re.compile(
    r"""["'](?:move|tool|arguments)\\?["']\s*:|\{\s*["']?(?:move|tool|answer)["']?\s*:"""
    r"|<(?:tool_call|function|invoke)|\[TOOL_CALLS\]"
)


def move_prompt(
    model: str | None,
    goal: str,
    tools: Tools,
    history: list[dict[str, Any]],
    returns: JsonSchema | None,
    steps_left: int,
    max_tokens: int | None = None,
) -> Prompt:
    system = paragraphs(
        instructions("agent"),
        "Tools:\n" + "\n".join(f"{name}: {as_json(tool)}" for name, tool in tools.items()),
        f"The answer must fit this JSON Schema: {as_json(returns)}" if returns else None,
    )
    *earlier, (_, last) = ("user", f"Goal: {goal}"), *_turns(history)
    left = f"Tool calls left: {steps_left}." if steps_left > 0 else "No tool calls are left. Give your answer."
    schema = _schema(tools if steps_left > 0 else {}, returns)
    turns: list[Any] = [*earlier, ("user", paragraphs(last, left))]
    return Prompt(system, turns, schema, model, max_tokens)


def _turns(history: list[dict[str, Any]]) -> Iterator[Turn]:
    for step in history:
        move = {"move": {"tool": step["tool"], "args": step["args"]}}
        yield "assistant", as_json(move) if step["tool"] else "(a reply that could not be used)"
        yield "user", as_data("result", {key: step[key] for key in ("status", "output", "error") if key in step})


def _schema(tools: Tools, returns: JsonSchema | None) -> JsonSchema:
    return record({"move": {"anyOf": [*call_schemas(tools), record({"answer": returns or TEXT})]}})


def read_move(text: str, tools: Tools, returns: JsonSchema | None) -> Move:
    """Returns `{"tool", "args"}` or `{"answer"}`. Raises CallError."""
    try:
        value = json_in(text)
    except ValueError as problem:
        if text.lstrip()[:1] in ("", "{"):
            raise _bad_move(f"it is not JSON ({problem})") from None
        return _prose_answer(text)
    is_encoded = isinstance(value, dict) and isinstance(value.get("move"), dict)
    move = value["move"] if is_encoded else value if isinstance(value, dict) else {}
    if move.get("tool") is not None:
        return _call(move, tools if is_encoded else None)
    if "answer" in move:
        return {"answer": move["answer"] if returns or isinstance(move["answer"], str) else as_json(move["answer"])}
    if returns and not (FENCED.search(text) and MOVE_IN_TEXT.search(FENCED.sub("", text))):
        return {"answer": value}
    if isinstance(value, dict | list) and text.lstrip().startswith(("{", "[", "```")):
        raise _bad_move("it has neither a tool nor an answer")
    return _prose_answer(text)


def _prose_answer(text: str) -> Move:
    """Takes plain text as the answer. Rejects text that contains a move, since it may only quote or decline it."""
    if MOVE_IN_TEXT.search(text):
        raise _bad_move("it has text around the JSON; reply with the JSON object alone")
    return {"answer": text.strip()}


def _call(move: Move, encoded_for: Tools | None) -> Move:
    name, args = move["tool"], move.get("args") or {}
    if not (isinstance(name, str) and isinstance(args, dict)):
        raise _bad_move("tool must be a name, and args a mapping")
    return {"tool": name, "args": args if encoded_for is None else decode_arguments(args, encoded_for.get(name))}


def _bad_move(why: str) -> CallError:
    return CallError("output", f"the model's reply is neither a tool call nor an answer: {why}", retryable=True)
