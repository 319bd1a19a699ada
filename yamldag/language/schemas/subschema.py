"""Walks JSON Schemas, resolves their local references, and gives a fast yes or no through jsonschema-rs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn
from urllib.parse import unquote

from yamldag.core.numbers import Spelled
from yamldag.core.time import LONGEST, parse_duration
from yamldag.core.values import Blob, ParameterizedText
from yamldag.language.document.source import KeyPath

JsonSchema = Mapping[str, Any] | bool
# Tests whether a string is known only at run time, in which case it is valid under any schema.
Defer = Callable[[str], bool]

HOLD_A_SCHEMA = (
    *("items", "contains", "unevaluatedItems", "additionalProperties", "propertyNames", "unevaluatedProperties"),
    *("not", "if", "then", "else", "contentSchema"),
)
HOLD_A_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
HOLD_A_MAPPING = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
REFERENCES = ("$ref", "$dynamicRef")
FOR_ANY_KIND = frozenset(("enum", "const", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", *REFERENCES))
FOR_NUMBERS = frozenset(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"))
FOR_KIND = {
    "null": frozenset[str](),
    "boolean": frozenset[str](),
    "integer": FOR_NUMBERS,
    "number": FOR_NUMBERS,
    "string": frozenset(("minLength", "maxLength", "pattern", "format")),
    "array": frozenset(("items", "prefixItems", "unevaluatedItems", "minItems", "maxItems", "uniqueItems"))
    | {"contains", "minContains", "maxContains"},
    "object": frozenset(("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"))
    | {"propertyNames", "required", "dependentRequired", "dependentSchemas", "minProperties", "maxProperties"},
}
ASSERTIONS = FOR_ANY_KIND.union(["type"], *FOR_KIND.values())
KIND_OF_TYPE: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    **dict.fromkeys((Decimal, Spelled), "number"),
    **dict.fromkeys((str, ParameterizedText, bytes, Blob), "string"),
    list: "array",
    dict: "object",
}
ALL_KINDS = frozenset(FOR_KIND)
NOTHING: Mapping[str, Any] = {"enum": []}
DEFERRED = {"type": "string", "format": "x-deferred"}


class Mismatch(ValueError):
    """A value does not fit its schema. The message gives the place, what was expected and what was found."""


def map_subschemas(schema: Mapping[str, Any], change: Callable[[Any, KeyPath], Any]) -> dict[str, Any]:
    """Returns a copy of a schema with `change` applied to each schema directly inside it."""
    result = dict(schema)
    for keyword, held in schema.items():
        if keyword in HOLD_A_SCHEMA:
            result[keyword] = change(held, (keyword,))
        elif keyword in HOLD_A_LIST and isinstance(held, list | tuple):
            result[keyword] = [change(each, (keyword, index)) for index, each in enumerate(held)]
        elif keyword in HOLD_A_MAPPING and isinstance(held, Mapping):
            result[keyword] = {name: change(each, (keyword, name)) for name, each in held.items()}
    return result


def every_schema(schema: Any) -> Iterator[tuple[KeyPath, Mapping[str, Any]]]:
    """Yields the schema and every schema inside it, with their paths."""
    waiting: list[tuple[KeyPath, Any]] = [((), schema)]
    while waiting:
        at, each = waiting.pop()
        if isinstance(each, Mapping):
            yield at, each
            map_subschemas(each, lambda inner, steps: waiting.append((at + steps, inner)))  # noqa: B023


def resolve(root: Any, reference: str) -> JsonSchema:
    """Returns the schema that a local `$ref` names. Raises Mismatch for any other, so nothing is ever fetched."""
    if not reference.startswith("#"):
        raise Mismatch("a schema's $ref must be local, starting with #")
    fragment = unquote(reference[1:])
    target = _follow_pointer(root, fragment) if fragment[:1] in ("", "/") else _find_anchor(root, fragment)
    if not isinstance(target, Mapping | bool):
        raise Mismatch(f"the $ref '{reference}' names nothing in its schema")
    return target


def _follow_pointer(target: Any, pointer: str) -> Any:
    for step in pointer.split("/")[1:]:
        entries = {str(index): each for index, each in enumerate(target)} if isinstance(target, list) else target
        target = entries.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(entries, Mapping) else None
    return target


def _find_anchor(root: Any, name: str) -> Any:
    schemas = (each for _, each in every_schema(root))
    return next((each for each in schemas if name in (each.get("$anchor"), each.get("$dynamicAnchor"))), None)


def _compile(schema: JsonSchema, root: JsonSchema, defer: Defer | None) -> Callable[[Any], bool]:
    """Returns a function that says whether a value is valid under `schema`, which is a part of `root`."""
    import jsonschema_rs

    formats: dict[str, Any] = {"duration": _is_duration, **({"x-deferred": defer} if defer else {})}
    standalone = plain(_standalone(schema, root, defer is not None))
    try:
        return jsonschema_rs.Draft202012Validator(
            standalone, formats=formats, validate_formats=True, retriever=_fetch_nothing
        ).is_valid
    except jsonschema_rs.ValidationError as error:
        raise Mismatch(f"the schema is not valid: {error.message}") from None


def _standalone(schema: JsonSchema, root: JsonSchema, allows_deferred: bool) -> Any:
    """Returns the schema without annotations, and with every schema that it refers to copied into new `$defs`."""
    numbers: dict[tuple[str, bool], int] = {}
    reached = [(schema, allows_deferred)]

    def link(reference: str, lenient: bool) -> dict[str, str]:
        if (reference, lenient) not in numbers:
            numbers[reference, lenient] = len(reached)
            reached.append((resolve(root, reference), lenient))
        return {"$ref": f"#/$defs/{numbers[reference, lenient]}"}

    def translate(part: Any, lenient: bool) -> Any:
        if not isinstance(part, Mapping):
            return part
        result = map_subschemas(
            {key: held for key, held in part.items() if key in ASSERTIONS},
            lambda inner, at: translate(inner, lenient and at[0] not in ("if", "not", "propertyNames")),
        )
        more: list[Any] = [link(str(result.pop(keyword)), lenient) for keyword in REFERENCES if keyword in result]
        if part.get("format") == "duration":  # The validator applies formats to text only.
            more.append({"minimum": 0, "exclusiveMaximum": LONGEST})
        result = {**result, "allOf": [*result.get("allOf", ()), *more]} if more else result
        return {"anyOf": [result, DEFERRED]} if lenient else result

    # `reached` grows during the loop.
    return {"$defs": {str(number): translate(*each) for number, each in enumerate(reached)}, "$ref": "#/$defs/0"}


def plain(value: Any, read_blobs: bool = False) -> Any:
    """Returns a copy made of exact built-in types, which are all that jsonschema-rs takes."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(each, read_blobs) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, read_blobs) for each in value]
    if isinstance(value, Blob):
        return plain(value.load()) if read_blobs else ""
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return Decimal(value) if isinstance(value, Decimal) else value


