"""One level of a schema, with what conversion and explanation ask of it worked out once."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn
from urllib.parse import unquote

from yamldag.core.numbers import Spelled
from yamldag.core.time import LONGEST, parse_duration
from yamldag.core.values import Blob, ParameterizedText
from yamldag.language.document.source import KeyPath

# What JSON Schema's keywords hold and apply to, and how a schema is handed to the validator.


JsonSchema = Mapping[str, Any] | bool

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


class Mismatch(ValueError):
    """A value does not fit its schema. The message says where, what was wanted and what came."""


def map_subschemas(schema: Mapping[str, Any], change: Callable[[Any, KeyPath], Any]) -> dict[str, Any]:
    """A copy in which each schema directly inside has been through `change`."""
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
    """The schema and all that lie inside it, with their paths."""
    waiting: list[tuple[KeyPath, Any]] = [((), schema)]
    while waiting:
        at, each = waiting.pop()
        if isinstance(each, Mapping):
            yield at, each
            waiting += [(at + steps, inner) for steps, inner in _subschemas(each)]


def _subschemas(schema: Mapping[str, Any]) -> list[tuple[KeyPath, Any]]:
    found: list[tuple[KeyPath, Any]] = []
    map_subschemas(schema, lambda inner, steps: found.append((steps, inner)))
    return found


def resolve(root: Any, reference: str) -> JsonSchema:
    """The schema that a local `$ref` names. Raises Mismatch for any other, so nothing is ever fetched."""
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


def compile_validator(schema: JsonSchema, root: JsonSchema) -> Callable[[Any], bool]:
    """A quick yes or no for a part of `root`."""
    import jsonschema_rs

    formats = {"duration": _is_duration}
    try:
        return jsonschema_rs.Draft202012Validator(
            plain(_standalone(schema, root)), formats=formats, validate_formats=True, retriever=_fetch_nothing
        ).is_valid
    except jsonschema_rs.ValidationError as error:
        raise Mismatch(f"the schema is not valid: {error.message}") from None


def _standalone(schema: JsonSchema, root: JsonSchema) -> Any:
    """The schema's assertions alone, with all that its references reach gathered in new `$defs`."""
    numbers: dict[str, int] = {}
    reached: list[JsonSchema] = [schema]

    def link(reference: str) -> dict[str, str]:
        if reference not in numbers:
            numbers[reference] = len(reached)
            reached.append(resolve(root, reference))
        return {"$ref": f"#/$defs/{numbers[reference]}"}

    def translate(part: Any, _: KeyPath = ()) -> Any:
        if not isinstance(part, Mapping):
            return part
        result = map_subschemas({key: held for key, held in part.items() if key in ASSERTIONS}, translate)
        more: list[Any] = [link(str(result.pop(keyword))) for keyword in REFERENCES if keyword in result]
        if part.get("format") == "duration":  # The validator applies formats to text only.
            more.append({"minimum": 0, "exclusiveMaximum": LONGEST})
        return {**result, "allOf": [*result.get("allOf", ()), *more]} if more else result

    # `reached` grows while it is walked.
    return {"$defs": {str(number): translate(part) for number, part in enumerate(reached)}, "$ref": "#/$defs/0"}


def plain(value: Any, read_blobs: bool = False) -> Any:
    """A stand-in made of the exact built-in types, which are all that the validator takes."""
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


def looks_inside_text(schema: Mapping[str, Any]) -> bool:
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


def kind(value: Any) -> str:
    """The JSON Schema type of a value, or "" if it has none."""
    return KIND_OF_TYPE.get(type(value), "")


