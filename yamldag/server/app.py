"""The routes, behind the guard."""

import errno
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from yamldag.core.errors import Refused
from yamldag.server import api, editor, pages
from yamldag.server.access import EVERY_ADDRESS, LARGEST_BODY, SIGN_IN_PATH, AccessControl
from yamldag.server.context import CONTEXT, AppContext
from yamldag.server.responses import SAFETY_HEADERS, explain_failures


def make_app(context: AppContext, access: AccessControl) -> web.Application:
    app = web.Application(middlewares=[explain_failures, access.check], client_max_size=LARGEST_BODY)
    app[CONTEXT] = context
    app.on_response_prepare.append(_add_safety_headers)
    app.add_routes([web.get(SIGN_IN_PATH, access.sign_in), web.post(SIGN_IN_PATH, access.sign_in)])
    app.add_routes([*pages.routes, *api.routes, *editor.routes])
    return app


async def _add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SAFETY_HEADERS, Server="yamldag")


# Listening, and ending cleanly.


LAST_REQUESTS_SECONDS = 1


@asynccontextmanager
async def listening(context: AppContext, access: AccessControl, host: str, port: int) -> AsyncIterator[str]:
    """Gives the address. Raises Refused."""
    # Aiohttp's logs quote requests, and one of those holds the token.
    unheard = logging.Logger("unheard")
    unheard.disabled = True
    runner = web.AppRunner(
        make_app(context, access), access_log=None, logger=unheard, shutdown_timeout=LAST_REQUESTS_SECONDS
    )
    await runner.setup()
    try:
        await _bind(runner, host, port)
        shown = "localhost" if host in EVERY_ADDRESS else f"[{host}]" if ":" in host else host
        yield f"http://{shown}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _bind(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port).start()
    except (socket.gaierror, UnicodeError):
        raise Refused(
            f"--host: '{host}' is no known name or address; give one such as 127.0.0.1, with no port"
        ) from None
    except OSError as problem:
        if problem.errno == errno.EADDRINUSE:
            raise Refused(f"port {port} is in use; give another with --port, or --port 0 for any free one") from None
        cause = os.strerror(problem.errno).lower() if problem.errno else "this machine has no such address"
        raise Refused(f"can't listen on {host} port {port}: {cause}; change --host or --port") from None
