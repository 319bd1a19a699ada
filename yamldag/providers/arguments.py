"""A tool's arguments as a model is asked for them: each as text, since a schema can't say "any value"."""

from collections.abc import Mapping
from typing import Any

from yamldag.providers.answers import json_or_text
from yamldag.providers.schemas import TEXT, Schema, one_of, record

# `description`, `params` and `required`.
Described = Mapping[str, Any]
# Holds all the arguments of a tool whose own are not known, since a strict schema has no free-form mapping.
ALL_IN_ONE = "arguments_as_json_object"


def call_schemas(tools: Mapping[str, Described]) -> list[Schema]:
    """The branches of an `anyOf` that offers a call of each tool."""
    return [record({"tool": one_of([name]), "args": _arguments_schema(tool)}) for name, tool in tools.items()]


def _arguments_schema(tool: Described) -> Schema:
    """Null stands for an argument that is not given."""
    if tool.get("open_ended") and not tool["params"]:
        return record({ALL_IN_ONE: TEXT})
    return record(
        {
            name: _text(param) if name in tool["required"] else {"anyOf": [_text(param), {"type": "null"}]}
            for name, param in tool["params"].items()
        }
    )


def _text(param: Schema) -> Schema:
    return one_of(param["enum"]) if param.get("type") == "string" and param.get("enum") else TEXT


def decode_arguments(args: Mapping[str, Any], tool: Described | None) -> dict[str, Any]:
    if list(args) == [ALL_IN_ONE] and isinstance(whole := _decoded(args[ALL_IN_ONE] or {}, {}), dict):
        return whole
    params = tool["params"] if tool else {}
    return {name: _decoded(value, params.get(name, {})) for name, value in args.items() if value is not None}


def _decoded(value: Any, param: Schema) -> Any:
    return json_or_text(value) if isinstance(value, str) and param.get("type") != "string" else value
