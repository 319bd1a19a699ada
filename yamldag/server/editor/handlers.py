"""At a workflow's address under /edit/, GET gives the page, POST reviews unsaved work, and PUT saves it."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, get_args

from aiohttp import web

from yamldag.core.diagnostics import InvalidWorkflow
from yamldag.core.errors import Refused
from yamldag.language.document.source import tidy
from yamldag.language.schemas.schema import Shape
from yamldag.server.api import TEXT, read_body
from yamldag.server.editor.edits import Edit, apply_edits
from yamldag.server.editor.fields import Reading
from yamldag.server.editor.files import SavedFile, open_file
from yamldag.server.editor.review import review
from yamldag.server.editor.revision import Revision
from yamldag.server.queries import addressed_entry
from yamldag.server.responses import in_thread, json_response, page, text_response
from yamldag.server.site import SITE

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
WORK = Shape(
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
    return await asyncio.to_thread(lambda: json_response(handle(_work(_file(request), sent))))


def _work(file: SavedFile, sent: dict[str, Any]) -> Work:
    revision, edits = Revision(file, tidy(sent["text"])), [Edit(**each) for each in sent.get("edits", ())]
    text, refusals = apply_edits(revision.text, edits, revision.catalogue)
    revision = revision if text == revision.text else Revision(file, text)
    return Work(file, sent["version"], revision, edits, refusals, sent.get("chosen", ""))


def _file(request: web.Request) -> SavedFile:
    return open_file(addressed_entry(request), request.app[SITE].root)
