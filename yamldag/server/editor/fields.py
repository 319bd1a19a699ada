"""Builds a node's form from schemas, and applies the form's edits to the workflow's text."""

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

# How a field is parsed: `text` stays text, a `scalar` may be a number or a boolean, and `yaml` is any value.
FieldSyntax = Literal["text", "scalar", "yaml"]
ARGUMENT = "args."
COLLECTIONS = {"array", "object"}
CALL_KEYS = ("tool", "run", "args")
# These accept text too, but are usually given lists and mappings.
USUALLY_YAML = ("needs", "tags", "foreach", "matrix", "args.json")
ANYTHING = Schema({})


class NodeField(NamedTuple):
    # A node's key, or `args.NAME`.
    key: str
    text: str
    reading: FieldSyntax
    # Whether the user can switch between text and YAML.
    has_choice: bool
    description: str
    is_required: bool
    default: str
    suggestions: list[str]

    @property
    def label(self) -> str:
        return self.key.removeprefix(ARGUMENT)


def _arguments_of(node: Mapping[str, Any]) -> dict[str, Any]:
    written = node["args"] if isinstance(node.get("args"), dict) else {}
    return {**written, **({"run": node["run"]} if "run" in node else {})}


def argument_fields(node: Mapping[str, Any], callee: Callee | None) -> list[NodeField]:
    """Returns a field for each of the tool's arguments, and for each unknown one so that it can be cleared."""
    if callee is None or callee.tool.open_ended:
        return [_key_field("args", node)]
    values = {ARGUMENT + name: value for name, value in _arguments_of(node).items()}
    fields = {
        ARGUMENT + name: _field(ARGUMENT + name, values, callee.validators[name], param.schema, param.required)
        for name, param in callee.tool.params.items()
    }
    return [*fields.values(), *(_field(key, values, ANYTHING, {}) for key in values if key not in fields)]


def key_fields(node: Mapping[str, Any]) -> list[NodeField]:
    return [_key_field(key, node) for key in {**_node_subschema().properties, **node} if key not in CALL_KEYS]


def _node_subschema() -> Subschema:
    return Subschema(format_schema("workflow#/$defs/node").schema, format_schema("workflow").schema)


def _key_field(key: str, node: Mapping[str, Any]) -> NodeField:
    subschema = _node_subschema().properties.get(key)
    if subschema is None:
        return _field(key, node, ANYTHING, {})
    schema = {name: value for each in (*subschema.parts, subschema) for name, value in each.schema.items()}
    return _field(key, node, Schema(subschema.written, subschema.root), schema)


def _field(
    key: str, values: Mapping[str, Any], validator: Schema, schema: Mapping[str, Any], is_required: bool = False
) -> NodeField:
    kinds = validator.kinds - {"null"}
    reading = _syntax_of(key, values, kinds)
    listed = [choice for each in (schema, *schema.get("anyOf", ())) for choice in _choices_of(each)]
    choices = listed or ((True, False) if kinds == {"boolean"} else ())
    return NodeField(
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


def _syntax_of(key: str, values: Mapping[str, Any], kinds: frozenset[str]) -> FieldSyntax:
    if isinstance(values.get(key), list | dict):
        return "yaml"
    if not kinds & COLLECTIONS:
        return "text" if kinds == {"string"} else "scalar"
    is_text = key not in USUALLY_YAML and isinstance(values.get(key, ""), str)
    return "text" if "string" in kinds and is_text else "yaml"


def _text_of(value: Any, reading: FieldSyntax) -> str:
    if reading != "yaml":
        return value if isinstance(value, str) else inline(value)
    # A block scalar needs its final line break to read back as the same text.
    written = dump(value)
    return written if "\n" in written[:-1] and "|" in written else written.removesuffix("\n")


def _value_of(text: str, reading: FieldSyntax) -> Any:
    """Parses a field's text. Raises Refused."""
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


class FormEdit(NamedTuple):
    # `add`, `remove` or `set`.
    op: str
    node: str
    key: str = ""
    # The field's text, or for `add` the new node's tool.
    text: str = ""
    reading: FieldSyntax = "text"


def apply_edits(text: str, edits: Sequence[FormEdit], catalogue: Catalogue) -> tuple[str, dict[int, str]]:
    """Returns the new text, and the reason for each refused edit by the edit's index."""
    refusals = {}
    for index, edit in enumerate(edits):
        try:
            text = apply_ops(text, [_op(edit, nodes_in(text), catalogue)], merge=lambda old, new: dict(new))
        except Refused as refusal:
            refusals[index] = str(refusal)
    return text, refusals


def tool_name(node: Mapping[str, Any]) -> str:
    return str(node.get("tool") or ("shell" if "run" in node else ""))


def _op(edit: FormEdit, nodes: Mapping[str, dict[str, Any]] | None, catalogue: Catalogue) -> dict[str, Any]:
    if nodes is None:
        raise Refused("the YAML can't be read; fix it first")
    if edit.op == "add":
        if edit.node in nodes:
            raise Refused(f"there already is a node '{edit.node}'; give the new one another id")
        return {"op": "add", "id": edit.node, "node": {"tool": edit.text}}
    if edit.node not in nodes:
        raise Refused(f"there is no node '{edit.node}' any more")
    if edit.op == "remove":
        return {"op": "remove", "id": edit.node}
    return {"op": "update", "id": edit.node, "node": _changed(nodes[edit.node], edit, catalogue)}


def _changed(node: dict[str, Any], edit: FormEdit, catalogue: Catalogue) -> dict[str, Any]:
    if edit.key == "tool":
        return node if edit.text == tool_name(node) else _with_tool(node, edit.text, catalogue)
    if not edit.key.startswith(ARGUMENT):
        return _with_edit(node, edit.key, edit)
    return _with_arguments(
        node, tool_name(node), _with_edit(_arguments_of(node), edit.key.removeprefix(ARGUMENT), edit)
    )


def _with_edit(mapping: Mapping[str, Any], key: str, edit: FormEdit) -> dict[str, Any]:
    is_cleared = not (edit.text if edit.reading == "text" else edit.text.strip())
    return _without(mapping, key) if is_cleared else {**mapping, key: _value_of(edit.text, edit.reading)}


def _with_tool(node: Mapping[str, Any], tool: str, catalogue: Catalogue) -> dict[str, Any]:
    """Changes the node's tool, and keeps the arguments that the new tool also takes."""
    callee = catalogue.get(tool)
    kept = {name: value for name, value in _arguments_of(node).items() if callee and name in callee.tool.params}
    return _with_arguments(_without(node, "run"), tool, kept)


def _with_arguments(node: Mapping[str, Any], tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces the node's arguments. The short form `run:` is kept unless it was cleared."""
    if "run" in node and "run" in arguments:
        changed, arguments = {**node, "run": arguments["run"]}, _without(arguments, "run")
    else:
        changed = {**_without(node, "run"), "tool": tool}
    return {**changed, "args": arguments} if arguments else _without(changed, "args")


def _without(mapping: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}
