"""Validates values by a JSON Schema, after converting them to its types and filling in its defaults."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from yamldag.core.files import shipped
from yamldag.core.json_text import read_json
from yamldag.core.numbers import read_number
from yamldag.core.values import copy_value, to_text
from yamldag.language.document.builder import boolean_from, integer_from, plain_scalar
from yamldag.language.document.document import Place
from yamldag.language.document.reader import parse_yaml
from yamldag.language.document.source import KeyPath, path_text
from yamldag.language.schemas.explain import COLON_HINT, SchemaError, find_errors
from yamldag.language.schemas.subschema import Defer, JsonSchema, Mismatch, Subschema, every_schema, kind, resolve

READERS: dict[str, Callable[[str], Any]] = {"boolean": boolean_from, "number": read_number, "integer": integer_from}
# In text that is given for a list, these may or may not separate items.
ITEM_SEPARATOR = re.compile(r"[,\n]")
LIST_HINT = 'for several items write [a, b], and for one ["a, b"]'


class Schema:
    """A JSON Schema that converts and checks values, both those written in a file and those of a run."""

    def __init__(self, schema: JsonSchema, root: JsonSchema | None = None) -> None:
        """`root` is the schema that `$ref`s resolve in, if `schema` is a part of a larger one."""
        self.schema = schema
        self._subschema = Subschema(schema, schema if root is None else root)

    @property
    def kinds(self) -> frozenset[str]:
        """The JSON Schema types that a valid value may have."""
        return self._subschema.kinds

    @property
    def alternatives(self) -> list[JsonSchema]:
        """Schemas of which a valid value fits at least one: those of `anyOf`, `oneOf` or `$ref`."""
        subschemas = self._subschema.choices[0] if self._subschema.choices else self._subschema.parts[:1]
        return [subschema.written for subschema in subschemas]

    def conform(self, value: Any, place: Place, *, defer: Defer | None = None, what: str = "key") -> Any:
        """Converts a value that is written at `place`, and reports its errors there. Invalid parts are kept."""
        converted = Converter(place, defer).convert(self._subschema, value)
        for error in dict.fromkeys(find_errors(self._subschema, converted, defer, what)):
            _report(error, place)
        return converted

    def accept(self, value: Any) -> Any:
        """Converts a run-time value, fills in nested defaults, and checks it. Raises Mismatch."""
        if type(value) in self._subschema.free_types:
            return value
        value = Converter().convert(self._subschema, value)
        if self._has_defaults:
            value = _with_defaults(self._subschema, value)
        self.check(value)
        return value

    def check(self, value: Any) -> None:
        """Raises Mismatch unless the value is valid without conversion."""
        if error := next(find_errors(self._subschema, value), None):
            raise Mismatch(_error_text(error))

    def from_text(self, text: str) -> Any:
        """Parses text from the command line as the declared type, and then acts as `accept`."""
        return self.accept(_read(self._subschema, text))

    @cached_property
    def _has_defaults(self) -> bool:
        return any(at and "default" in each for at, each in every_schema(self._subschema.root))


@cache
def format_schema(name: str) -> Schema:
    """Returns a shipped schema, such as `workflow`, or a part of one, such as `workflow#/$defs/node`."""
    file, _, fragment = name.partition("#")
    if not fragment:
        return Schema(_read_shipped(file))
    root = format_schema(file).schema
    return Schema(resolve(root, f"#{fragment}"), root)


def _read_shipped(name: str) -> Any:
    """Reads a shipped schema, with the workflow's definitions copied in so that every `$ref` is local."""
    text = (shipped("schemas") / f"{name}.schema.json").read_text(encoding="utf-8")
    local = text.replace('"workflow.schema.json#/', '"#/')
    schema = read_json(local, check=False)
    if local != text:
        schema["$defs"] = _read_shipped("workflow")["$defs"] | schema.get("$defs", {})
    return schema