class Subschema:
    def __init__(self, schema: JsonSchema, root: JsonSchema, known: dict[int, "Subschema"] | None = None) -> None:
        self.written = schema
        self.schema: Mapping[str, Any] = schema if isinstance(schema, Mapping) else {} if schema else NOTHING
        self.root = root
        self._known = {} if known is None else known
        self._known[id(schema)] = self
        self._alone: dict[str, Subschema] = {}

    def of(self, schema: JsonSchema) -> "Subschema":
        """The facet of another part of the same schema."""
        return self._known.get(id(schema)) or Subschema(schema, self.root, self._known)

    def fits(self, value: Any) -> bool:
        if type(value) in self.free_types:
            return True
        try:
            return self._is_valid(value)
        except ValueError:
            return self._fits_as_plain(value)

    def _fits_as_plain(self, value: Any) -> bool:
        is_valid = self._is_valid
        try:
            return is_valid(plain(value, self._reads_blobs))
        except ValueError:
            return False

    def passes(self, keyword: str, value: Any) -> bool:
        """Whether a value meets one keyword, taken alone."""
        if keyword not in self._alone:
            self._alone[keyword] = self.of({keyword: self.schema[keyword]})
        return self._alone[keyword].fits(value)

    def admits(self, value: Any) -> bool:
        """Whether the value is of a kind that may fit."""
        is_whole = isinstance(value, Decimal) and value == int(value)
        return kind(value) in self.kinds or (is_whole and "integer" in self.kinds)

    @cached_property
    def _is_valid(self) -> Callable[[Any], bool]:
        return compile_validator(self.schema, self.root)

    @cached_property
    def _reads_blobs(self) -> bool:
        return any(looks_inside_text(each) for _, each in every_schema(self.root))

    @cached_property
    def own_kinds(self) -> frozenset[str]:
        """The kinds that `type`, or else `enum` or `const`, allows."""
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
        """The kinds that may fit, all things considered."""
        of_choices = (frozenset[str]().union(*(branch.kinds for branch in choice)) for choice in self.choices)
        return self.own_kinds.intersection(*(part.kinds for part in self.parts), *of_choices)

    @cached_property
    def free_kinds(self) -> frozenset[str]:
        """The kinds of which every value fits, so that no validator is needed."""
        used = self.schema.keys() - ({"format"} if self.schema.get("format") == "path" else set())
        if not FOR_ANY_KIND.isdisjoint(used):
            return frozenset()
        return frozenset(each for each in self.own_kinds & ALL_KINDS if FOR_KIND[each].isdisjoint(used))

    @cached_property
    def free_types(self) -> frozenset[type]:
        """The Python types of `free_kinds`."""
        return frozenset(each for each, name in KIND_OF_TYPE.items() if name in self.free_kinds)

    @cached_property
    def parts(self) -> list["Subschema"]:
        """The other schemas that every value here must fit."""
        targets = [resolve(self.root, self.schema[keyword]) for keyword in REFERENCES if keyword in self.schema]
        return [self.of(schema) for schema in (*targets, *self.schema.get("allOf", ()))]

    @cached_property
    def choices(self) -> list[list["Subschema"]]:
        return [list(map(self.of, self.schema[keyword])) for keyword in ("anyOf", "oneOf") if keyword in self.schema]

    def parts_for(self, value: Any) -> list["Subschema"]:
        """`parts`, and the schemas whose condition this value meets."""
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
        """The schemas of the entry at a key or an index."""
        if isinstance(step, int):
            first = self.schema.get("prefixItems", ())
            return [self.of(first[step] if step < len(first) else self.schema.get("items", True))]
        subschemas = [subschema for pattern, subschema in self._patterns if pattern.fits(step)]
        if step in self.properties:
            subschemas.append(self.properties[step])
        return subschemas or [self.of(self.schema.get("additionalProperties", True))]

    def misfits(self, value: Any) -> Iterator[tuple[Any, "Subschema"]]:
        """The key or index of each entry that does not fit, with the schema that it fails."""
        if isinstance(value, dict | list):
            for step, entry in value.items() if isinstance(value, dict) else enumerate(value):
                for subschema in self.for_step(step):
                    if not subschema.fits(entry):
                        yield step, subschema
