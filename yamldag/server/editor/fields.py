"""A node's form, made from schemas, and the value that a field's text stands for."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.language.document.builder import plain_scalar
from yamldag.language.document.editing import apply_ops
from yamldag.language.document.reader import parse_document
from yamldag.language.document.writing import dump, inline
from yamldag.language.schemas.schema import Schema, format_schema
from yamldag.language.schemas.subschema import Subschema
from yamldag.server.editor.files import nodes_in
from yamldag.workflow.model import Callee, Catalogue

# `text` is kept as typed, a `scalar` may also be a number or a boolean, and `yaml` any value.
Reading = Literal["text", "scalar", "yaml"]
ARGUMENT = "args."
COLLECTIONS = {"array", "object"}
CALL_KEYS = ("tool", "run", "args")
# They take text too, but people mostly give them lists and mappings.
MOSTLY_DATA = ("needs", "tags", "foreach", "matrix", "args.json")
ANYTHING = Schema({})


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
        ARGUMENT + name: _field(ARGUMENT + name, values, callee.validators[name], param.schema, param.required)
        for name, param in callee.tool.params.items()
    }
    return [*fields.values(), *(_field(key, values, ANYTHING, {}) for key in values if key not in fields)]


def key_fields(node: Mapping[str, Any]) -> list[Field]:
    return [_key_field(key, node) for key in {**_node_subschema().properties, **node} if key not in CALL_KEYS]


def _node_subschema() -> Subschema:
    return Subschema(format_schema("workflow#/$defs/node").schema, format_schema("workflow").schema)


def _key_field(key: str, node: Mapping[str, Any]) -> Field:
    subschema = _node_subschema().properties.get(key)
    if subschema is None:
        return _field(key, node, ANYTHING, {})
    schema = {name: value for each in (*subschema.parts, subschema) for name, value in each.schema.items()}
    return _field(key, node, Schema(subschema.written, subschema.root), schema)


def _field(
    key: str, values: Mapping[str, Any], shape: Schema, schema: Mapping[str, Any], is_required: bool = False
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


# What a person does in the form, applied to the workflow's text.


UNREADABLE = "the YAML can't be read; mend it first"


class Edit(NamedTuple):
    # `add`, `remove` or `set`.
    op: str
    node: str
    key: str = ""
    # What the field holds; of a new node, its tool.
    text: str = ""
    reading: Reading = "text"


def apply_edits(text: str, edits: Sequence[Edit], catalogue: Catalogue) -> tuple[str, dict[int, str]]:
    """The new text, and by its index the reason for each edit that could not be made."""
    refusals = {}
    for index, edit in enumerate(edits):
        try:
            text = apply_ops(text, [_op(edit, nodes_in(text), catalogue)], merge=lambda old, new: dict(new))
        except Refused as refusal:
            refusals[index] = str(refusal)
    return text, refusals


def tool_name(node: Mapping[str, Any]) -> str:
    return str(node.get("tool") or ("shell" if "run" in node else ""))


def _op(edit: Edit, nodes: Mapping[str, dict[str, Any]] | None, catalogue: Catalogue) -> dict[str, Any]:
    if nodes is None:
        raise Refused(UNREADABLE)
    if edit.op == "add":
        if edit.node in nodes:
            raise Refused(f"there already is a node '{edit.node}'; give the new one another id")
        return {"op": "add", "id": edit.node, "node": {"tool": edit.text}}
    if edit.node not in nodes:
        raise Refused(f"there is no node '{edit.node}' any more")
    if edit.op == "remove":
        return {"op": "remove", "id": edit.node}
    return {"op": "update", "id": edit.node, "node": _changed(nodes[edit.node], edit, catalogue)}


def _changed(node: dict[str, Any], edit: Edit, catalogue: Catalogue) -> dict[str, Any]:
    if edit.key == "tool":
        return node if edit.text == tool_name(node) else _retooled(node, edit.text, catalogue)
    if not edit.key.startswith(ARGUMENT):
        return _with(node, edit.key, edit)
    return _with_arguments(node, tool_name(node), _with(arguments_of(node), edit.key.removeprefix(ARGUMENT), edit))


def _with(mapping: Mapping[str, Any], key: str, edit: Edit) -> dict[str, Any]:
    is_cleared = not (edit.text if edit.reading == "text" else edit.text.strip())
    return _without(mapping, key) if is_cleared else {**mapping, key: value_of(edit.text, edit.reading)}


def _retooled(node: Mapping[str, Any], tool: str, catalogue: Catalogue) -> dict[str, Any]:
    """It keeps the arguments that the new tool takes too."""
    callee = catalogue.get(tool)
    kept = {name: value for name, value in arguments_of(node).items() if callee and name in callee.tool.params}
    return _with_arguments(_without(node, "run"), tool, kept)


def _with_arguments(node: Mapping[str, Any], tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The short form `run:` stays for as long as it holds something."""
    if "run" in node and "run" in arguments:
        changed, arguments = {**node, "run": arguments["run"]}, _without(arguments, "run")
    else:
        changed = {**_without(node, "run"), "tool": tool}
    return {**changed, "args": arguments} if arguments else _without(changed, "args")


def _without(mapping: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}
