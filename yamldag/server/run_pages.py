"""A run's page, and its buttons."""

from collections import deque
from collections.abc import Iterator

from aiohttp import web

from yamldag.record.events import Event
from yamldag.record.reader import Reader, RunRow
from yamldag.report.html import node_detail, run_view
from yamldag.runtime.replay.resumption import read_record
from yamldag.server.errors import NotFound
from yamldag.server.forms import read_form, word_from
from yamldag.server.history import approvals_in, doubts_in
from yamldag.server.queries import LogLine, log_lines
from yamldag.server.responses import in_thread, page, see_other, text_response
from yamldag.server.site import SITE

LOG_TAIL = 300
LISTED = 50

routes = web.RouteTableDef()


@routes.get("/runs/{id}")
@in_thread
def run(request: web.Request) -> web.Response:
    """The page asks again with the version that it has `seen`, which costs little while nothing changes."""
    site, run_id = request.app[SITE], request.match_info["id"]
    if standing := site.runs.unrecorded.get(run_id):
        return page(request, "unrecorded.html", run=standing)
    with site.history.opened(run_id) as (reader, row):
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
    with request.app[SITE].history.opened(request.match_info["id"]) as (reader, row):
        record, node_id = read_record(reader, row), request.query.get("id", "")
        if node_id not in record.nodes:
            raise NotFound(f"run {row.id} has no node '{node_id}'")
        return text_response(node_detail(record, node_id, _logs(reader, row)), "text/html")


@routes.post("/runs/{id}/{verb:approve|reject}")
async def answer(request: web.Request) -> web.Response:
    site, run_id, form = request.app[SITE], request.match_info["id"], await read_form(request)
    approved, comment = request.match_info["verb"] == "approve", form.get("comment") or None
    question = form.get("node", ""), form.get("ticket", "")
    await site.background.call(site.conductor.answer(run_id, *question, approved, comment))
    return see_other("/approvals" if form.get("back") == "approvals" else f"/runs/{run_id}")


@routes.post("/runs/{id}/cancel")
async def cancel(request: web.Request) -> web.Response:
    site, run_id = request.app[SITE], request.match_info["id"]
    await site.background.call(site.conductor.cancel(run_id))
    return see_other(f"/runs/{run_id}")


@routes.post("/runs/{id}/resume")
async def resume(request: web.Request) -> web.Response:
    site, run_id = request.app[SITE], request.match_info["id"]
    await site.background.call(site.conductor.resume(run_id, word_from(await read_form(request))))
    return see_other(f"/runs/{run_id}")


def _logs(reader: Reader, row: RunRow, after: int = 0) -> Iterator[Event]:
    for _, batch in reader.batches("logs", row, after):
        yield from batch


def _log_tail(reader: Reader, row: RunRow, last_batch: int) -> deque[LogLine]:
    """Each batch holds a line at least, so earlier ones need no reading."""
    return deque(log_lines(_logs(reader, row, last_batch - LOG_TAIL)), LOG_TAIL)
