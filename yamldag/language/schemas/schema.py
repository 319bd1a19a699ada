"""A JSON Schema put to work on the values in a file and on those of a run."""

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
from yamldag.language.document.document import Document, Place
from yamldag.language.document.reader import parse_yaml
from yamldag.language.document.source import KeyPath, path_text
from yamldag.language.schemas.explain import COLON_HINT, Defer, Explainer, Problem
from yamldag.language.schemas.subschema import JsonSchema, Mismatch, Subschema, every_schema, kind, resolve

# Turns a value that does not fit its schema into what its writer meant. It copies, and never changes its input.


READERS: dict[str, Callable[[str], Any]] = {"boolean": boolean_from, "number": read_number, "integer": integer_from}


class Converter:
    """With a `place`, the value was written there, and its scalars become text as they were typed."""

    def __init__(self, place: Place | None = None, defer: Defer | None = None) -> None:
        self.place = place
        self.explainer = Explainer(defer)

    def convert(self, subschema: Subschema, value: Any, at: KeyPath = ()) -> Any:
        if isinstance(value, Decimal) and "number" not in subschema.kinds and subschema.admits(value):
            value = int(value)  # JSON Schema calls 5.0 an integer, but Python's `range` does not.
        return value if subschema.fits(value) else self._mend(subschema, value, at)

    def _mend(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        if self.explainer.is_deferred(value):
            return value
        if not isinstance(value, list | dict):
            value = self._scalar(subschema, value, at)
        if value is not None and "array" in subschema.kinds and not subschema.admits(value) and not subschema.choices:
            value = [value]
        value = self._entries(subschema, value, at)
        for part in subschema.parts_for(value):
            value = self.convert(part, value, at)
        for branches in subschema.choices:
            value = self._choose(branches, value, at)
        return value

    def _scalar(self, subschema: Subschema, value: Any, at: KeyPath) -> Any:
        """The first reading that fits; failing that, one of the right kind, so that the message is about the rest."""
        readings = list(self._readings(subschema.kinds, value, at))
        fallback = readings[0] if readings and not subschema.admits(value) else value
        return next(filter(subschema.fits, readings), fallback)

    def _readings(self, kinds: frozenset[str], value: Any, at: KeyPath) -> Iterator[Any]:
        if type(value) is str:
            for name, read in READERS.items():
                if name in kinds and (reading := read(value)) is not None:
                    yield reading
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
        for step, inner in subschema.misfits(value):
            entry = self._mend(inner, result[step], (*at, step))
            if value[step] is None and _is_optional(subschema, step) and not (entry and inner.fits(entry)):
                left_out.append(step)
            if result is value:
                result = value.copy()
            result[step] = entry
        for step in left_out:
            result.pop(step, None)
        return result

    def _choose(self, branches: list[Subschema], value: Any, at: KeyPath) -> Any:
        """Convert by the branches of the value's own kind, or else by those that make it a list."""
        if any(branch.fits(value) for branch in branches):
            return value
        likely = [branch for branch in branches if branch.admits(value)]
        likely = likely or [branch for branch in branches if "array" in branch.kinds]
        tried = [(branch, self._mend(branch, value, at)) for branch in likely]
        if len(tried) > 1:
            tried.sort(key=lambda pair: len(self.explainer.problems(*pair)))
        return tried[0][1] if tried else value


def _is_optional(subschema: Subschema, step: str | int) -> bool:
    return step in subschema.properties and step not in subschema.schema.get("required", ())


def with_defaults(subschema: Subschema, value: Any) -> Any:
    """The value with the `default` of every property that it lacks, at any depth."""
    if not isinstance(value, dict | list) or type(value) in subschema.free_types:
        return value
    result: Any = value.copy()
    for step in value if isinstance(value, dict) else range(len(value)):
        for inner in subschema.for_step(step):
            result[step] = with_defaults(inner, result[step])
    if isinstance(value, dict):
        for key, inner in subschema.properties.items():
            if key not in value:
                result.update(_default_entry(key, inner))
    fitting = (next((each for each in branches if each.fits(result)), None) for branches in subschema.choices)
    for part in [*subschema.parts_for(result), *filter(None, fitting)]:
        result = with_defaults(part, result)
    return result


def _default_entry(key: str, subschema: Subschema) -> dict[str, Any]:
    """A default that does not fit, such as null for text, only says that the property is optional."""
    for each in (subschema, *subschema.parts):
        if "default" in each.schema:
            default = with_defaults(subschema, copy_value(each.schema["default"]))
            return {key: default} if subschema.fits(default) else {}
    return {}


# In text that is given for a list, these may or may not separate items.
ITEM_SEPARATOR = re.compile(r"[,\n]")
LIST_HINT = 'for several items write [a, b], and for one ["a, b"]'


class Schema:
    def __init__(self, schema: JsonSchema, root: JsonSchema | None = None) -> None:
        """`root` is what `$ref`s start from, when the schema is a part of a larger one."""
        self.schema = schema
        self._subschema = Subschema(schema, schema if root is None else root)

    @property
    def kinds(self) -> frozenset[str]:
        """The JSON Schema types that may fit."""
        return self._subschema.kinds

    @property
    def alternatives(self) -> list[JsonSchema]:
        """Other schemas of which every value must fit at least one: its `anyOf` or `oneOf`, or its `$ref`."""
        subschemas = self._subschema.choices[0] if self._subschema.choices else self._subschema.parts[:1]
        return [subschema.written for subschema in subschemas]

    def conform(self, value: Any, place: Place, *, defer: Defer | None = None, what: str = "key") -> Any:
        """Convert a value that is written at `place`, and report what still does not fit, which stays in it."""
        converted = Converter(place, defer).convert(self._subschema, value)
        for problem in Explainer(defer, what).problems(self._subschema, converted):
            _report(problem, place)
        return converted

    def accept(self, value: Any) -> Any:
        """Convert a value of a run, fill in nested defaults, and check it. Raises Mismatch."""
        if type(value) in self._subschema.free_types:
            return value
        value = Converter().convert(self._subschema, value)
        if self._has_defaults:
            value = with_defaults(self._subschema, value)
        self.check(value)
        return value

    def check(self, value: Any) -> None:
        """Raise Mismatch unless the value fits as it is."""
        if not self._subschema.fits(value):
            raise Mismatch(_sentence(next(Explainer().of_misfit(self._subschema, value))))

    def from_text(self, text: str) -> Any:
        """Read text from the command line as the declared type, and accept it."""
        return self.accept(_read(self._subschema, text))

    @cached_property
    def _has_defaults(self) -> bool:
        return any(at and "default" in each for at, each in every_schema(self._subschema.root))


@cache
def format_schema(name: str) -> Schema:
    """The shape of a shipped schema, such as `workflow`, or of a part, such as `workflow#/$defs/node`."""
    file, _, fragment = name.partition("#")
    if not fragment:
        return Schema(_format_schema(file))
    root = format_schema(file).schema
    return Schema(resolve(root, f"#{fragment}"), root)


def _format_schema(name: str) -> Any:
    """The other formats refer to the workflow's definitions, which are copied in so that every `$ref` is local."""
    text = (shipped("schemas") / f"{name}.schema.json").read_text(encoding="utf-8")
    local = text.replace('"workflow.schema.json#/', '"#/')
    schema = read_json(local, check=False)
    if local != text:
        schema["$defs"] = _format_schema("workflow")["$defs"] | schema.get("$defs", {})
    return schema


def anchor_paths(values: dict[str, Any], schemas: Mapping[str, JsonSchema], folder: Path) -> None:
    """Make each `format: path` value absolute, at any depth, so that it starts from where it was given."""
    for name, value in values.items():
        if isinstance(value, str | list | dict) and (schema := schemas.get(name)) and "'path'" in repr(schema):
            values[name] = _anchored(Subschema(schema, schema), value, folder)


def _anchored(subschema: Subschema, value: Any, folder: Path) -> Any:
    if isinstance(value, str) and subschema.schema.get("format") == "path":
        path = os.path.expanduser(value)
        return path if not path or os.path.isabs(path) else os.path.join(folder.absolute(), path)
    if "array" in subschema.own_kinds and value is not None and not subschema.admits(value):
        return _anchored(subschema.for_step(0)[0], value, folder)  # It will become a list of one.
    parts = list(subschema.parts_for(value))
    for branches in subschema.choices:
        # A value that has yet to be converted may fit no branch.
        likely = [each for each in branches if each.fits(value)] or [each for each in branches if each.admits(value)]
        parts += (likely or [each for each in branches if "array" in each.kinds])[:1]
    if isinstance(value, dict | list):
        value = value.copy()
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            for inner in subschema.for_step(step):
                if inner.schema:
                    value[step] = _anchored(inner, value[step], folder)
    for part in parts:
        value = _anchored(part, value, folder)
    return value


def may_be_several_items(value: Any) -> bool:
    """Whether text such as `a, b`, given for a list, has two readings."""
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


def _report(problem: Problem, place: Place) -> None:
    at = place.at + problem.at
    name = "" if problem.is_key else _own_name(_as_typed(at, place.document))
    message = f"{name}: {problem.message}" if name else problem.message
    points_at_key = problem.is_key or problem.code == "missing-key"
    Place(place.document, at, place.found).error(problem.code, message, problem.hint, key=points_at_key)


def _as_typed(at: KeyPath, document: Document) -> KeyPath:
    """A lone value that was made a list has an index that nobody typed."""
    return tuple(step for depth, step in enumerate(at) if step != 0 or isinstance(document.value_at(at[:depth]), list))


def _own_name(at: KeyPath) -> str:
    """The last key of a path, with the indexes after it."""
    last_key = max((index for index, step in enumerate(at) if isinstance(step, str)), default=0)
    return path_text(at[last_key:])


def _sentence(problem: Problem) -> str:
    at = problem.at[:-1] if problem.is_key else problem.at
    text = f"at {path_text(at)}: {problem.message}" if at else problem.message

    return f"{text}; {problem.hint}" if problem.hint not in (None, COLON_HINT) else text
