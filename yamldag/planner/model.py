"""A `Planner` that asks a model: builds the prompt and the answer's schema, and converts the answer to a patch."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from yamldag.core.errors import CallError
from yamldag.core.tool import AskModel, Prompt, Turn
from yamldag.planner.proposals import BadAnswer, ask_with_retries
from yamldag.planner.request import Described, PlanRequest
from yamldag.providers.prompting import as_data, as_json, examples, instructions, json_in, json_or_text, paragraphs
from yamldag.providers.schemas import TEXT, JsonSchema, call_schemas, decode_arguments, one_of, record

NODES_CHARACTERS = 8_000
TOOLS_CHARACTERS = 12_000
# The budget for each of: the tools' `returns`, the finished outputs' shapes, and the rules.
DETAIL_CHARACTERS = 4_000
FINISHED = ("success", "degraded", "skipped")
SETTINGS = ("needs", "when", "join", "foreach", "description")
CHANGEABLE = (None, "pending", "failed")
INSTRUCTION_LABELS = {"ask": "Order", "prompt": "Advice, to follow where it applies", "failure": "The run's goal"}
REFUSAL_CHARACTERS = 3000


class Listing(NamedTuple):
    kept: Described
    left_out: int

    def __str__(self) -> str:
        lines = [_line(name, each) for name, each in self.kept.items()]
        return "\n".join([*lines, f"and {self.left_out:,} more"] if self.left_out else lines) or "none yet"


class Excerpt(NamedTuple):
    # The nodes that have not finished.
    nodes: Listing
    tools: Listing
    shapes: Listing
    rules: Listing


def excerpt_of(request: PlanRequest) -> Excerpt:
    """Selects what fits in a prompt: failed nodes first, then whatever they, the instruction or a refusal name."""
    failed = {name: node for name, node in request.nodes.items() if node.get("status") == "failed"}
    words = _words(" ".join([request.instruction, *request.problems]))
    unfinished = {name: node for name, node in request.nodes.items() if node.get("status") not in FINISHED}
    nodes = _fit(unfinished, NODES_CHARACTERS, lambda name: (name not in failed, name not in words))
    words |= {node["tool"] for node in nodes.kept.values()} | _words(as_json(failed).replace(".", " "))

    def fit(described: Described, budget: int) -> Listing:
        return _fit(described, budget, lambda name: name not in words)

    # `returns` has a separate budget, so that a long one never displaces a tool.
    bare = {name: {key: tool[key] for key in tool if key != "returns"} for name, tool in request.tools.items()}
    tools = fit(bare, TOOLS_CHARACTERS)
    for name, returns in fit(_pick(request.tools, "returns"), DETAIL_CHARACTERS).kept.items():
        bare[name] |= returns
    shapes = fit(_pick(request.nodes, "output_shape"), DETAIL_CHARACTERS)
    return Excerpt(nodes, tools, shapes, fit(request.rules, DETAIL_CHARACTERS))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w-]+(?:\.[\w-]+)*", text))


def _pick(described: Described, key: str) -> Described:
    return {name: {key: each[key]} for name, each in described.items() if key in each}


def _line(name: str, described: dict[str, Any]) -> str:
    return f"{name}: {as_json(described)}"


def _fit(described: Described, budget: int, priority: Callable[[str], Any]) -> Listing:
    kept = set()
    for name in sorted(described, key=priority):
        if (size := len(_line(name, described[name])) + 1) <= budget:
            budget -= size
            kept.add(name)
    return Listing({name: each for name, each in described.items() if name in kept}, len(described) - len(kept))


def patch_schema(excerpt: Excerpt) -> JsonSchema:
    """Returns the answer's schema. Small models do best with single-purpose ops and names picked from lists."""
    return record({"reason": TEXT, "ops": {"type": "array", "items": {"anyOf": list(_operations(excerpt))}}})


def _operations(excerpt: Excerpt) -> Iterator[JsonSchema]:
    """Yields one schema per `op`: OpenAI refuses an `anyOf` whose branches start with the same key and value."""

    def ids(names: list[str]) -> JsonSchema:
        return TEXT if excerpt.nodes.left_out else one_of(names)

    tools = excerpt.tools.kept
    free = {
        name: node
        for name, node in excerpt.nodes.kept.items()
        if not node.get("locked") and node.get("status") in CHANGEABLE
    }
    editable = {name: tools[node["tool"]]["params"] for name, node in free.items() if _is_editable(node, tools)}
    if editable:
        args = dict.fromkeys(arg for params in editable.values() for arg in params)
        yield record({"op": one_of(["update"]), "id": ids(list(editable)), "arg": one_of(args), "value": TEXT})
    if tools:
        adding = one_of(["add", "replace"] if free else ["add"])
        yield record({"op": adding, "id": TEXT, "call": {"anyOf": call_schemas(tools)}})
    if removable := [name for name, node in free.items() if not (node.get("fixed") and "status" in node)]:
        yield record({"op": one_of(["remove"]), "id": ids(removable)})
    yield record({"op": one_of(["set"]), "id": TEXT, "key": one_of(SETTINGS), "value": TEXT})


