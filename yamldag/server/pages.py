"""The pages of workflows, of the history and of the approvals."""

import asyncio
from collections.abc import Mapping

from aiohttp import web

from yamldag.core.errors import Refused
from yamldag.report.html import SCRIPT, graph_view
from yamldag.report.plan import Plan
from yamldag.server.failures import message_of, status_of
from yamldag.server.forms import fields_of, inputs_from, read_form
from yamldag.server.queries import STATUSES, addressed_entry, overviews, runs_page
from yamldag.server.responses import HERE, in_thread, page, see_other, text_response
from yamldag.server.site import SITE
from yamldag.server.workflows import Entry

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
    return page(request, "workflows.html", overviews=overviews(request.app[SITE]))


@routes.get("/workflows/{file:.+}")
@in_thread
def workflow(request: web.Request) -> web.Response:
    return _workflow_page(request, addressed_entry(request), form={}, problems={})


@routes.post("/workflows/{file:.+}")
async def start(request: web.Request) -> web.Response:
    site, form = request.app[SITE], await read_form(request)
    entry = await asyncio.to_thread(addressed_entry, request)
    inputs, problems = inputs_from(entry.admitted.workflow, form) if entry.admitted else ({}, {})
    refusal = None
    if not problems:
        try:
            return see_other(f"/runs/{await site.background.call(site.conductor.start(entry.path, inputs))}")
        except Refused as problem:
            refusal = problem
    return await asyncio.to_thread(_workflow_page, request, entry, form, problems, refusal)


@routes.get("/runs")
@in_thread
def history(request: web.Request) -> web.Response:
    site, chosen = request.app[SITE], {name: request.query.get(name, "") for name in ("workflow", "status")}
    names = sorted({entry.name for entry in site.workflows.current()} | {chosen["workflow"]} - {""})
    listed = runs_page(site, request.query)
    return page(request, "history.html", listed=listed, chosen=chosen, names=names, statuses=STATUSES)


@routes.get("/approvals")
@in_thread
def approvals(request: web.Request) -> web.Response:
    waiting = request.app[SITE].history.approvals()
    return page(request, "approvals.html", approvals=waiting[:LISTED_APPROVALS], count=len(waiting))


def _workflow_page(
    request: web.Request,
    entry: Entry,
    form: Mapping[str, str],
    problems: Mapping[str, str],
    refusal: Refused | None = None,
) -> web.Response:
    site, workflow = request.app[SITE], entry.admitted.workflow if entry.admitted else None
    return page(
        request,
        "workflow.html",
        http_status=status_of(refusal) if refusal else 400 if problems else 200,
        entry=entry,
        next_time=site.next_time(entry),
        graph=workflow and graph_view(Plan(workflow)),
        fields=workflow and fields_of(workflow),
        runs=site.history.runs(entry.name, None, 0, RECENT_RUNS),
        form=form,
        problems=problems,
        refusal=refusal and message_of(refusal),
    )
