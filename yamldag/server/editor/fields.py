"""A node's form, made from schemas, and the value that a field's text stands for."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.language.document.reader import parse_document
from yamldag.language.document.scalars import plain_scalar
from yamldag.language.document.writing import dump, inline
from yamldag.language.schemas.schema import Shape, format_shape
from yamldag.language.schemas.subschema import Facet
from yamldag.workflow.model import Callee

# `text` is kept as typed, a `scalar` may also be a number or a boolean, and `yaml` any value.
Reading = Literal["text", "scalar", "yaml"]
ARGUMENT = "args."
COLLECTIONS = {"array", "object"}
CALL_KEYS = ("tool", "run", "args")
# They take text too, but people mostly give them lists and mappings.
MOSTLY_DATA = ("needs", "tags", "foreach", "matrix", "args.json")
ANYTHING = Shape({})


class Field(NamedTuple):
    # A node's key, or `args.NAME`.
    key: str
    text: str
    reading: Reading
    # Whether the person chooses between text and YAML.
    has_choice: bool
    description: str
    is_required: bool
    default: str
    suggestions: list[str]

    @property
    def label(self) -> str:
        return self.key.removeprefix(ARGUMENT)


def arguments_of(node: Mapping[str, Any]) -> dict[str, Any]:
    written = node["args"] if isinstance(node.get("args"), dict) else {}
    return {**written, **({"run": node["run"]} if "run" in node else {})}


def argument_fields(node: Mapping[str, Any], callee: Callee | None) -> list[Field]:
    """With any argument that the tool does not take, so that it can be cleared."""
    if callee is None or callee.tool.open_ended:
        return [_key_field("args", node)]
    values = {ARGUMENT + name: value for name, value in arguments_of(node).items()}
    fields = {
        ARGUMENT + name: _field(ARGUMENT + name, values, callee.shapes[name], param.schema, param.required)
        for name, param in callee.tool.params.items()
    }
    return [*fields.values(), *(_field(key, values, ANYTHING, {}) for key in values if key not in fields)]


def key_fields(node: Mapping[str, Any]) -> list[Field]:
    return [_key_field(key, node) for key in {**_node_facet().properties, **node} if key not in CALL_KEYS]


def _node_facet() -> Facet:
    return Facet(format_shape("workflow#/$defs/node").schema, format_shape("workflow").schema)


def _key_field(key: str, node: Mapping[str, Any]) -> Field:
    facet = _node_facet().properties.get(key)
    if facet is None:
        return _field(key, node, ANYTHING, {})
    schema = {name: value for each in (*facet.parts, facet) for name, value in each.schema.items()}
    return _field(key, node, Shape(facet.written, facet.root), schema)


def _field(
    key: str, values: Mapping[str, Any], shape: Shape, schema: Mapping[str, Any], is_required: bool = False
) -> Field:
    kinds = shape.kinds - {"null"}
    reading = _reading(key, values, kinds)
    listed = [choice for each in (schema, *schema.get("anyOf", ())) for choice in _choices_of(each)]
    choices = listed or ((True, False) if kinds == {"boolean"} else ())
    return Field(
        key,
        _text_of(values[key], reading) if key in values else "",
        reading,
        has_choice="string" in kinds and (reading == "yaml" or bool(kinds & COLLECTIONS)),
        description=schema.get("description", ""),
        is_required=is_required,
        default=_text_of(schema["default"], "text") if "default" in schema else "",
        suggestions=[_text_of(choice, reading) for choice in choices],
    )


def _choices_of(schema: Any) -> list[Any]:
    return list(schema.get("enum", ())) if isinstance(schema, Mapping) else []


def _reading(key: str, values: Mapping[str, Any], kinds: frozenset[str]) -> Reading:
    if isinstance(values.get(key), list | dict):
        return "yaml"
    if not kinds & COLLECTIONS:
        return "text" if kinds == {"string"} else "scalar"
    is_text = key not in MOSTLY_DATA and isinstance(values.get(key, ""), str)
    return "text" if "string" in kinds and is_text else "yaml"


def _text_of(value: Any, reading: Reading) -> str:
    if reading != "yaml":
        return value if isinstance(value, str) else inline(value)
    # Without its last line end, a block of text would read back as another text.
    written = dump(value)
    return written if "\n" in written[:-1] and "|" in written else written.removesuffix("\n")


def value_of(text: str, reading: Reading) -> Any:
    """Raises Refused."""
    if reading == "scalar":
        value = plain_scalar(text.strip())
        return text if value is None or isinstance(value, str) else value
    # YAML would cut a reference apart at `: ` or ` #`.
    return text if reading == "text" or text.startswith("$<") else _parsed(text)


def _parsed(text: str) -> Any:
    found: list[Diagnostic] = []
    try:
        value = parse_document(text, "", found).value
    except InvalidWorkflow as problem:
        found = problem.diagnostics
    if found:
        raise Refused("; ".join(filter(None, (found[0].message, found[0].hint))))
    return value
