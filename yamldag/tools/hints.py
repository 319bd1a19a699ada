"""A type hint as JSON Schema, with the way from a JSON value back to that type."""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import sys
import types
import typing
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from yamldag.core.numbers import exact, is_number, read_number, to_floats
from yamldag.core.values import copy_value, normalize

Converter = Callable[[Any], Any]


class Hint(NamedTuple):
    schema: dict[str, Any]
    convert: Converter | None = None


def _decimal(value: Any) -> decimal.Decimal:
    try:
        return decimal.Decimal(value)
    except decimal.InvalidOperation:
        raise ValueError("it is no decimal number") from None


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
    uuid.UUID: Hint({"type": "string", "format": "uuid"}, uuid.UUID),
}
SEQUENCES = (list, tuple, set, frozenset, collections.abc.Sequence, collections.abc.Iterable)


def resolved(annotation: Any, owner: object) -> Any:
    """An annotation with its text evaluated where `owner` was written."""
    function = inspect.unwrap(owner) if callable(owner) else owner
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", vars(module) if module else {})
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):  # It means something only to type checkers or people.
        return Any


def read_hint(hint: Any, enclosing: tuple[Any, ...] = ()) -> Hint:
    """A type that JSON Schema can't state takes any value."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        inner = read_hint(parts[0], enclosing)
        notes = [part for part in parts[1:] if isinstance(part, str)]
        return Hint({**inner.schema, "description": notes[0]}, inner.convert) if notes else inner
    if isinstance(hint, typing.NewType):
        return read_hint(hint.__supertype__, enclosing)
    if origin is typing.Literal:
        return _choice(parts)
    if origin in (typing.Union, types.UnionType):
        return _union([read_hint(part, enclosing) for part in parts])
    if origin is tuple and parts and parts[-1] is not ...:
        return _fixed_tuple([read_hint(part, enclosing) for part in parts])
    if origin in SEQUENCES:
        return _sequence(origin, read_hint(parts[0], enclosing) if parts else ANYTHING)
    if origin in (dict, collections.abc.Mapping):
        return _mapping(read_hint(parts[1], enclosing) if parts else ANYTHING)
    return _class(hint, enclosing) if isinstance(hint, type) and hint not in enclosing else ANYTHING


def converted(hint: Hint, value: Any) -> Any:
    return hint.convert(value) if hint.convert and value is not None else value


def numbers_for(hint: Any, enclosing: tuple[Any, ...] = ()) -> Converter:
    """Copies a value for Python code: with a Decimal wherever the hint names that type, and floats elsewhere."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is decimal.Decimal:
        return _as_decimal
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return numbers_for(parts[0], enclosing)
    if isinstance(hint, typing.NewType):
        return numbers_for(hint.__supertype__, enclosing)
    if type(hint).__name__ == "TypeAliasType" and hint not in enclosing:
        return numbers_for(hint.__value__, (*enclosing, hint))
    if isinstance(hint, type) and (typing.is_typeddict(hint) or dataclasses.is_dataclass(hint)):
        return _numbers_in_record(hint, enclosing)
    ways = [numbers_for(part, enclosing) for part in parts if part is not ...]
    if all(way is to_floats for way in ways):
        return to_floats
    if origin in (typing.Union, types.UnionType):
        return _numbers_in_union(parts, [way for way in ways if way is not to_floats])
    if origin is tuple and len(ways) > 1:
        return _by_entry(list, dict(enumerate(ways)), to_floats)
    is_mapping = isinstance(origin, type) and issubclass(origin, collections.abc.Mapping)
    return _by_entry(dict if is_mapping else list, {}, ways[-1])


def _as_decimal(value: Any) -> Any:
    number = read_number(value) if isinstance(value, str) else value
    return decimal.Decimal(number) if is_number(number) else copy_value(value)


def _by_entry(kind: type, ways: dict[Any, Converter], otherwise: Converter) -> Converter:
    """A value of another kind is left as it is, since it may be meant for another member of a union."""

    def convert(value: Any) -> Any:
        if not isinstance(value, list | dict) or type(value) is not kind:
            return copy_value(value)
        if isinstance(value, dict):
            return {key: ways.get(key, otherwise)(each) for key, each in value.items()}
        return [ways.get(index, otherwise)(each) for index, each in enumerate(value)]

    return convert


