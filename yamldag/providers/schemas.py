"""Builds and reduces JSON Schemas for providers' structured output. Answers are still checked against the original."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from yamldag.providers.prompting import json_or_text

JsonSchema = Mapping[str, Any]
TEXT: JsonSchema = {"type": "string"}
# The key under which a value is asked for when it is not an object, which a schema's root must be.
ENVELOPE = "value"
TYPE_NAMES = {type(None): "null", bool: "boolean", int: "integer"}
UNSUPPORTED_KEYWORDS = ("$ref", "allOf", "patternProperties", "prefixItems")
# Has the keys `description`, `params` and `required`.
ToolDescription = Mapping[str, Any]
# Holds all the arguments of a tool whose parameters are unknown, since a strict schema has no free-form mapping.
ALL_ARGUMENTS_KEY = "arguments_as_json_object"


class _Unsupported(Exception):
    pass


def record(properties: Mapping[str, JsonSchema]) -> dict[str, Any]:
    """Returns the schema of an object with exactly these keys, all required."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def one_of(texts: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(texts)}


def portable(schema: JsonSchema) -> dict[str, Any] | None:
    """Reduces a schema to its structure. Returns None for a free-form map, an untyped value or a recursion."""
    try:
        return _reduced(schema)
    except _Unsupported:
        return None


def _reduced(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, Mapping) or any(key in schema for key in UNSUPPORTED_KEYWORDS):
        raise _Unsupported
    description = {"description": schema["description"]} if "description" in schema else {}
    if "const" in schema or "enum" in schema:
        return description | _literals(schema["enum"] if "enum" in schema else [schema["const"]])
    kind = schema.get("type", "object" if "properties" in schema else None)
    if isinstance(kind, list):
        return description | {"anyOf": [_typed(each, schema) for each in kind]}
    if kind is None and (variants := schema.get("anyOf") or schema.get("oneOf")):
        return description | {"anyOf": [_reduced(each) for each in variants]}
    return description | _typed(kind, schema)


def _literals(values: list[Any]) -> dict[str, Any]:
    if not values or any(isinstance(each, list | dict) for each in values):
        raise _Unsupported
    # OpenAI requires a type beside every enum.
    by_type: dict[str, list[Any]] = {}
    for value in values:
        by_type.setdefault(TYPE_NAMES.get(type(value), "string" if isinstance(value, str) else "number"), []).append(
            value
        )
    branches = [{"type": kind} if kind == "null" else {"type": kind, "enum": some} for kind, some in by_type.items()]
    return branches[0] if len(branches) == 1 else {"anyOf": branches}


def _typed(kind: str | None, schema: JsonSchema) -> dict[str, Any]:
    if kind is None:
        raise _Unsupported
    if kind == "array":
        return {"type": kind, "items": _reduced(schema.get("items"))}
    if kind != "object":
        return {"type": kind}
    properties, required, others = (
        schema.get("properties", {}),
        schema.get("required", []),
        schema.get("additionalProperties"),
    )
    if others or set(required) - set(properties) or not (properties or others is False):
        raise _Unsupported
    return record({name: _reduced(each) for name, each in properties.items()}) | {"required": list(required)}


def fits_anthropic(schema: JsonSchema) -> bool:
    """Whether a portable schema is within Anthropic's documented limits."""
    parts = list(_subschemas(schema))
    return sum(map(_optional_count, parts)) <= 24 and sum("anyOf" in each for each in parts) <= 16


def fits_openai_strict_mode(schema: JsonSchema) -> bool:
    """Whether a portable schema is within OpenAI's documented limits."""
    parts = list(_subschemas(schema))
    names = [name for each in parts for name in each.get("properties", ())]
    enums = [list(map(str, each["enum"])) for each in parts if "enum" in each]
    choices = [choice for enum in enums for choice in enum]
    return (
        not any(_optional_count(each) or _branches_start_alike(each) for each in parts)
        and all(len(enum) <= 250 or sum(map(len, enum)) <= 15_000 for enum in enums)
        and len(names) <= 5_000
        and len(choices) <= 1_000
        and sum(map(len, [*names, *choices])) <= 120_000
        and _depth(schema) <= 10
    )


def _children(schema: JsonSchema) -> list[JsonSchema]:
    items = [schema["items"]] if "items" in schema else []
    return [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items]


def _subschemas(schema: JsonSchema) -> Iterator[JsonSchema]:
    yield schema
    for child in _children(schema):
        yield from _subschemas(child)


def _depth(schema: JsonSchema) -> int:
    return ("anyOf" not in schema) + max(map(_depth, _children(schema)), default=0)


def _optional_count(schema: JsonSchema) -> int:
    return len(schema.get("properties", ())) - len(schema.get("required", ()))


def _branches_start_alike(schema: JsonSchema) -> bool:
    """Whether two objects of an `anyOf` can start with the same key and value."""
    # For each first key, the values that earlier branches allow; None for any.
    taken: dict[str, set[Any] | None] = {}
    for branch in schema.get("anyOf", ()):
        for key, first in islice(branch.get("properties", {}).items(), 1):
            earlier, values = taken.get(key, set()), set(first["enum"]) if "enum" in first else None
            if key in taken and (earlier is None or values is None or earlier & values):
                return True
            taken[key] = values and values | (earlier or set())
    return False


def call_schemas(tools: Mapping[str, ToolDescription]) -> list[JsonSchema]:
    """Returns one `anyOf` branch for a call of each tool."""
    return [record({"tool": one_of([name]), "args": _arguments_schema(tool)}) for name, tool in tools.items()]


def _arguments_schema(tool: ToolDescription) -> JsonSchema:
    """Asks for each argument as text, since a strict schema can't say "any value". Null means omitted."""
    if tool.get("open_ended") and not tool["params"]:
        return record({ALL_ARGUMENTS_KEY: TEXT})
    return record(
        {
            name: _text(param) if name in tool["required"] else {"anyOf": [_text(param), {"type": "null"}]}
            for name, param in tool["params"].items()
        }
    )


def _text(param: JsonSchema) -> JsonSchema:
    return one_of(param["enum"]) if param.get("type") == "string" and param.get("enum") else TEXT


def decode_arguments(args: Mapping[str, Any], tool: ToolDescription | None) -> dict[str, Any]:
    if list(args) == [ALL_ARGUMENTS_KEY] and isinstance(whole := _decoded(args[ALL_ARGUMENTS_KEY] or {}, {}), dict):
        return whole
    params = tool["params"] if tool else {}
    return {name: _decoded(value, params.get(name, {})) for name, value in args.items() if value is not None}


def _decoded(value: Any, param: JsonSchema) -> Any:
    return json_or_text(value) if isinstance(value, str) and param.get("type") != "string" else value
