"""What the SDK raises, as the facts that decide on retries and doubt."""

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from yamldag.core.errors import CallError

NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
TURNED_AWAY = (408, 429, 503)
# The SDK makes these up itself, when a server has taken a call and its answer is no result.
NO_RESULT = (types.INVALID_REQUEST, types.CONNECTION_CLOSED)


def failure_to_connect(server: str, cause: str, status: int | None) -> CallError:
    if status and status not in TURNED_AWAY and status < 500:
        message = f"the MCP server {server} answered {status}; check its url and headers in yamldag.yaml"
        return CallError("tool", message, code=status)
    cause = f"it answered {status}" if status else cause
    return CallError("transient", f"can't connect to the MCP server {server}: {cause}", code=status)


def failure_of_call(server: str, error: Exception, cause: str, statuses: list[int]) -> CallError:
    status, was_taken = refusing_status(statuses), any(each < 300 for each in statuses)
    # The SDK connects anew to resume a broken answer, so a failure to connect may come after the call was taken.
    if isinstance(error, SessionNotFoundError) or (isinstance(error.__cause__, NEVER_SENT) and not was_taken):
        return failure_to_connect(server, cause, None)
    if status and (status in TURNED_AWAY or status >= 500):
        message = f"the MCP server {server} answered {status}: {cause}"
        return CallError("transient", message, code=status, maybe_done=status not in TURNED_AWAY)
    if is_disconnection(error):
        return CallError("transient", f"lost the connection to the MCP server {server}: {cause}", maybe_done=True)
    if isinstance(error, MCPError) and error.code != types.PARSE_ERROR and not (was_taken and error.code in NO_RESULT):
        return CallError("tool", f"the MCP server {server} refused the call: {cause}", code=status)
    return CallError("output", f"the answer of the MCP server {server} can't be read: {cause}")


def is_disconnection(error: Exception) -> bool:
    return isinstance(error, ConnectionClosedError | SessionNotFoundError)


def refusing_status(statuses: list[int]) -> int | None:
    return statuses[-1] if statuses and statuses[-1] >= 400 else None


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return str(error) or type(error).__name__
