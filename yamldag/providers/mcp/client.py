"""A run's connections: one for each server, made at its first call and again after a loss."""

import asyncio
import base64
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from yamldag.core.diagnostics import suggest
from yamldag.core.errors import CallError
from yamldag.providers.mcp import Address, Program, decimals
from yamldag.providers.mcp.transports import STATUSES, Pipes, over_http

# What the SDK raises, as the facts that decide on retries and doubt.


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


HANDSHAKE_SECONDS = 120
FAREWELL_SECONDS = 5
LISTING_SECONDS = 10
Mask = Callable[[str], str]
Media = types.ImageContent | types.AudioContent

# With no handler at all, Python would print the SDK's warnings, unmasked, on standard error.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    """The SDK's contexts must end in the task that began them, so they live in a task of their own."""

    def __init__(self, server: str, way: Program | Address, mask: Mask) -> None:
        self._server = server
        self._mask = mask
        self._way = way
        self._pipes: Pipes | None = None
        self._opened: asyncio.Future[Client | CallError] = asyncio.get_running_loop().create_future()
        self._lost = False
        self._closing = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + HANDSHAKE_SECONDS)
        self._task = asyncio.create_task(self._hold())

    @property
    def is_usable(self) -> bool:
        has_exited = self._opened.done() and self._pipes and self._pipes.has_ended
        return not (self._lost or self._task.done() or has_exited)

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        """Gives the node's output. Raises CallError."""
        client = await asyncio.shield(self._opened)
        if isinstance(client, CallError):
            # Each waiting call gets an error of its own.
            raise CallError(client.kind, client.message, code=client.code)
        try:
            return _output(await self._request(client, tool, arguments))
        except CallError as failure:
            if failure.kind == "tool" and (names := await _tool_names(client)) and tool not in names:
                message = f"the MCP server {self._server} has no tool '{tool}'; {suggest(tool, names, 'tools')}"
                raise CallError("tool", message, retryable=False) from None
            raise

    async def close(self) -> None:
        self._closing.set()
        self._scope.deadline = anyio.current_time() + (FAREWELL_SECONDS if self._opened.done() else 0)
        await self._task

    async def _request(self, client: Client, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        statuses: list[int] = []
        noting = STATUSES.set(statuses)
        try:
            return await client.call_tool(tool, decimals.to_sdk(arguments))
        except Exception as error:
            self._lost = self._lost or is_disconnection(error)
            raise failure_of_call(self._server, error, self._cause(error), statuses) from None
        finally:
            STATUSES.reset(noting)

    async def _hold(self) -> None:
        statuses: list[int] = []
        STATUSES.set(statuses)
        cause = f"no answer within {HANDSHAKE_SECONDS}s"
        try:
            with self._scope:
                try:
                    await self._connect("auto")
                except Exception:
                    # A server on an old SDK exits at the `server/discover` request with which "auto" begins.
                    if self._opened.done() or not self._pipes:
                        raise
                    await self._connect("legacy")
        except Exception as error:
            cause = self._cause(error)
        if not self._opened.done():
            self._opened.set_result(failure_to_connect(self._server, cause, refusing_status(statuses)))

    async def _connect(self, mode: str) -> None:
        """Returns once the connection is closed."""
        if isinstance(self._way, Program):
            self._pipes = Pipes(self._way, is_probe=mode == "auto")
            transport = self._pipes.open()
        else:
            transport = over_http(self._way)
        async with Client(transport, mode=mode, validate_tool_results=False, cache=None) as client:
            self._scope.deadline = float("inf")
            self._opened.set_result(client)
            await self._closing.wait()

    def _cause(self, error: Exception) -> str:
        return (self._pipes and self._pipes.last_words(self._mask)) or describe(error)


def _output(result: types.CallToolResult) -> Any:
    """The structured result, else the content: bytes for a lone blob, and otherwise text with a line for each block."""
    blocks = [each.resource if isinstance(each, types.EmbeddedResource) else each for each in result.content]
    if result.is_error:
        raise CallError(
            "tool", _lines(blocks, with_blobs=False) or "the tool failed and gave no reason", retryable=True
        )
    try:
        if result.structured_content is not None:
            return decimals.from_sdk(result.structured_content)
        # Beside text, an image or a sound is an illustration; alone, it is the result.
        blocks = [each for each in blocks if not isinstance(each, Media)] or blocks
        if len(blocks) == 1 and (data := _base64_of(blocks[0])) is not None:
            return base64.b64decode(data, validate=True)
    except ValueError as problem:
        raise CallError("output", f"the tool's result can't be read: {problem}") from None
    return _lines(blocks, with_blobs=True)


def _lines(blocks: list[Any], with_blobs: bool) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, types.TextContent | types.TextResourceContents):
            lines.append(block.text)
        elif isinstance(block, types.ResourceLink):
            lines.append(block.uri)
        elif with_blobs and (data := _base64_of(block)) is not None:
            lines.append(f"data:{block.mime_type or 'application/octet-stream'};base64,{data}")
    return "\n".join(filter(None, lines))


def _base64_of(block: object) -> str | None:
    if isinstance(block, types.BlobResourceContents):
        return block.blob
    return block.data if isinstance(block, Media) else None


async def _tool_names(client: Client) -> list[str]:
    """Empty if the server does not give its whole list: it is only wanted for a hint."""
    with suppress(Exception), anyio.move_on_after(LISTING_SECONDS):
        pages = [await client.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor))
        return [tool.name for page in pages for tool in page.tools]
    return []


class Connections:
    def __init__(self) -> None:
        self._latest: dict[object, Connection] = {}
        # A lost one stays until the end, since other calls may still be waiting on it.
        self._all: list[Connection] = []

    def to(self, root: Path, server: str, way: Program | Address, mask: Mask) -> Connection:
        """A child workflow's project may have another server of the same name."""
        key = (root, server)
        if key not in self._latest or not self._latest[key].is_usable:
            self._latest[key] = Connection(server, way, mask)
            self._all.append(self._latest[key])
        return self._latest[key]

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._all))


@asynccontextmanager
async def connections() -> AsyncIterator[Connections]:
    made = Connections()
    try:
        yield made
    finally:
        with anyio.CancelScope(shield=True):
            await made.close()
