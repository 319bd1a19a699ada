"""The routes, behind the guard."""

from aiohttp import web

from yamldag.server import api, editor, pages, run_pages
from yamldag.server.failures import explain_failures
from yamldag.server.guard import LARGEST_BODY, SIGN_IN_PATH, Guard
from yamldag.server.responses import SAFETY_HEADERS
from yamldag.server.site import SITE, Site


def make_app(site: Site, guard: Guard) -> web.Application:
    app = web.Application(middlewares=[explain_failures, guard.check], client_max_size=LARGEST_BODY)
    app[SITE] = site
    app.on_response_prepare.append(_add_safety_headers)
    app.add_routes([web.get(SIGN_IN_PATH, guard.sign_in), web.post(SIGN_IN_PATH, guard.sign_in)])
    app.add_routes([*pages.routes, *run_pages.routes, *api.routes, *editor.routes])
    return app


async def _add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SAFETY_HEADERS, Server="yamldag")
