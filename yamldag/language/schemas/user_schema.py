"""Checks the JSON Schemas that users write for inputs, params and returns."""

from collections.abc import Mapping
from typing import Any

from yamldag.core.diagnostics import closest
from yamldag.language.document.document import Place
from yamldag.language.document.source import KeyPath
from yamldag.language.schemas import explain, subschema
from yamldag.language.schemas.schema import Converter, Schema
from yamldag.language.schemas.subschema import REFERENCES, Mismatch, Subschema, every_schema, map_subschemas, resolve

FORMATS = (*explain.FORMAT_WORDS, "path", "uuid", "hostname", "ipv4", "ipv6", "uri-reference", "uri-template")
RARE_FORMATS = ("iri", "iri-reference", "idn-email", "idn-hostname", "json-pointer", "relative-json-pointer")
TYPE_NAME = {
    "enum": list(explain.KIND_WORDS),
    "x-aliases": {
        **dict.fromkeys(("str", "text"), "string"),
        "int": "integer",
        "float": "number",
        "list": "array",
        "dict": "object",
        "choice": "write type: string, and list the choices under enum",
        "date": "write type: string, with format: date",
    },
}
INNER = {"type": ["object", "boolean"], "x-hint": "a schema is a mapping, such as {type: string}"}
NAMES = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
REGEX = {"type": "string", "format": "regex"}
TEXT_KEYWORDS = ("title", "description", "format", "contentEncoding", "contentMediaType", "$comment", "$id", "$schema")
# The meta-schema for one level of a schema. Nested levels are checked separately.
LEVEL = Schema(
    {
        **INNER,
        "properties": {
            "type": {"anyOf": [TYPE_NAME, {"type": "array", "items": TYPE_NAME, "minItems": 1, "uniqueItems": True}]},
            **{keyword: {} for keyword in ("default", "const")},
            "enum": {"type": "array", "minItems": 1},
            "required": NAMES,
            **{keyword: {"type": "string"} for keyword in (*TEXT_KEYWORDS, *REFERENCES, "$anchor", "$dynamicAnchor")},
            **{keyword: {"type": "number"} for keyword in explain.BOUND_WORDS},
            **{key: {"type": "integer", "minimum": 0} for key in (*explain.SIZE_WORDS, "minContains", "maxContains")},
            **{keyword: {"type": "boolean"} for keyword in ("uniqueItems", "deprecated", "readOnly", "writeOnly")},
            **{keyword: {} for keyword in subschema.HOLD_A_SCHEMA},
            **{keyword: {"type": "array", "minItems": 1} for keyword in subschema.HOLD_A_LIST},
            **{keyword: {"type": "object"} for keyword in (*subschema.HOLD_A_MAPPING, "$vocabulary")},
            "multipleOf": {"type": "number", "exclusiveMinimum": 0},
            "pattern": REGEX,
            "patternProperties": {"type": "object", "propertyNames": REGEX},
            "dependentRequired": {"type": "object", "additionalProperties": NAMES},
            "examples": {"type": "array"},
            "x-hint": {"type": "string"},
            "x-aliases": {"type": "object", "additionalProperties": {"type": "string"}},
        },
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
        "x-aliases": {
            **dict.fromkeys(("choices", "options", "values"), "enum"),
            **dict.fromkeys(("help", "desc"), "description"),
            "min": "minimum",
            "max": "maximum",
            "regex": "pattern",
            "fields": "properties",
            "nullable": "allow null in the type, as in type: [string, null]",
            "optional": "give it a default to make it optional",
        },
    }
)
REF_HINT = "put the schema under $defs here, and write $ref: '#/$defs/NAME', with the quotes"
REQUIRED_HINT = "remove it: an input is required unless it has a default, and a mapping lists its required keys"


def check_schema(schema: Any, place: Place) -> Any:
    """Returns the schema with its keywords converted, or {} if it is unusable. The outer `default` is not checked."""
    before = len(place.found)

    def is_usable() -> bool:
        return all(each.severity == "warning" or each.code == "unknown-key" for each in place.found[before:])

    schema = _check_level({} if schema is None else schema, place)
    for check in (_check_references, _check_defaults):
        if is_usable():
            check(schema, place)
    return schema if is_usable() else {}


