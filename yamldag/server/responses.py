"""Pages from templates, in which every value is escaped, and JSON."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from markupsafe import Markup

from yamldag.core.json_text import write_json
from yamldag.record.database import storable
from yamldag.report import html
from yamldag.server.site import SITE

HERE = Path(__file__).parent
# Inline, since the page that asks for the token may fetch nothing.
STYLE = html.STYLE + (HERE / "static" / "pages.css").read_text(encoding="utf-8")
SAFETY_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'self' {html.policy_hash(STYLE)}; script-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _exact(value: Any) -> str:
    """As JSON, with invisible characters spelled out, since they can make one text look like another."""
    text = write_json(value, indent=2)
    return "".join(
        each if each.isprintable() or each == "\n" else write_json(each, ensure_ascii=True)[1:-1] for each in text
    )


def _moment(time: datetime | str) -> Markup:
    local = (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone()
    shown = local.strftime("%Y-%m-%d %H:%M:%S %Z")
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(local.isoformat(timespec="seconds"), shown)


def in_address(file: str) -> str:
    return quote(file, errors="surrogateescape")


TEMPLATES = html.templates_in(
    HERE / "templates", HERE, storable=storable, exact=_exact, moment=_moment, in_address=in_address
)
TEMPLATES.globals.update(style=Markup(STYLE))


def in_thread(handler: Callable[[web.Request], web.Response]) -> Handler:
    """For a handler that reads the disk or renders much."""

    async def handle(request: web.Request) -> web.Response:
        return await asyncio.to_thread(handler, request)

    return handle


def page(request: web.Request, template: str, *, http_status: int = 200, **values: Any) -> web.Response:
    """`template` is a path from `templates/`, or from this package."""
    text = TEMPLATES.get_template(template).render(project=request.app[SITE].root.name, **values)
    return text_response(text, "text/html", http_status)


def json_response(value: Any, status: int = 200) -> web.Response:
    return text_response(write_json(value, ensure_ascii=True) + "\n", "application/json", status)


def text_response(text: str, content_type: str, status: int = 200) -> web.Response:
    """File names and processes' output may hold lone surrogates."""
    body = text.encode(errors="backslashreplace")
    return web.Response(body=body, status=status, content_type=content_type, charset="utf-8")


def see_other(address: str) -> web.Response:
    return web.Response(status=303, headers={"Location": address})
