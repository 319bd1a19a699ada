"""Editing a workflow in the browser. The page holds the unsaved text, so the server keeps nothing between requests."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import anyio
from aiohttp import web

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.language.document.source import tidy
from yamldag.language.document.writing import dump
from yamldag.language.schemas.schema import Schema
from yamldag.report.difference import changes_as_text, compare
from yamldag.report.html import graph_view
from yamldag.report.plan import Plan
from yamldag.server.api import TEXT, addressed_entry, read_body
from yamldag.server.context import CONTEXT
from yamldag.server.editor.fields import Edit, Reading, apply_edits, argument_fields, key_fields, tool_name
from yamldag.server.editor.files import Revision, SavedFile, nodes_in, open_file
from yamldag.server.responses import TEMPLATES, in_thread, json_response, page, text_response
from yamldag.workflow.model import Catalogue
from yamldag.workflow.sources import shown_path

# What the page shows about unsaved text, as pieces of HTML named after the elements that they fill.


def review(file: SavedFile, revision: Revision, refused: Sequence[tuple[Edit, str]], chosen: str) -> dict[str, Any]:
    nodes, workflow = nodes_in(revision.text), revision.workflow
    parts = {
        "problems": _part("problems", revision.diagnostics, refused, shown_path(file.path)),
        "changes": _changes(file, revision),
        "rules": _part("rules", [(rule, dump(rule.place.document.value), ids) for rule, ids in revision.rules()]),
        "node": _part("node_options", nodes or (), chosen),
        "new-tool": _part("options", list(revision.catalogue.all_tools()), "shell"),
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
        _part("changes", changes_as_text(changes).split("\n"))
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
    tools = list({**catalogue.all_tools(), tool: None})
    return _part("form", name, tool, tools, callee.tool.description if callee else "", arguments, keys)


def _part(macro: str, *values: Any) -> str:
    return str(getattr(TEMPLATES.get_template("editor/parts.html").module, macro)(*values))


# At a workflow's address under /edit/, GET gives the page, POST reviews unsaved work, and PUT saves it.


ADDRESS = "/edit/{file:.+}"
ASSET_TYPES = {"js": "text/javascript", "css": "text/css"}
MOST_EDITS = 200
EDIT = {
    "type": "object",
    "properties": {
        "op": {"enum": ["add", "remove", "set"]},
        "reading": {"enum": list(get_args(Reading))},
        **dict.fromkeys(("node", "key", "text"), TEXT),
    },
    "required": ["op", "node"],
    "additionalProperties": False,
}
WORK = Schema(
    {
        "type": "object",
        "properties": {
            "edits": {"type": "array", "items": EDIT, "maxItems": MOST_EDITS},
            **dict.fromkeys(("text", "version", "chosen"), TEXT),
        },
        "required": ["text", "version"],
        "additionalProperties": False,
    }
)

routes = web.RouteTableDef()


class Work(NamedTuple):
    """What the page sent, with its edits made."""

    file: SavedFile
    # Of the file, when the page last read or wrote it.
    version: str
    revision: Revision
    edits: list[Edit]
    refusals: dict[int, str]
    chosen: str


@routes.get("/static/editor.{suffix:js|css}")
@in_thread
def asset(request: web.Request) -> web.Response:
    suffix = request.match_info["suffix"]
    return text_response(Path(__file__).with_name(f"editor.{suffix}").read_text("utf-8"), ASSET_TYPES[suffix])


@routes.get(ADDRESS)
@in_thread
def editor(request: web.Request) -> web.Response:
    return page(request, "editor/editor.html", file=_file(request))


@routes.post(ADDRESS)
async def check(request: web.Request) -> web.Response:
    return await _answer(request, _reviewed)


@routes.put(ADDRESS)
async def save(request: web.Request) -> web.Response:
    return await _answer(request, _saved)


def _reviewed(work: Work) -> dict[str, Any]:
    refused = [(work.edits[index], why) for index, why in work.refusals.items()]
    shown = review(work.file, work.revision, refused, work.chosen)
    return {**shown, "refused": list(work.refusals), "is_outdated": work.version != work.file.version}


def _saved(work: Work) -> dict[str, Any]:
    if work.refusals:
        raise Refused("; ".join(work.refusals.values()))
    if not work.revision.workflow:
        raise InvalidWorkflow(work.revision.diagnostics)
    saved = work.file.replaced(work.revision.text, work.version)
    return {"text": saved.text, "version": saved.version}


async def _answer(request: web.Request, handle: Callable[[Work], dict[str, Any]]) -> web.Response:
    sent = await read_body(request, WORK)
    return await anyio.to_thread.run_sync(lambda: json_response(handle(_work(_file(request), sent))))


def _work(file: SavedFile, sent: dict[str, Any]) -> Work:
    revision, edits = Revision(file, tidy(sent["text"])), [Edit(**each) for each in sent.get("edits", ())]
    text, refusals = apply_edits(revision.text, edits, revision.catalogue)
    revision = revision if text == revision.text else Revision(file, text)
    return Work(file, sent["version"], revision, edits, refusals, sent.get("chosen", ""))


def _file(request: web.Request) -> SavedFile:
    return open_file(addressed_entry(request), request.app[CONTEXT].root)


__all__ = ["routes"]
