"""Converts type hints to JSON Schema, and JSON values to the hinted types.

pydantic's `TypeAdapter` does this too, but importing it would add about a third to the time of a short run.
"""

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
        raise ValueError("it is not a decimal number") from None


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


def resolve_annotation(annotation: Any, owner: object) -> Any:
    """Evaluates a string annotation in the module that defines `owner`."""
    function = inspect.unwrap(owner) if callable(owner) else owner
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", vars(module) if module else {})
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):  # Not valid at run time.
        return Any


def read_hint(hint: Any, enclosing: tuple[Any, ...] = ()) -> Hint:
    """Returns the schema and converter for a hint. A type that JSON Schema can't express accepts any value."""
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


def number_converter(hint: Any, enclosing: tuple[Any, ...] = ()) -> Converter:
    """Returns a function that copies a value, with a Decimal where the hint has that type and floats elsewhere."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is decimal.Decimal:
        return _as_decimal
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return number_converter(parts[0], enclosing)
    if isinstance(hint, typing.NewType):
        return number_converter(hint.__supertype__, enclosing)
    if type(hint).__name__ == "TypeAliasType" and hint not in enclosing:
        return number_converter(hint.__value__, (*enclosing, hint))
    if isinstance(hint, type) and (typing.is_typeddict(hint) or dataclasses.is_dataclass(hint)):
        return _numbers_in_record(hint, enclosing)
    converters = [number_converter(part, enclosing) for part in parts if part is not ...]
    if all(converter is to_floats for converter in converters):
        return to_floats
    if origin in (typing.Union, types.UnionType):
        return _numbers_in_union(parts, [converter for converter in converters if converter is not to_floats])
    if origin is tuple and len(converters) > 1:
        return _by_entry(list, dict(enumerate(converters)), to_floats)
    is_mapping = isinstance(origin, type) and issubclass(origin, collections.abc.Mapping)
    return _by_entry(dict if is_mapping else list, {}, converters[-1])


def _as_decimal(value: Any) -> Any:
    number = read_number(value) if isinstance(value, str) else value
    return decimal.Decimal(number) if is_number(number) else copy_value(value)


def _by_entry(kind: type, converters: dict[Any, Converter], default: Converter) -> Converter:
    """Converts each entry of a list or dict. Other values are kept, since they may fit another union member."""

    def convert(value: Any) -> Any:
        if not isinstance(value, list | dict) or type(value) is not kind:
            return copy_value(value)
        if isinstance(value, dict):
            return {key: converters.get(key, default)(each) for key, each in value.items()}
        return [converters.get(index, default)(each) for index, each in enumerate(value)]

    return convert


def _numbers_in_record(cls: Any, enclosing: tuple[Any, ...]) -> Converter:
    if cls in enclosing:
        return lambda value: number_converter(cls)(value)
    is_dataclass = dataclasses.is_dataclass(cls)
    annotations = {field.name: field.type for field in dataclasses.fields(cls)} if is_dataclass else cls.__annotations__
    converters = {
        name: number_converter(resolve_annotation(each, cls), (*enclosing, cls)) for name, each in annotations.items()
    }
    return (
        to_floats
        if all(converter is to_floats for converter in converters.values())
        else _by_entry(dict, converters, to_floats)
    )


def _numbers_in_union(members: tuple[Any, ...], converters: list[Converter]) -> Converter:
    """Text stays text, and an integer an integer, if the union has that type."""

    def convert(value: Any) -> Any:
        if type(value) in (str, int) and type(value) in members:
            return value
        for converter in converters:
            value = converter(value)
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
        "enum": list(map(_exact, values)),
    }
    return Hint(schema, lambda value: choices[values.index(value)])


def _exact(value: Any) -> Any:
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
    hints = {name: read_hint(resolve_annotation(each, cls), (*enclosing, cls)) for name, each in annotations.items()}
    properties = {name: hint.schema for name, hint in hints.items()}
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return Hint(schema, lambda values: cls(**{name: converted(hints[name], each) for name, each in values.items()}))