def _check_level(schema: Any, place: Place) -> Any:
    """Checks one level and all the levels inside it, and returns a converted copy."""
    if isinstance(schema, dict):
        schema = _fix_common_mistakes(schema, place)
    before = len(place.found)
    schema = LEVEL.conform(schema, place, what="keyword")
    if not isinstance(schema, dict):
        return schema
    if len(place.found) == before:
        schema = {**schema, **_converted_members(schema, place)}
        _check_format(schema.get("format"), place / "format")
    return map_subschemas(schema, lambda inner, at: _check_level({} if inner is None else inner, _inside(place, at)))


def _fix_common_mistakes(schema: dict[str, Any], place: Place) -> dict[str, Any]:
    """Handles what conversion would get wrong: null as the name of a type, `required: true`, and an empty `$ref`."""
    schema = dict(schema)
    if isinstance(schema.get("type"), list):
        schema["type"] = ["null" if name is None else name for name in schema["type"]]
    elif schema.get("type", "") is None and place.document.typed((*place.at, "type")) != "":
        schema["type"] = "null"
    if isinstance(schema.get("required"), bool):
        del schema["required"]
        (place / "required").error("bad-schema", "'required' takes a list of keys, not a boolean", REQUIRED_HINT)
    if schema.get("$ref", "") is None:
        (place / "$ref").error("bad-schema", "this $ref is empty: YAML reads an unquoted # as a comment", REF_HINT)
    return schema


def _converted_members(schema: dict[str, Any], place: Place) -> dict[str, Any]:
    """Converts `enum` and `const` to the schema's type, so that `enum: [3.10]` can be text."""
    if "type" not in schema:
        return {}
    member = {"type": schema["type"]}
    wanted = {"enum": {"items": member}, "const": member}
    return {
        keyword: Converter(place / keyword).convert(Subschema(inner, inner), schema[keyword])
        for keyword, inner in wanted.items()
        if keyword in schema
    }


def _check_format(name: str | None, place: Place) -> None:
    """Warns of a misspelt format. JSON Schema allows any format, so other unknown ones pass."""
    if name and name not in FORMATS + RARE_FORMATS and (match := closest(name, FORMATS)):
        place.warn(
            "unknown-format", f"the format '{name}' is unknown, so it is not checked", f"did you mean '{match}'?"
        )


def _check_references(root: Any, place: Place) -> None:
    for at, schema in every_schema(root):
        for keyword in filter(schema.__contains__, REFERENCES):
            try:
                _check_reference(root, schema, schema[keyword])
            except Mismatch as error:
                _inside(place, (*at, keyword)).error("bad-schema", str(error), REF_HINT)


def _check_reference(root: Any, schema: Mapping[str, Any], reference: str) -> None:
    """Raises Mismatch unless the reference names a schema, and recurses only through a property or an item."""
    waiting = [resolve(root, reference)]
    if not isinstance(waiting[0], bool) and all(waiting[0] is not each for _, each in every_schema(root)):
        raise Mismatch(f"the $ref '{reference}' names something that is not a schema")
    seen = set()
    while waiting:
        each = waiting.pop()
        if each is schema:
            raise Mismatch("this $ref leads back to itself")
        if isinstance(each, Mapping) and id(each) not in seen:
            seen.add(id(each))
            waiting += _applied_in_place(root, each)


def _applied_in_place(root: Any, schema: Mapping[str, Any]) -> list[Any]:
    return [
        *(resolve(root, schema[keyword]) for keyword in REFERENCES if keyword in schema),
        *(each for keyword in ("allOf", "anyOf", "oneOf") for each in schema.get(keyword, ())),
        *(schema[keyword] for keyword in ("not", "if", "then", "else") if keyword in schema),
        *schema.get("dependentSchemas", {}).values(),
    ]


def _check_defaults(root: Any, place: Place) -> None:
    for at, schema in every_schema(root):
        if at and isinstance(schema, dict) and schema.get("default") is not None:
            schema["default"] = Schema(schema, root).conform(schema["default"], _inside(place, (*at, "default")))


def _inside(place: Place, at: KeyPath) -> Place:
    return Place(place.document, place.at + at, place.found)
