"""The narrow operations that a model is offered, and their conversion to a plain patch.

Small models do well when an operation says one thing, and when ids, tools and arguments are picked from a list.
"""

import re
from collections.abc import Iterator
from typing import Any

from yamldag.planner.excerpt import Excerpt
from yamldag.planner.request import Described, PlanRequest
from yamldag.providers.answers import json_or_text
from yamldag.providers.arguments import call_schemas, decode_arguments
from yamldag.providers.schemas import TEXT, Schema, one_of, record

SETTINGS = ("needs", "when", "join", "foreach", "description")
CHANGEABLE = (None, "pending", "failed")


def patch_schema(excerpt: Excerpt) -> Schema:
    return record({"reason": TEXT, "ops": {"type": "array", "items": {"anyOf": list(_operations(excerpt))}}})


def _operations(excerpt: Excerpt) -> Iterator[Schema]:
    """One branch for each `op`: OpenAI refuses an `anyOf` whose branches start with the same key and value."""

    def ids(names: list[str]) -> Schema:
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
    """What is not one of the narrow operations stays as it is, for admission to judge."""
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
    """A model that is not held to the schema may write `tool` and `args` beside `op`, so both forms are read."""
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
