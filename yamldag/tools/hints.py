"""A type hint as JSON Schema, with the way from a JSON value back to that type."""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import pathlib
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from yamldag.core.errors import CallError


class Hint(NamedTuple):
    schema: dict[str, Any]
    convert: Callable[[Any], Any] | None = None


def _decimal(value: Any) -> decimal.Decimal:
    try:
        return decimal.Decimal(str(value))
    except decimal.InvalidOperation:
        raise CallError("args", "an argument is no decimal number") from None


ANYTHING = Hint({})
SIMPLE = {
    str: Hint({"type": "string"}),
    int: Hint({"type": "integer"}),
    float: Hint({"type": "number"}),
    bool: Hint({"type": "boolean"}),
    type(None): Hint({"type": "null"}),
    bytes: Hint({"type": "string"}, lambda value: value.encode() if isinstance(value, str) else value),
    datetime.date: Hint({"type": "string", "format": "date"}, datetime.date.fromisoformat),
    datetime.datetime: Hint({"type": "string", "format": "date-time"}, datetime.datetime.fromisoformat),
    decimal.Decimal: Hint({"type": ["number", "string"]}, _decimal),
    pathlib.Path: Hint({"type": "string"}, pathlib.Path),
}
SEQUENCES = (list, tuple, set, frozenset, collections.abc.Sequence, collections.abc.Iterable)


def read_hint(hint: Any, enclosing: tuple[Any, ...] = ()) -> Hint:
    """A type that JSON Schema can't state takes any value."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Annotated:
        inner = read_hint(parts[0], enclosing)
        notes = [part for part in parts[1:] if isinstance(part, str)]
        return Hint({**inner.schema, "description": notes[0]}, inner.convert) if notes else inner
    if origin is typing.Literal:
        return _choice(list(parts))
    if origin in (typing.Union, types.UnionType):
        return _union([read_hint(part, enclosing) for part in parts])
    if origin in SEQUENCES:
        alike = len(parts) == 1 or parts[1:] == (...,)
        return _sequence(origin, read_hint(parts[0], enclosing) if alike else ANYTHING)
    if origin in (dict, collections.abc.Mapping) or typing.is_typeddict(hint):
        values = read_hint(parts[1], enclosing) if parts else ANYTHING
        return Hint({"type": "object", **({"additionalProperties": values.schema} if values.schema else {})})
    if not isinstance(hint, type) or hint in enclosing:
        return ANYTHING
    if issubclass(hint, enum.Enum):
        return Hint(_choice([member.value for member in hint]).schema, hint)
    return _record(hint, enclosing) if dataclasses.is_dataclass(hint) else SIMPLE.get(hint, ANYTHING)


def _choice(values: list[Any]) -> Hint:
    kinds = {type(value) for value in values}
    return Hint({**(SIMPLE.get(kinds.pop(), ANYTHING).schema if len(kinds) == 1 else {}), "enum": values})


def _union(members: list[Hint]) -> Hint:
    real = [member for member in members if member.schema != {"type": "null"}]
    return Hint({"anyOf": [member.schema for member in members]}, real[0].convert if len(real) == 1 else None)


def _sequence(origin: Any, item: Hint) -> Hint:
    schema = {"type": "array", **({"items": item.schema} if item.schema else {})}
    build = origin if origin in (tuple, set, frozenset) else list
    if build is list and not item.convert:
        return Hint(schema)
    return Hint(schema, lambda values: build(_converted(item, value) for value in values))


def _record(cls: Any, enclosing: tuple[Any, ...]) -> Hint:
    annotations = typing.get_type_hints(cls)
    fields = [field for field in dataclasses.fields(cls) if field.init]
    hints = {field.name: read_hint(annotations[field.name], (*enclosing, cls)) for field in fields}
    schema = {
        "type": "object",
        "properties": {name: hint.schema for name, hint in hints.items()},
        "required": [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING],
        "additionalProperties": False,
    }
    return Hint(schema, lambda values: cls(**{name: _converted(hints[name], each) for name, each in values.items()}))


def _converted(hint: Hint, value: Any) -> Any:
    return hint.convert(value) if hint.convert and value is not None else value