def _numbers_in_record(cls: Any, enclosing: tuple[Any, ...]) -> Converter:
    if cls in enclosing:
        return lambda value: numbers_for(cls)(value)
    is_dataclass = dataclasses.is_dataclass(cls)
    annotations = {field.name: field.type for field in dataclasses.fields(cls)} if is_dataclass else cls.__annotations__
    ways = {name: numbers_for(resolved(each, cls), (*enclosing, cls)) for name, each in annotations.items()}
    return to_floats if all(way is to_floats for way in ways.values()) else _by_entry(dict, ways, to_floats)


def _numbers_in_union(members: tuple[Any, ...], ways: list[Converter]) -> Converter:
    """Text stays text, and an integer an integer, if the union has that type."""

    def convert(value: Any) -> Any:
        if type(value) in (str, int) and type(value) in members:
            return value
        for way in ways:
            value = way(value)
        return value

    return convert


def _class(cls: Any, enclosing: tuple[Any, ...]) -> Hint:
    if issubclass(cls, enum.Enum):
        return _choice(list(cls))
    if typing.is_typeddict(cls):
        required = [name for name in cls.__annotations__ if name in cls.__required_keys__]
        return _record(cls, cls.__annotations__, required, enclosing)
    if dataclasses.is_dataclass(cls):
        fields = [field for field in dataclasses.fields(cls) if field.init]
        required = [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]
        return _record(cls, {field.name: field.type for field in fields}, required, enclosing)
    return SIMPLE.get(cls, ANYTHING)


def _choice(choices: collections.abc.Sequence[Any]) -> Hint:
    values = [to_floats(choice.value if isinstance(choice, enum.Enum) else choice) for choice in choices]
    kinds = {type(value) for value in values}
    schema = {
        **(SIMPLE.get(kinds.pop(), ANYTHING).schema if len(kinds) == 1 else {}),
        "enum": list(map(_stated, values)),
    }
    return Hint(schema, lambda value: choices[values.index(value)])


def _stated(value: Any) -> Any:
    return exact(value) if isinstance(value, float) else value


def _union(members: list[Hint]) -> Hint:
    schema = {"anyOf": [member.schema for member in members]}
    if not any(member.convert for member in members):
        return Hint(schema)

    def convert(value: Any) -> Any:
        return converted(next((member for member in members if _fits(member, value)), ANYTHING), value)

    return Hint(schema, convert)


def _fits(hint: Hint, value: Any) -> bool:
    from yamldag.language.schemas.schema import Schema
    from yamldag.workflow.fields import fits

    return fits(Schema(hint.schema), normalize(value))


def _sequence(origin: Any, item: Hint) -> Hint:
    schema = {"type": "array", **({"items": item.schema} if item.schema else {})}
    build = origin if origin in (tuple, set, frozenset) else list
    if build is list and not item.convert:
        return Hint(schema)
    return Hint(schema, lambda values: build(converted(item, value) for value in values))


def _fixed_tuple(items: list[Hint]) -> Hint:
    size = {"minItems": len(items), "maxItems": len(items)}
    schema = {"type": "array", "prefixItems": [item.schema for item in items], **size}
    return Hint(schema, lambda values: tuple(map(converted, items, values)))


def _mapping(entry: Hint) -> Hint:
    schema = {"type": "object", **({"additionalProperties": entry.schema} if entry.schema else {})}
    if not entry.convert:
        return Hint(schema)
    return Hint(schema, lambda values: {key: converted(entry, value) for key, value in values.items()})


def _record(cls: Any, annotations: dict[str, Any], required: list[str], enclosing: tuple[Any, ...]) -> Hint:
    hints = {name: read_hint(resolved(each, cls), (*enclosing, cls)) for name, each in annotations.items()}
    properties = {name: hint.schema for name, hint in hints.items()}
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return Hint(schema, lambda values: cls(**{name: converted(hints[name], each) for name, each in values.items()}))
