"""What the page shows about unsaved text, as pieces of HTML named after the elements that they fill."""

from collections.abc import Mapping, Sequence
from typing import Any

from yamldag.language.document.writing import dump
from yamldag.report.difference import compare
from yamldag.report.difference_text import as_text
from yamldag.report.html import graph_view
from yamldag.report.plan import Plan
from yamldag.server.editor.edits import Edit, tool_name
from yamldag.server.editor.fields import argument_fields, key_fields
from yamldag.server.editor.files import SavedFile
from yamldag.server.editor.revision import Revision, nodes_in
from yamldag.server.responses import TEMPLATES
from yamldag.workflow.model import Catalogue
from yamldag.workflow.sources import shown_path


def review(file: SavedFile, revision: Revision, refused: Sequence[tuple[Edit, str]], chosen: str) -> dict[str, Any]:
    nodes, workflow = nodes_in(revision.text), revision.workflow
    parts = {
        "problems": _part("problems", revision.diagnostics, refused, shown_path(file.path)),
        "changes": _changes(file, revision),
        "rules": _part("rules", [(rule, dump(rule.place.document.value), ids) for rule, ids in revision.rules()]),
        "node": _part("node_options", nodes or (), chosen),
        "new-tool": _part("options", list(revision.catalogue.everything()), "shell"),
        # While there are errors the last graph stays.
        **({"graph": graph_view(Plan(workflow))} if workflow else {}),
    }
    if nodes and chosen in nodes:
        form = _form(chosen, nodes[chosen], revision.catalogue, [edit for edit, _ in refused])
    else:
        form = _part("no_form", nodes is not None)
    return {"text": revision.text, "is_valid": bool(workflow), "parts": parts, "form": form}


def _changes(file: SavedFile, revision: Revision) -> str:
    if revision.text == file.text:
        return _part("remark", "None. This is the saved file.")
    if not revision.workflow:
        return _part("remark", "They are shown once the errors are mended.")
    saved = Revision(file, file.text).workflow
    if not saved:
        return _part("remark", "The saved file has errors, so there is nothing to compare with.")
    changes = compare(saved, revision.workflow)
    return (
        _part("changes", as_text(changes).split("\n"))
        if changes
        else _part("remark", "The text differs, but it means the same.")
    )


def _form(name: str, node: Mapping[str, Any], catalogue: Catalogue, refused: Sequence[Edit]) -> str:
    """A field whose text could not be taken shows that text still."""
    tool = tool_name(node)
    callee = catalogue.get(tool)
    typed = {edit.key: edit for edit in refused if edit.node == name}
    arguments, keys = (
        [
            field._replace(text=edit.text, reading=edit.reading) if (edit := typed.get(field.key)) else field
            for field in fields
        ]
        for fields in (argument_fields(node, callee), key_fields(node))
    )
    tools = list({**catalogue.everything(), tool: None})
    return _part("form", name, tool, tools, callee.tool.description if callee else "", arguments, keys)


def _part(macro: str, *values: Any) -> str:
    return str(getattr(TEMPLATES.get_template("editor/parts.html").module, macro)(*values))
