"""The pages of workflows, of the history and of the approvals."""

from collections import deque
from collections.abc import Iterator, Mapping

import anyio
from aiohttp import web

from yamldag.core.errors import Refused
from yamldag.record.events import Event
from yamldag.record.reader import Reader, RunRow
from yamldag.report.html import SCRIPT, graph_view, node_detail, run_view
from yamldag.report.plan import Plan
from yamldag.runtime.replay.resumption import read_record
from yamldag.server.api import STATUSES, LogLine, addressed_entry, log_lines, overviews, runs_page
from yamldag.server.context import CONTEXT
from yamldag.server.forms import fields_of, inputs_from, read_form, word_from
from yamldag.server.history import approvals_in, doubts_in
from yamldag.server.responses import HERE, in_thread, message_of, page, see_other, status_of, text_response
from yamldag.server.workflows import NotFound, WorkflowEntry

PAGES_SCRIPT = SCRIPT + (HERE / "static" / "live.js").read_text("utf-8")
RECENT_RUNS = 5
LISTED_APPROVALS = 200

routes = web.RouteTableDef()


@routes.get("/static/pages.js")
async def script(request: web.Request) -> web.Response:
    return text_response(PAGES_SCRIPT, "text/javascript")


@routes.get("/")
@in_thread
def workflows(request: web.Request) -> web.Response:
    return page(request, "workflows.html", overviews=overviews(request.app[CONTEXT]))


@routes.get("/workflows/{file:.+}")
@in_thread
def workflow(request: web.Request) -> web.Response:
    return _workflow_page(request, addressed_entry(request), form={}, problems={})


@routes.post("/workflows/{file:.+}")
async def start(request: web.Request) -> web.Response:
    context, form = request.app[CONTEXT], await read_form(request)
    entry = await anyio.to_thread.run_sync(addressed_entry, request)
    inputs, problems = inputs_from(entry.loaded.workflow, form) if entry.loaded else ({}, {})
    refusal = None
    if not problems:
        try:
            return see_other(f"/runs/{await context.call(context.runs.start, entry.path, inputs)}")
        except Refused as problem:
            refusal = problem
    return await anyio.to_thread.run_sync(_workflow_page, request, entry, form, problems, refusal)


@routes.get("/runs")
@in_thread
def history(request: web.Request) -> web.Response:
    context, chosen = request.app[CONTEXT], {name: request.query.get(name, "") for name in ("workflow", "status")}
    names = sorted({entry.name for entry in context.workflows.current()} | {chosen["workflow"]} - {""})
    listed = runs_page(context, request.query)
    return page(request, "history.html", listed=listed, chosen=chosen, names=names, statuses=STATUSES)


@routes.get("/approvals")
@in_thread
def approvals(request: web.Request) -> web.Response:
    waiting = request.app[CONTEXT].history.approvals()
    return page(request, "approvals.html", approvals=waiting[:LISTED_APPROVALS], count=len(waiting))


def _workflow_page(
    request: web.Request,
    entry: WorkflowEntry,
    form: Mapping[str, str],
    problems: Mapping[str, str],
    refusal: Refused | None = None,
) -> web.Response:
    context, workflow = request.app[CONTEXT], entry.loaded.workflow if entry.loaded else None
    return page(
        request,
        "workflow.html",
        http_status=status_of(refusal) if refusal else 400 if problems else 200,
        entry=entry,
        next_time=context.next_time(entry),
        graph=workflow and graph_view(Plan(workflow)),
        fields=workflow and fields_of(workflow),
        runs=context.history.runs(entry.name, None, 0, RECENT_RUNS),
        form=form,
        problems=problems,
        refusal=refusal and message_of(refusal),
    )


# A run's page, and its buttons.


LOG_TAIL = 300
LISTED = 50


@routes.get("/runs/{id}")
@in_thread
def run(request: web.Request) -> web.Response:
    """The page asks again with the version that it has `seen`, which costs little while nothing changes."""
    context, run_id = request.app[CONTEXT], request.match_info["id"]
    if unrecorded := context.runs.unrecorded.get(run_id):
        return page(request, "unrecorded.html", run=unrecorded)
    with context.history.open(run_id) as (reader, row):
        is_live, progress = reader.is_live(row), reader.progress(row)
        version = "-".join(map(str, (row.status, is_live, *progress)))
        if request.query.get("seen") == version:
            return web.Response(status=204)
        record = read_record(reader, row)
        return page(
            request,
            "run.html",
            run=row,
            status=record.status,
            is_live=is_live,
            version=version,
            view=record.nodes and run_view(record, (), detail_url=f"/runs/{row.id}/node?id="),
            approvals=approvals_in(record, reader.answers(row))[:LISTED],
            doubts=doubts_in(record)[:LISTED],
            log=_log_tail(reader, row, progress.last_log),
            log_tail=LOG_TAIL,
        )


@routes.get("/runs/{id}/node")
@in_thread
def node(request: web.Request) -> web.Response:
    with request.app[CONTEXT].history.open(request.match_info["id"]) as (reader, row):
        record, node_id = read_record(reader, row), request.query.get("id", "")
        if node_id not in record.nodes:
            raise NotFound(f"run {row.id} has no node '{node_id}'")
        return text_response(node_detail(record, node_id, _logs(reader, row)), "text/html")


@routes.post("/runs/{id}/{verb:approve|reject}")
async def answer(request: web.Request) -> web.Response:
    context, run_id, form = request.app[CONTEXT], request.match_info["id"], await read_form(request)
    approved, comment = request.match_info["verb"] == "approve", form.get("comment") or None
    question = form.get("node", ""), form.get("ticket", "")
    await context.call(context.runs.answer, run_id, *question, approved, comment)
    return see_other("/approvals" if form.get("back") == "approvals" else f"/runs/{run_id}")


@routes.post("/runs/{id}/cancel")
async def cancel(request: web.Request) -> web.Response:
    context, run_id = request.app[CONTEXT], request.match_info["id"]
    await context.call(context.runs.cancel, run_id)
    return see_other(f"/runs/{run_id}")


@routes.post("/runs/{id}/resume")
async def resume(request: web.Request) -> web.Response:
    context, run_id = request.app[CONTEXT], request.match_info["id"]
    await context.call(context.runs.resume, run_id, word_from(await read_form(request)))
    return see_other(f"/runs/{run_id}")


def _logs(reader: Reader, row: RunRow, after: int = 0) -> Iterator[Event]:
    for _, batch in reader.batches("logs", row, after):
        yield from batch


def _log_tail(reader: Reader, row: RunRow, last_batch: int) -> deque[LogLine]:
    """Each batch holds a line at least, so earlier ones need no reading."""
    return deque(log_lines(_logs(reader, row, last_batch - LOG_TAIL)), LOG_TAIL)
