"""Pages from templates, in which every value is escaped, and JSON."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler
from markupsafe import Markup

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import AlreadySettled, Refused, describe_exception
from yamldag.core.json_text import write_json
from yamldag.record.database import JournalError, storable
from yamldag.report import html
from yamldag.server.access import LARGEST_BODY, SIGN_IN_PATH
from yamldag.server.context import CONTEXT
from yamldag.server.runs import Unavailable
from yamldag.server.workflows import NotFound
from yamldag.service.runs import Conflict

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
        return await anyio.to_thread.run_sync(handler, request)

    return handle


def page(request: web.Request, template: str, *, http_status: int = 200, **values: Any) -> web.Response:
    """`template` is a path from `templates/`, or from this package."""
    text = TEMPLATES.get_template(template).render(project=request.app[CONTEXT].root.name, **values)
    return text_response(text, "text/html", http_status)


def json_response(value: Any, status: int = 200) -> web.Response:
    return text_response(write_json(value, ensure_ascii=True) + "\n", "application/json", status)


def text_response(text: str, content_type: str, status: int = 200) -> web.Response:
    """File names and processes' output may hold lone surrogates."""
    body = text.encode(errors="backslashreplace")
    return web.Response(body=body, status=status, content_type=content_type, charset="utf-8")


def see_other(address: str) -> web.Response:
    return web.Response(status=303, headers={"Location": address})


# What a request that fails is answered with: JSON for a program, a page for a person.


STATUSES = {NotFound: 404, Conflict: 409, AlreadySettled: 409, Unavailable: 503, JournalError: 500}
WORDING = {
    404: "there is nothing at this address",
    405: "this address does not take that method",
    413: f"a request may hold {LARGEST_BODY >> 20} MiB at most; put large data in a file, and pass its path",
}


@web.middleware
async def explain_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        response = _failure(request, error.status, WORDING.get(error.status) or error.text or error.reason)
        response.headers.update(
            {name: error.headers[name] for name in ("Allow", "WWW-Authenticate") if name in error.headers}
        )
        return response
    except web.HTTPException:
        raise
    except InvalidWorkflow as refusal:
        return _failure(request, 400, message_of(refusal), refusal.diagnostics)
    except Refused as refusal:
        return _failure(request, status_of(refusal), str(refusal))
    except (UnicodeError, web.RequestPayloadError, ConnectionError):
        return _failure(request, 400, "the request can't be read; send it whole, in UTF-8")
    except Exception as fault:
        request.app[CONTEXT].log(f"the server met a fault at {request.path}: {describe_exception(fault)}")
        return _failure(request, 500, "the server met a fault of its own; its log says which")


def status_of(refusal: Refused) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(refusal, kind)), 400)


def message_of(refusal: Refused) -> str:
    if isinstance(refusal, InvalidWorkflow):
        return "; ".join(each.message for each in refusal.diagnostics if each.severity == "error")
    return str(refusal)


def _failure(request: web.Request, status: int, message: str, diagnostics: Sequence[Diagnostic] = ()) -> web.Response:
    if request.path.startswith("/api/") or "text/html" not in request.headers.get("Accept", ""):
        return json_response({"error": message, "diagnostics": [each.to_dict() for each in diagnostics]}, status)
    if status in (401, 403):
        how = {"asks_for_token": status == 401, "has_tried": request.path == SIGN_IN_PATH}
        return page(request, "locked.html", http_status=status, message=message, **how)
    return page(request, "failure.html", http_status=status, message=message, diagnostics=diagnostics)