def _reads_text(schema: Mapping[str, Any]) -> bool:
    keywords = ("enum", "const", "minLength", "maxLength", "pattern", "uniqueItems")
    return schema.get("format", "path") != "path" or any(keyword in schema for keyword in keywords)


def _is_duration(text: str) -> bool:
    try:
        parse_duration(text)
    except ValueError:
        return False
    return True


def _fetch_nothing(uri: str) -> NoReturn:
    raise Mismatch(f"a schema can't refer to {uri}")


def kind(value: Any) -> str:
    """Returns the JSON Schema type of a value, or "" if it has none."""
    return KIND_OF_TYPE.get(type(value), "")


def has_kind(value: Any, kinds: Collection[str]) -> bool:
    """Whether a value is of one of these JSON Schema types. A decimal such as 5.0 is also an integer."""
    return kind(value) in kinds or (isinstance(value, Decimal) and "integer" in kinds and value == int(value))


class Subschema:
    """One level of a schema, with cached facts about it. `written` may be a boolean; `schema` is always a mapping."""

    def __init__(self, schema: JsonSchema, root: JsonSchema, known: dict[int, "Subschema"] | None = None) -> None:
        self.written = schema
        self.schema: Mapping[str, Any] = schema if isinstance(schema, Mapping) else {} if schema else NOTHING
        self.root = root
        self._known = {} if known is None else known
        self._known[id(schema)] = self
        self._validators: dict[Defer | None, Callable[[Any], bool]] = {}

    def of(self, schema: JsonSchema) -> "Subschema":
        """Returns the Subschema for another part of the same root schema."""
        return self._known.get(id(schema)) or Subschema(schema, self.root, self._known)

    def fits(self, value: Any, defer: Defer | None = None) -> bool:
        """Whether a value is valid. Raises Mismatch if the schema itself is not."""
        if type(value) in self.free_types:
            return True
        if defer not in self._validators:
            self._validators[defer] = _compile(self.schema, self.root, defer)
        is_valid = self._validators[defer]
        try:
            return is_valid(value)
        except ValueError:  # The value holds a type that the validator does not take.
            with suppress(ValueError):
                return is_valid(plain(value, self._reads_blobs))
        return False

    def readable(self, value: Any) -> Any:
        """Returns a blob or bytes as text that a validator can check, and any other value unchanged."""
        return plain(value, self._reads_blobs) if isinstance(value, Blob | bytes) else value

    def allows_kind_of(self, value: Any) -> bool:
        return has_kind(value, self.kinds)

    @cached_property
    def _reads_blobs(self) -> bool:
        return any(_reads_text(each) for _, each in every_schema(self.root))

    @cached_property
    def own_kinds(self) -> frozenset[str]:
        """The types that `type`, or else `enum` or `const`, allows."""
        schema = self.schema
        if "type" in schema:
            named = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        elif "enum" in schema or "const" in schema:
            named = [kind(member) for member in (schema["enum"] if "enum" in schema else [schema["const"]])]
        else:
            return ALL_KINDS
        return frozenset([*named, "integer"] if "number" in named else named)

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The types that a valid value may have, with `$ref`, `allOf`, `anyOf` and `oneOf` taken into account."""
        of_choices = (frozenset[str]().union(*(branch.kinds for branch in choice)) for choice in self.choices)
        return self.own_kinds.intersection(*(part.kinds for part in self.parts), *of_choices)

    @cached_property
    def free_types(self) -> frozenset[type]:
        """The Python types of which every value is valid, so that no validator is needed."""
        used = self.schema.keys() - ({"format"} if self.schema.get("format") == "path" else set())
        if not FOR_ANY_KIND.isdisjoint(used):
            return frozenset()
        free = {name for name in self.own_kinds & ALL_KINDS if FOR_KIND[name].isdisjoint(used)}
        return frozenset(each for each, name in KIND_OF_TYPE.items() if name in free)

    @cached_property
    def parts(self) -> list["Subschema"]:
        """The schemas of `$ref` and `allOf`, all of which a value must fit."""
        targets = [resolve(self.root, self.schema[keyword]) for keyword in REFERENCES if keyword in self.schema]
        return [self.of(schema) for schema in (*targets, *self.schema.get("allOf", ()))]

    @cached_property
    def choices(self) -> list[list["Subschema"]]:
        """The branches of `anyOf`, and those of `oneOf`."""
        return [list(map(self.of, self.schema[keyword])) for keyword in ("anyOf", "oneOf") if keyword in self.schema]

    def parts_for(self, value: Any) -> list["Subschema"]:
        """Returns `parts`, plus the `then`, `else` and `dependentSchemas` that apply to this value."""
        schema, parts = self.schema, self.parts
        if "if" in schema:
            parts = [*parts, self.of(schema.get("then" if self.of(schema["if"]).fits(value) else "else", True))]
        if "dependentSchemas" in schema and isinstance(value, dict):
            parts = [*parts, *(self.of(each) for key, each in schema["dependentSchemas"].items() if key in value)]
        return parts

    @cached_property
    def properties(self) -> dict[str, "Subschema"]:
        return {key: self.of(each) for key, each in self.schema.get("properties", {}).items()}

    @cached_property
    def _patterns(self) -> list[tuple["Subschema", "Subschema"]]:
        patterns = self.schema.get("patternProperties", {})
        return [(self.of({"pattern": pattern}), self.of(each)) for pattern, each in patterns.items()]

    def for_step(self, step: str | int) -> list["Subschema"]:
        """Returns the schemas of the entry at a key or an index."""
        if isinstance(step, int):
            first = self.schema.get("prefixItems", ())
            return [self.of(first[step] if step < len(first) else self.schema.get("items", True))]
        subschemas = [subschema for pattern, subschema in self._patterns if pattern.fits(step)]
        if step in self.properties:
            subschemas.append(self.properties[step])
        return subschemas or [self.of(self.schema.get("additionalProperties", True))]

    def invalid_entries(self, value: Any, defer: Defer | None) -> Iterator[tuple[Any, "Subschema"]]:
        """Yields the key or index of each invalid entry, with the schema that it fails."""
        if isinstance(value, dict | list):
            for step, entry in value.items() if isinstance(value, dict) else enumerate(value):
                for subschema in self.for_step(step):
                    if not subschema.fits(entry, defer):
                        yield step, subschema
