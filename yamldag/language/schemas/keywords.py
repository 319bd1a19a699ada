"""What JSON Schema's keywords hold and apply to, and how a schema is handed to the validator."""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NoReturn
from urllib.parse import unquote

from yamldag.core.time import LONGEST, parse_duration
from yamldag.core.values import Blob
from yamldag.language.document.paths import KeyPath

Schema = Mapping[str, Any] | bool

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


def resolve(root: Any, reference: str) -> Schema:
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


def compile_validator(schema: Schema, root: Schema) -> Callable[[Any], bool]:
    """A quick yes or no for a part of `root`."""
    import jsonschema_rs

    formats = {"duration": _is_duration}
    try:
        return jsonschema_rs.Draft202012Validator(
            plain(_standalone(schema, root)), formats=formats, validate_formats=True, retriever=_fetch_nothing
        ).is_valid
    except jsonschema_rs.ValidationError as error:
        raise Mismatch(f"the schema is not valid: {error.message}") from None


def _standalone(schema: Schema, root: Schema) -> Any:
    """The schema's assertions alone, with all that its references reach gathered in new `$defs`."""
    numbers: dict[str, int] = {}
    reached: list[Schema] = [schema]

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