def _is_editable(node: dict[str, Any], tools: Described) -> bool:
    return not node.get("fixed") and node["tool"] in tools and bool(tools[node["tool"]]["params"])


def plain_patch(answer: dict[str, Any], request: PlanRequest) -> dict[str, Any]:
    """Converts a model's single-purpose ops to patch ops. Any other op is left for the loader to validate."""
    if not isinstance(answer.get("ops"), list):
        return answer
    tools = {name: node["tool"] for name, node in request.nodes.items()}
    ops = []
    for op in answer["ops"]:
        match _with_call_inline(op):
            case {"op": "add" | "replace" as verb, "id": str(name), "tool": str(tool), "args": dict(args), **rest} if (
                not rest
            ):
                tools[name] = tool
                node = {"tool": tool, "args": decode_arguments(args, request.tools.get(tool))}
                ops.append({"op": "add" if verb == "add" else "update", "id": name, "node": node})
            case {"op": "update", "id": str(name), "arg": str(arg), "value": value, **rest} if not rest:
                args = decode_arguments({arg: value}, request.tools.get(tools.get(name, "")))
                ops.append({"op": "update", "id": name, "node": {"args": args}})
            case {"op": "set", "id": str(name), "key": str(key), "value": value, **rest} if not rest:
                ops.append({"op": "update", "id": name, "node": {key: _setting(key, value)}})
            case _:
                ops.append(op)
    return {**answer, "ops": ops}


def _with_call_inline(op: Any) -> Any:
    """Flattens `call`. A model that ignores the schema may write `tool` and `args` beside `op`."""
    match op:
        case {"call": dict(call), **rest} if call.keys() == {"tool", "args"}:
            return rest | call
    return op


def _setting(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if key == "needs":
        return re.findall(r"[\w-]+", value)
    return json_or_text(value) if key == "foreach" else value


class ModelPlanner:
    def __init__(self, ask: AskModel, model: str | None) -> None:
        self._ask = ask
        self._model = model

    async def __call__(self, request: PlanRequest) -> dict[str, Any]:
        excerpt = excerpt_of(request)
        is_repair = request.trigger == "failure"
        system = paragraphs(instructions("patch"), instructions("failure") if is_repair else None)
        question = paragraphs(_situation(request, excerpt), _refusal(request))
        turns: list[Turn] = [*examples("failure_examples" if is_repair else "order_examples"), ("user", question)]
        try:
            answer = json_in(
                await ask_with_retries(self._ask, Prompt(system, turns, patch_schema(excerpt), self._model))
            )
        except ValueError as problem:
            raise BadAnswer(f"the answer is not JSON: {problem}") from None
        except CallError as error:
            if error.kind == "output":
                raise BadAnswer(error.message) from None
            raise
        if not isinstance(answer, dict):
            raise BadAnswer("a patch is a mapping with reason and ops")
        return plain_patch(answer, request)


def _situation(request: PlanRequest, excerpt: Excerpt) -> str:
    return paragraphs(
        f"Tools:\n{excerpt.tools}",
        f"{instructions('rules')}\n{excerpt.rules}" if request.rules else None,
        as_data("inputs", request.inputs) if request.inputs else None,
        as_data("unfinished nodes" if request.report else "nodes", str(excerpt.nodes)),
        as_data("finished nodes", str(excerpt.shapes)) if excerpt.shapes.kept else None,
        request.report and as_data("report", request.report),
        f"{INSTRUCTION_LABELS[request.trigger]}: {request.instruction}",
        request.report and _failure(request.report),
    )


def _failure(report: str) -> str | None:
    """Returns the first failure, to repeat at the end, since a small model answers what it read last."""
    line = next((each for each in report.splitlines() if each.startswith("- ")), None)
    return line and as_data("failure to fix", line)


def _refusal(request: PlanRequest) -> str | None:
    if not request.problems:
        return None
    return paragraphs(
        None if request.refused is None else as_data("refused patch", as_json(request.refused)[:REFUSAL_CHARACTERS]),
        as_data("problems", "\n".join(request.problems)[:REFUSAL_CHARACTERS]),
        "Your last patch was refused for these problems, and none of it was applied. Write a new one.",
    )
