"""JSON Schema within what structured output supports. What is left out here is still checked when the answer comes."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

Schema = Mapping[str, Any]
TEXT: Schema = {"type": "string"}
# The key under which a value is asked for when it is no object, as the root of a schema must be.
ENVELOPE = "value"
BEYOND_REACH = ("$ref", "allOf", "patternProperties", "prefixItems")


class Size(NamedTuple):
    optional: int
    unions: int
    choices: int
    levels: int


class _Unsupported(Exception):
    pass


def record(properties: Mapping[str, Schema]) -> dict[str, Any]:
    """An object with just these keys, all required."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def one_of(texts: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(texts)}


def portable(schema: Schema) -> dict[str, Any] | None:
    """The structure alone. None for a free-form map, a value of any type or a recursion, which no provider takes."""
    try:
        return _reduced(schema)
    except _Unsupported:
        return None


def _reduced(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, Mapping) or any(key in schema for key in BEYOND_REACH):
        raise _Unsupported
    about = {"description": schema["description"]} if "description" in schema else {}
    if "const" in schema or "enum" in schema:
        return about | _literals(schema["enum"] if "enum" in schema else [schema["const"]])
    kind = schema.get("type", "object" if "properties" in schema else None)
    if isinstance(kind, list):
        return about | {"anyOf": [_typed(each, schema) for each in kind]}
    if kind is None and (variants := schema.get("anyOf") or schema.get("oneOf")):
        return about | {"anyOf": [_reduced(each) for each in variants]}
    return about | _typed(kind, schema)


def _literals(values: list[Any]) -> dict[str, Any]:
    if not values or any(isinstance(each, list | dict) for each in values):
        raise _Unsupported
    return one_of(values) if all(isinstance(each, str) for each in values) else {"enum": values}


def _typed(kind: str | None, schema: Schema) -> dict[str, Any]:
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


def measure(schema: Schema) -> Size:
    """Of a portable schema."""
    properties = schema.get("properties", {})
    parts = [*properties.values(), *schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])]
    sizes = [measure(each) for each in parts]
    return Size(
        len(properties) - len(schema.get("required", ())) + sum(each.optional for each in sizes),
        ("anyOf" in schema) + sum(each.unions for each in sizes),
        len(schema.get("enum", ())) + sum(each.choices for each in sizes),
        ("anyOf" not in schema) + max((each.levels for each in sizes), default=0),
    )
