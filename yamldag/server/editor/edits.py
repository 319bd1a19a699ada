"""What a person does in the form, applied to the workflow's text."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from yamldag.core.errors import Refused
from yamldag.language.document.editing import apply_ops
from yamldag.server.editor.fields import ARGUMENT, Reading, arguments_of, value_of
from yamldag.server.editor.revision import nodes_in
from yamldag.workflow.model import Catalogue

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
