"""What a request that fails is answered with: JSON for a program, a page for a person."""

from collections.abc import Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from yamldag.core.diagnostics import Diagnostic, InvalidWorkflow
from yamldag.core.errors import AlreadySettled, Refused, describe_exception
from yamldag.record.database import JournalError
from yamldag.server.errors import Conflict, NotFound, Unavailable
from yamldag.server.guard import LARGEST_BODY, SIGN_IN_PATH
from yamldag.server.responses import json_response, page
from yamldag.server.site import SITE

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
        request.app[SITE].say(f"the server met a fault at {request.path}: {describe_exception(fault)}")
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