class Converter:
    """Converts a value to the types of its schema, such as "5" to 5. It never changes its input.

    `place` is where the value is written, if in a file. A scalar that becomes text then keeps its spelling.
    """

    def __init__(self, place: Place | None = None, defer: Defer | None = None) -> None:
        self.place = place
        self.defer = defer

    def convert(self, subschema: Subschema, value: Any, at: KeyPath = ()) -> Any:
        if isinstance(value, Decimal) and "number" not in subschema.kinds and subschema.allows_kind_of(value):
            value = int(value)  # JSON Schema calls 5.0 an integer, but Python's `range` does not.
        return value if subschema.fits(value, self.defer) else self._convert_invalid(subschema, value, at)

    def _convert_invalid(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        if not isinstance(value, list | dict):
            value = self._scalar(subschema, value, at)
        if (
            value is not None
            and "array" in subschema.kinds
            and not subschema.allows_kind_of(value)
            and not subschema.choices
        ):
            value = [value]
        value = self._entries(subschema, value, at)
        for part in subschema.parts_for(value):
            value = self.convert(part, value, at)
        for branches in subschema.choices:
            value = self._choose(branches, value, at)
        return value

    def _scalar(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        """Returns the first valid conversion, or else one of the right type, which gives a clearer error."""
        candidates = list(self._candidates(subschema.kinds, value, at))
        fallback = candidates[0] if candidates and not subschema.allows_kind_of(value) else value
        return next(filter(subschema.fits, candidates), fallback)

    def _candidates(self, kinds: frozenset[str], value: Any, at: KeyPath) -> Iterator[Any]:
        if type(value) is str:
            for name, read in READERS.items():
                if name in kinds and (candidate := read(value)) is not None:
                    yield candidate
        elif value is None:
            if kinds == {"string"} and (text := self._typed(at)) is not None:
                yield text
        elif "string" in kinds and kind(value) in ("boolean", "integer", "number"):
            yield (self._typed(at) if isinstance(value, bool) else None) or to_text(value)

    def _typed(self, at: KeyPath) -> str | None:
        return self.place.document.typed(self.place.at + at) if self.place else None

    def _entries(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        result = value
        left_out = []
        for step, inner in subschema.invalid_entries(value, self.defer):
            entry = self._convert_invalid(inner, result[step], (*at, step))
            is_optional = step in subschema.properties and step not in subschema.schema.get("required", ())
            if value[step] is None and is_optional and not (entry and inner.fits(entry)):
                left_out.append(step)
            if result is value:
                result = value.copy()
            result[step] = entry
        for step in left_out:
            result.pop(step, None)
        return result

    def _choose(self, branches: list[Subschema], value: Any, at: KeyPath) -> Any:
        """Converts by the branches that allow the value's type, or else by those that take a list."""
        if any(branch.fits(value, self.defer) for branch in branches):
            return value
        likely = [branch for branch in branches if branch.allows_kind_of(value)]
        likely = likely or [branch for branch in branches if "array" in branch.kinds]
        tried = [(branch, self._convert_invalid(branch, value, at)) for branch in likely]
        tried = [(branch, result) for branch, result in tried if branch.fits(result, self.defer)][:1] or tried
        if len(tried) > 1:
            tried.sort(key=lambda pair: len(set(find_errors(pair[0], pair[1], self.defer))))
        return tried[0][1] if tried else value


def _with_defaults(subschema: Subschema, value: Any) -> Any:
    """Returns the value with the `default` of every missing property filled in, at any depth."""
    if not isinstance(value, dict | list) or type(value) in subschema.free_types:
        return value
    result: Any = value.copy()
    for step in value if isinstance(value, dict) else range(len(value)):
        for inner in subschema.for_step(step):
            result[step] = _with_defaults(inner, result[step])
    if isinstance(value, dict):
        for key, inner in subschema.properties.items():
            if key not in value:
                result.update(_default_entry(key, inner))
    fitting = (next((each for each in branches if each.fits(result)), None) for branches in subschema.choices)
    for part in [*subschema.parts_for(result), *filter(None, fitting)]:
        result = _with_defaults(part, result)
    return result


def _default_entry(key: str, subschema: Subschema) -> dict[str, Any]:
    """Returns the key with its default. An invalid default, such as null for text, only marks it as optional."""
    for each in (subschema, *subschema.parts):
        if "default" in each.schema:
            default = _with_defaults(subschema, copy_value(each.schema["default"]))
            return {key: default} if subschema.fits(default) else {}
    return {}


def anchor_paths(values: dict[str, Any], schemas: Mapping[str, JsonSchema], folder: Path) -> None:
    """Makes each `format: path` value absolute, at any depth, by joining it to `folder`."""
    for name, value in values.items():
        if isinstance(value, str | list | dict) and (schema := schemas.get(name)) and "'path'" in repr(schema):
            values[name] = _with_absolute_paths(Subschema(schema, schema), value, folder)


def _with_absolute_paths(subschema: Subschema, value: Any, folder: Path) -> Any:
    if isinstance(value, str) and subschema.schema.get("format") == "path":
        path = os.path.expanduser(value)
        return path if not path or os.path.isabs(path) else os.path.join(folder.absolute(), path)
    if "array" in subschema.own_kinds and value is not None and not subschema.allows_kind_of(value):
        return _with_absolute_paths(subschema.for_step(0)[0], value, folder)  # It will become a list of one.
    parts = list(subschema.parts_for(value))
    for branches in subschema.choices:
        # A value that has yet to be converted may fit no branch.
        likely = [each for each in branches if each.fits(value)] or [
            each for each in branches if each.allows_kind_of(value)
        ]
        parts += (likely or [each for each in branches if "array" in each.kinds])[:1]
    if isinstance(value, dict | list):
        value = value.copy()
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            for inner in subschema.for_step(step):
                if inner.schema:
                    value[step] = _with_absolute_paths(inner, value[step], folder)
    for part in parts:
        value = _with_absolute_paths(part, value, folder)
    return value


def may_be_several_items(value: Any) -> bool:
    """Whether text such as `a, b`, given for a list, could mean one item or several."""
    return isinstance(value, str) and bool(ITEM_SEPARATOR.search(value.strip()))


def _read(subschema: Subschema, text: str) -> Any:
    kinds = subschema.kinds
    if "string" in kinds:
        return text
    if "null" in kinds and plain_scalar(text) is None:
        return None
    if "array" in kinds and not text.strip():
        return []
    is_parsed = "object" in kinds or ("array" in kinds and text.lstrip().startswith(("[", "{", "- ", "-\n")))
    value = _read_collection(text) if is_parsed else text
    if "array" in kinds and may_be_several_items(value):
        raise Mismatch(f"the text could be one item or several; {LIST_HINT}")
    if is_parsed:
        return value
    if kinds == {"array"} or kinds == {"array", "null"}:
        [item] = subschema.for_step(0)
        return [plain_scalar(text) if item.written is True else _read(item, text)]
    return text


def _read_collection(text: str) -> Any:
    try:
        value = parse_yaml(text)
    except ValueError as error:
        raise Mismatch(f"expected YAML or JSON: {error}") from None
    return value if isinstance(value, list | dict) else text


def _report(error: SchemaError, place: Place) -> None:
    at = place.at + error.at
    # Drop the index that a single value gained when it was converted to a list.
    path = tuple(step for i, step in enumerate(at) if step != 0 or isinstance(place.document.value_at(at[:i]), list))
    last_key = max((index for index, step in enumerate(path) if isinstance(step, str)), default=0)
    name = "" if error.is_key else path_text(path[last_key:])
    message = f"{name}: {error.message}" if name else error.message
    points_at_key = error.is_key or error.code == "missing-key"
    Place(place.document, at, place.found).error(error.code, message, error.hint, key=points_at_key)


def _error_text(error: SchemaError) -> str:
    at = error.at[:-1] if error.is_key else error.at
    text = f"at {path_text(at)}: {error.message}" if at else error.message
    return f"{text}; {error.hint}" if error.hint not in (None, COLON_HINT) else text
